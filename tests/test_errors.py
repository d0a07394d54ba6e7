import pytest

from devtools.installed import draft_over
from tests.support import eval_flags, fresh, python, stops, tool


def test_a_mistake_ends_a_script_with_its_message_alone():
    stops(python("-c", "import mmcompat; mmcompat.configure(precison='bf16')"), "precison")
    assert "Traceback" in python("-c", "import mmcompat; mmcompat.UserError(''); 1 / 0").stdout


def test_a_mistake_leaves_a_prompt_and_an_event_loop_running():
    code = """
        import asyncio, code, mmcompat
        async def mistake():
            mmcompat.configure(precison='bf16')
        async def main():
            return await asyncio.gather(mistake(), return_exceptions=True)
        code.InteractiveConsole().push("import mmcompat; mmcompat.configure(threads=0)")
        print('still here', asyncio.run(main()))
    """
    assert "still here [UserError" in fresh(code)


@pytest.mark.patch("test-failures")
@pytest.mark.parametrize("name", ["train", "test"])
def test_running_out_of_memory_gets_a_message(name, trained, tmp_path):
    draft = draft_over(trained / "config.py")
    draft.settings["model"]["mask_head"]["num_grids"] = [10**6] * 5
    arguments = [] if name == "train" else [trained / "epoch_2.pth", *eval_flags("segm")]
    config = draft.write(tmp_path / "c.py")
    stops(tool(name, config, *arguments, "--work-dir", tmp_path, ranks=1), "ran out of memory")
