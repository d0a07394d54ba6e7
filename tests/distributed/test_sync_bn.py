from pathlib import Path

import pytest

from tests.support import on_ranks


@pytest.mark.patch("sync-bn")
def test_equals_batch_norm_on_the_joined_batch():
    on_ranks(Path(__file__).parent / "ranks/sync_bn.py")
