import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmcompat
from devtools.installed import LINE
from mmcompat import settings
from tests.support import only_line_2, only_line_3

if LINE == 2:
    from mmcv.parallel import DataContainer
    from mmcv.parallel import collate as mmcv_collate

sizes = st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=5)


def unpacked(node):
    if hasattr(node, "cpu_only"):
        return [unpacked(node.data), node.stack, node.cpu_only, node.padding_value]
    if isinstance(node, dict):
        return {key: unpacked(value) for key, value in node.items()}
    if isinstance(node, (list, tuple)):
        return list(map(unpacked, node))
    return (node.dtype, node.shape, node.tolist()) if torch.is_tensor(node) else node


def assert_recoverable(stacked, samples, fill):
    for padded, sample in zip(stacked, map(torch.as_tensor, samples)):
        inside = tuple(map(slice, sample.shape))
        assert torch.equal(padded[inside], sample.to(padded.dtype))
        padded = padded.clone()
        padded[inside] = fill
        assert (padded == fill).all()


@only_line_2
@given(sizes, st.integers(1, 3))
def test_equals_mmcvs_where_that_is_right(sizes, per_gpu):
    batch = [
        dict(
            img=DataContainer(torch.rand(3, h, w), stack=True),
            gt_semantic_seg=DataContainer(torch.ones(1, h, w, dtype=torch.uint8), stack=True, padding_value=255),
            gt_bboxes=DataContainer(torch.rand(h, 4)),
            other=DataContainer(torch.rand(2, h, w, h), stack=True, pad_dims=3, padding_value=7),
            img_metas=[DataContainer(dict(h=h), cpu_only=True)],
            nested=(dict(plain=np.full((2, 2), h)), w, 0.5),
        )
        for h, w in sizes
    ]
    assert unpacked(mmcompat.collate(batch, per_gpu)) == unpacked(mmcv_collate(batch, per_gpu))


@only_line_2
@given(sizes, st.sampled_from([None, 1, 2, 3]), st.booleans())
def test_containers_pad_whatever_their_pad_dims(sizes, pad_dims, is_rgb):
    maps = [torch.randint(9, (1, h + 4, w + 4, *[3] * is_rgb), dtype=torch.uint8) for h, w in sizes]
    batch = mmcompat.collate([dict(gt_semantic_seg=DataContainer(m, stack=True, pad_dims=pad_dims)) for m in maps], 2)
    stacked = [padded for chunk in batch["gt_semantic_seg"].data for padded in chunk]
    assert len(stacked) == len(maps) and all(padded.shape[3:] == (3,) * is_rgb for padded in stacked)
    assert_recoverable(stacked, maps, 255)


@given(sizes)
def test_plain_values_pad_in_nested_places(sizes):
    batch = [
        dict(
            img=[torch.rand(3, h, w), np.random.rand(h + 4, w + 4, 3)],
            more=dict(seg_map=np.ones((h, w), np.int8)),
            name="a",
        )
        for h, w in sizes
    ]
    result = mmcompat.collate(batch, len(batch))
    for view in range(2):
        assert_recoverable(result["img"][view], [sample["img"][view] for sample in batch], 0)
    if len(set(sizes)) > 1:
        assert_recoverable(result["more"]["seg_map"], [sample["more"]["seg_map"] for sample in batch], 255)
    assert result["name"] == ["a"] * len(batch)


@pytest.mark.parametrize(
    "key, shapes",
    [
        ("img", [(3, 8, 8), (1, 8, 8)]),
        ("gt_bboxes", [(2, 4), (3, 4)]),
        ("depth", [(8, 8), (9, 9)]),
        ("seg_map", [(8, 8), (8, 8, 3)]),
    ],
)
def test_what_cannot_be_stacked_is_named(key, shapes):
    batch = [{key: torch.zeros(shape), "meta": dict(filename=f"{n}.jpg")} for n, shape in enumerate(shapes)]
    with pytest.raises(mmcompat.UserError) as caught:
        mmcompat.collate(batch, 2)
    assert all(word in str(caught.value) for word in (key, *map(str, shapes), "0.jpg, 1.jpg"))


def test_own_keys_and_the_losses_ignore_index():
    settings.use(settings.Settings.parse(dict(pad_keys=dict(parts="map"), ignore_index=-100)))
    batch = [dict(parts=torch.ones(size, 1, dtype=torch.uint8)) for size in (1, 2)]
    assert mmcompat.collate(batch, 2)["parts"].flatten().tolist() == [1, -100, 1, 1]


@only_line_3
@pytest.mark.patch("batch-padding")
def test_preprocessor_pads_masks_and_maps():
    from mmdet.models import DetDataPreprocessor
    from mmdet.structures import DetDataSample
    from mmdet.structures.mask import BitmapMasks
    from mmengine.structures import InstanceData, PixelData

    def sample(side):
        instances = InstanceData(masks=BitmapMasks(np.ones((1, side, side), np.uint8), side, side))
        labels = PixelData(sem_seg=torch.ones(1, side, side, dtype=torch.uint8))
        return DetDataSample(gt_instances=instances, gt_sem_seg=labels, metainfo=dict(img_path=f"{side}.jpg"))

    settings.use(settings.Settings.parse(dict(ignore_index=-1)))
    data = dict(inputs=[torch.zeros(3, 1, 1), torch.zeros(3, 2, 2)], data_samples=[sample(1), sample(2)])
    small = DetDataPreprocessor()(data, True)["data_samples"][0]
    assert small.gt_sem_seg.sem_seg.flatten().tolist() == [1, -1, -1, -1]
    assert small.gt_instances.masks.masks.flatten().tolist() == [1, 0, 0, 0]
    with pytest.raises(mmcompat.UserError, match="1.jpg, 2.jpg"):
        DetDataPreprocessor()(dict(data, inputs=[torch.zeros(3, 2, 2), torch.zeros(1, 2, 2)]), True)
