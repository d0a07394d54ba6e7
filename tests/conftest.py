import pytest
import torch
from hypothesis import HealthCheck, settings

import mmcompat.settings
from mmcompat.recipes.shapes import draw_dataset
from mmcompat.versions import satisfied

pytest.register_assert_rewrite("tests.support")
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--patch", help="run only the tests that are marked with this patch")


def pytest_collection_modifyitems(config, items):
    if name := config.getoption("--patch"):
        items[:] = [item for item in items if any(name in mark.args for mark in item.iter_markers("patch"))]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MPLCONFIGDIR", str(tmp_path_factory.mktemp("matplotlib")))
        yield


@pytest.fixture(autouse=True)
def one_thread_on_old_torch(request):
    """On a busy machine, torch 1.12's own convolution can spin for ever in its backward on two threads."""
    if satisfied("torch>=2") or "distributed" in request.node.nodeid:
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def default_settings():
    mmcompat.settings.use(mmcompat.settings.Settings())


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Eight training images, and an odd number to evaluate on."""
    return draw_dataset(tmp_path_factory.mktemp("shapes"), train_images=8, val_images=3)


@pytest.fixture(scope="session")
def torch_home(tmp_path_factory):
    """A TORCH_HOME that holds random ResNet-50 weights where `torchvision://resnet50` looks."""
    import torchvision

    home = tmp_path_factory.mktemp("torch_home")
    (home / "hub/checkpoints").mkdir(parents=True)
    torch.manual_seed(0)
    weights = torchvision.models.resnet50().state_dict()
    for name, value in weights.items():
        if name.endswith("bn3.weight"):
            value.fill_(0.1)  # keeps activations small without trained statistics
    torch.save(weights, home / "hub/checkpoints/resnet50-0676ba61.pth")
    return home


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """A folder with config.py, and the checkpoints of its two epochs on two ranks, with loader workers."""
    from devtools.installed import dialect
    from tests.support import passes, tiny, tool

    folder, draft = tmp_path_factory.mktemp("trained"), tiny(shapes, epochs=2)
    dialect.set_loaders(draft.settings, batch_size=2, workers=1)
    draft.settings.get("checkpoint_config", draft.settings.get("default_hooks", {}).get("checkpoint"))["interval"] = 1
    passes(tool("train", draft.write(folder / "written.py"), "--work-dir", folder, *dialect.seed_flags(0)))
    draft.write(folder / "config.py")
    return folder
