import builtins
import inspect
import re
import sys

import pytest

import mmcompat
from tests.support import ROOT, fresh, python

# A package stands in for upstream, so that each order can run in an interpreter of its own in milliseconds.
PRELUDE = """
import sys, mmcompat
from mmcompat import patching
mmcompat.undo()
@patching.wraps("p", ["upstream:double", "upstream:Child.inherited", "upstream:Child.static"], [], "test")
def add_one(original, *args):
    return original(*args) + 1
def results():
    import upstream, holder
    return [upstream.double(2), holder.alias(2), upstream.Child().inherited(), upstream.Child.static()]
STOCK, PATCHED = [4, 4, 4, 4], [5, 5, 5, 5]
"""
ORDERS = {
    "patch first": "mmcompat.apply(); assert results() == PATCHED",
    "import first": "from upstream import double; results(); mmcompat.apply()\n"
    "assert results() == PATCHED and double(2) == 5",
    "twice": "mmcompat.apply(); results(); mmcompat.apply(); assert results() == PATCHED",
    "undo": "mmcompat.apply(); from upstream import double, Child; results(); mmcompat.undo()\n"
    "assert results() == STOCK and double(2) == 4 and 'inherited' not in vars(Child)",
    "undo before import": "mmcompat.apply(); mmcompat.undo(); assert results() == STOCK",
    "again after undo": "mmcompat.apply(); results(); mmcompat.undo(); mmcompat.apply(); assert results() == PATCHED",
    "pickled": "import pickle; mmcompat.apply(); import upstream\n"
    "assert pickle.loads(pickle.dumps(upstream.double))(2) == 5",
    "other version": "patching.wraps('q', 'upstream:double', ['pytest<1'], '')(add_one); mmcompat.apply()\n"
    "assert results() == PATCHED",
}


@pytest.mark.parametrize("order", ORDERS)
def test_order(order, tmp_path):
    (tmp_path / "upstream.py").write_text(
        "def double(x): return 2 * x\n"
        "class Base:\n  def inherited(self): return 4\n"
        "class Child(Base):\n  @staticmethod\n  def static(): return 4\n"
    )
    (tmp_path / "holder.py").write_text("from upstream import double as alias\n")
    fresh(PRELUDE + ORDERS[order], cwd=tmp_path)


def test_importing_loads_no_torch():
    fresh("import sys, mmcompat; assert not {'torch', 'numpy', 'mmcv'} & set(sys.modules)")


def test_targets_exist_and_undo_restores_them_with_their_signatures():
    import mmdet.apis  # noqa: F401

    def parameters(function):
        return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]

    def resolve(patch):
        found = sys.modules[patch.module]
        for name in patch.target.partition(":")[2].split("."):
            found = getattr(found, name) if hasattr(found, name) else getattr(builtins, name)
        return found

    assert [patch.target for patch in mmcompat.patches() if patch.state == "target absent"] == []
    applied = [patch for patch in mmcompat.patches() if patch.state == "applied" and re.search(r"\w:", patch.target)]
    patched = [resolve(patch) for patch in applied]
    mmcompat.undo()
    try:
        originals = [resolve(patch) for patch in applied]
        held = {
            id(value)
            for name, module in sys.modules.items()
            if name.startswith(("mmcv", "mmengine", "mmdet"))
            for value in vars(module).values()
        }
    finally:
        mmcompat.apply()
    assert len(applied) > 15
    for patch, ours, theirs in zip(applied, patched, originals):
        assert ours != theirs and id(ours) not in held, patch.target
        if inspect.isfunction(theirs):
            assert parameters(ours) == parameters(theirs), patch.target


def test_disabled_is_stock():
    code = "import mmcompat, mmcv.utils.ext_loader as e; print(hasattr(e.load_ext, '__wrapped__'))"
    assert python("-c", code, env=dict(MMCOMPAT_DISABLE=1)).stdout.endswith("False\n")


def test_every_patch_has_a_marked_test():
    """scripts/without-patches shows that those tests fail without it."""
    text = "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))
    marks = " ".join(re.findall(r"mark\.patch\([^)]*", text))
    assert [patch.name for patch in mmcompat.patches() if f'"{patch.name}"' not in marks] == []


def test_disabled_leaves_forks_alone():
    code = "import os; os.register_at_fork = lambda **hooks: print([h.__module__ for h in hooks.values()])"
    assert "mmcompat" not in fresh(f"{code}; import mmcompat", env=dict(MMCOMPAT_DISABLE=1))


def test_a_target_that_is_part_way_through_its_import_is_patched_later(tmp_path):
    (tmp_path / "upstream.py").write_text("import mmcompat; mmcompat.apply()\ndef double(x): return 2 * x\n")
    (tmp_path / "later.py").touch()
    code = "patching.wraps('q', 'later:absent', [], '')(add_one); import upstream, later"
    fresh(f"{PRELUDE}{code}; assert upstream.double(2) == 5", cwd=tmp_path)
