"""Against compiled mmcv where it has a kernel for the CPU, and otherwise against shapely or the definition."""

import math

import pytest
import torch
from mmcv import ops

import mmcompat
from tests.ops.oracle import assert_same_with_gradients
from tests.support import only_compiled

pytestmark = pytest.mark.patch("op-rotated")


def stock(name):
    def call(*args, **kwargs):
        mmcompat.undo()
        try:
            return getattr(ops, name)(*args, **kwargs)
        finally:
            mmcompat.apply()

    return call


def random_boxes(count, seed, spread=60):
    """Odd seeds give boxes on a grid, at right angles, whose edges lie on each other."""
    torch.manual_seed(seed)
    boxes = torch.rand(count, 5) * torch.tensor([spread, spread, 30, 30, 8]) + torch.tensor([0, 0, 1, 1, -4])
    if seed % 2:
        boxes[:, :4], boxes[:, 4] = (boxes[:, :4] / 8).ceil() * 8, boxes[:, 4].round() * math.pi / 2
    return boxes


def outline(box):
    from shapely import affinity, geometry

    x, y, width, height, turn = box.tolist()
    upright = geometry.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return affinity.rotate(upright, turn, use_radians=True)


def hull(points):
    from shapely import geometry

    return geometry.MultiPoint(points.view(-1, 2).tolist()).convex_hull


def iou(first, second):
    shared = first.intersection(second, grid_size=1e-7).area
    return shared / (first.area + second.area - shared)


@pytest.mark.parametrize("seed", range(4))
def test_overlaps_are_shapelys(seed):
    pytest.importorskip("shapely")
    first, second = random_boxes(20, seed), random_boxes(30, seed + 2)
    wanted = torch.tensor([[iou(outline(a), outline(b)) for b in second] for a in first])
    with_scores = torch.cat([first, torch.rand(20, 1)], 1)
    torch.testing.assert_close(ops.box_iou_rotated(with_scores, second), wanted, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        ops.diff_iou_rotated_2d(first[None], second[None, :20])[0], wanted.diag(), atol=1e-5, rtol=0
    )
    assert (ops.box_iou_rotated(first, first, aligned=True) > 1 - 1e-6).all()
    assert ops.box_iou_rotated(first[:0], second).shape == ops.box_iou_rotated(second, first[:0]).T.shape == (0, 30)


def test_the_overlaps_gradient():
    first, second = (random_boxes(12, seed, spread=10)[None].double().requires_grad_() for seed in (0, 2))
    assert torch.autograd.gradcheck(ops.diff_iou_rotated_2d, (first, second))
    on_a_grid = random_boxes(50, 1, spread=10)[None].requires_grad_()
    ops.diff_iou_rotated_2d(on_a_grid, on_a_grid.detach().roll(1, 1)).sum().backward()
    assert on_a_grid.grad.abs().max() < 30


@only_compiled
@pytest.mark.parametrize("options", [{}, dict(mode="iof"), dict(aligned=True), dict(clockwise=False)])
def test_overlaps_are_mmcvs(options):
    boxes = random_boxes(90, 0), random_boxes(90, 2)
    boxes[0][0, 2] = 0
    ours, theirs = ops.box_iou_rotated(*boxes, **options), stock("box_iou_rotated")(*boxes, **options)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.patch("op-nms")
@pytest.mark.parametrize("count, threshold", [(1, 0.5), (40, 0.1), (400, 0.1), (400, 0.5), (9, 0)])
def test_nms(count, threshold):
    boxes, scores, kept = random_boxes(count, 0, spread=100), torch.rand(count), []
    overlaps = ops.box_iou_rotated(boxes, boxes)
    for index in scores.argsort(descending=True).tolist():
        kept += [index] * bool((overlaps[index, kept] < threshold).all())
    assert ops.nms_rotated(boxes, scores, threshold)[1].tolist() == kept
    if mmcompat.versions.mmcv_is_compiled():
        assert stock("nms_rotated")(boxes, scores, threshold)[1].tolist() == kept


def random_rois():
    return torch.cat([torch.arange(9)[:, None] % 2, random_boxes(9, 0) - torch.tensor([5, 5, 0, 0, 0])], 1)


@only_compiled
@pytest.mark.parametrize("options", [(0, True, False), (2, True, True), (2, False, False), (0, False, True)])
def test_roi_align_is_mmcvs(options):
    ours, theirs = (
        lambda maps, op=op: op(maps, random_rois(), (3, 2), 0.5, *options)
        for op in (ops.roi_align_rotated, stock("roi_align_rotated"))
    )
    assert_same_with_gradients(ours, theirs, torch.randn(2, 5, 20, 24))


def test_upright_rois_are_plain_ones():
    rois, maps = random_rois() * torch.tensor([1, 1, 1, 1, 1, 0]), torch.randn(2, 8, 20, 24)
    corners = torch.cat([rois[:, :1], rois[:, 1:3] - rois[:, 3:5] / 2, rois[:, 1:3] + rois[:, 3:5] / 2], 1)
    layer = ops.RoIAlignRotated(3, 0.5)
    assert_same_with_gradients(lambda maps: layer(maps, rois), lambda maps: ops.roi_align(maps, corners, 3, 0.5), maps)
    assert layer(maps, rois[:0]).shape == (0, 8, 3, 3)


def test_orientation_channels_turn_with_the_roi():
    rois, maps = random_rois(), torch.randn(2, 8, 20, 24)
    plain = ops.roi_align_rotated(maps, rois, 3, 0.5, 2, False).view(9, 2, 4, 3, 3)
    for roi, found, unturned in zip(rois, ops.RiRoIAlignRotated(3, 0.5, 2, 4)(maps, rois), plain):
        whole, part = divmod(float(roi[5]) * 4 / (2 * math.pi), 1)
        wanted = (1 - part) * unturned.roll(int(whole), 1) + part * unturned.roll(int(whole) - 1, 1)
        torch.testing.assert_close(found, wanted.flatten(0, 1))


@only_compiled
@pytest.mark.parametrize("points", [1, 5])
def test_feature_align_is_mmcvs(points):
    boxes = random_boxes(2 * 6 * 7, 0).view(2, 6, 7, 5)
    ours, theirs = (
        lambda maps, op=op: op(maps, boxes, 1 / 8, points)
        for op in (ops.rotated_feature_align, stock("rotated_feature_align"))
    )
    assert_same_with_gradients(ours, theirs, torch.randn(2, 3, 6, 7))


@only_compiled
def test_rotated_filters_are_mmcvs():
    indices = (torch.stack([torch.randperm(18) for _ in range(4)], 1) + 1).view(2, 3, 3, 4).int()
    ours, theirs = (
        lambda filters, op=op: op(filters, indices)
        for op in (ops.active_rotated_filter, stock("active_rotated_filter"))
    )
    assert_same_with_gradients(ours, theirs, torch.randn(3, 5, 2, 3, 3))


@pytest.mark.parametrize("seed", range(4))
def test_point_sets_against_shapely(seed):
    shapely = pytest.importorskip("shapely")
    corners = torch.tensor([outline(box).exterior.coords[:4] for box in random_boxes(15, seed, spread=20)]).flatten(1)
    points = torch.rand(15, 18) * 30
    points = (points / 10).round() * 10 if seed % 2 else points  # repeated, and in lines
    hulls, others = list(map(hull, points)), list(map(hull, corners))
    wanted = torch.tensor([[iou(a, b) for b in others] for a in hulls])
    torch.testing.assert_close(ops.convex_iou(points, corners), wanted, atol=1e-5, rtol=0)
    filled = torch.tensor([a.union(b).area / a.union(b).convex_hull.area for a, b in zip(hulls, others)])
    torch.testing.assert_close(ops.convex_giou(points, corners)[0], wanted.diag() - 1 + filled, atol=1e-5, rtol=0)
    for rectangle, inner in zip(map(hull, ops.min_area_polygons(points)), hulls):
        assert rectangle.buffer(1e-4).contains(inner)
        assert rectangle.area == pytest.approx(inner.minimum_rotated_rectangle.area, rel=1e-4)
    probes = torch.rand(50, 2) * 30
    inside = [[float(each.contains(shapely.Point(point))) for each in others] for point in probes.tolist()]
    assert ops.points_in_polygons(probes, corners).tolist() == inside


def test_the_gradient_of_a_point_sets_overlap():
    torch.manual_seed(0)
    points, step = torch.rand(20, 18).double() * 30, 1e-6 * torch.randn(20, 18).double()
    corners = ops.min_area_polygons(torch.rand(20, 18).double() * 20)
    before, gradient = ops.convex_giou(points, corners)
    change = ops.convex_giou(points + step, corners)[0] - before
    torch.testing.assert_close(change, (gradient * step).sum(1), atol=1e-12, rtol=1e-3)


def test_chamfer_distance():
    first, second = torch.tensor([[[0.0, 0], [4, 0]]]), torch.tensor([[[0.0, 1], [4, 2], [3, 0]]])
    assert [each[0].tolist() for each in ops.chamfer_distance(first, second)] == [[1, 1], [1, 4, 1], [0, 2], [0, 1, 1]]
