"""The quicker ways give what the plain ones do."""

import importlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as rle

from devtools.installed import LINE
from mmcompat.data.loading.shortcuts import deep_copy

STEPS = importlib.import_module("mmdet.datasets.pipelines" if LINE == 2 else "mmdet.datasets.transforms")
ATOMS = st.none() | st.integers() | st.text(max_size=2)


def containers(node):
    children = node.values() if isinstance(node, dict) else node if isinstance(node, (list, tuple)) else ()
    return [id(node)] * isinstance(node, (list, dict)) + [each for child in children for each in containers(child)]


@given(st.recursive(ATOMS, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(ATOMS, inner)))
def test_a_copy_shares_nothing_with_its_source_and_as_much_with_itself(node):
    source = [node, (node,), node]
    copied = deep_copy(source)
    assert copied == source and not set(containers(copied)) & set(containers(source))
    assert len(set(containers(copied))) == len(set(containers(source)))


@pytest.mark.patch("quick-copies")
def test_mosaic_copies_so():
    assert STEPS.transforms.copy.deepcopy is deep_copy


@pytest.mark.patch("quick-masks")
@pytest.mark.parametrize("direction, axes", [("horizontal", 1), ("vertical", 0), ("diagonal", (0, 1))])
def test_masks_are_drawn_and_flipped_as_in_stock(direction, axes):
    masks = importlib.import_module("mmdet.core.mask" if LINE == 2 else "mmdet.structures.mask")
    outline = [[1, 2, 30, 4, 17, 20]]
    drawn = STEPS.LoadAnnotations()._poly2mask(outline, 23, 37)
    assert drawn.flags.c_contiguous and np.array_equal(drawn, rle.decode(rle.frPyObjects(outline, 23, 37))[..., 0])
    assert np.array_equal(masks.BitmapMasks([drawn], 23, 37).flip(direction).masks[0], np.flip(drawn, axes))
