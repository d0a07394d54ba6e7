"""The ways into a model from a script, and the steps after its network."""

import importlib

import pytest
import torch
from mmcv.ops import multi_scale_deform_attn

from devtools.installed import LINE
from mmcompat.tuning import regions


def as_in_a_model():
    return regions._started([], False)


@pytest.mark.skipif(LINE == 2, reason="its builder tunes")
@pytest.mark.patch("inference-tuning")
def test_both_doors_give_a_tuned_model_with_the_untuned_outputs(trained):
    from mmdet.apis import DetInferencer, init_detector

    files, image = (str(trained / "config.py"), str(trained / "epoch_2.pth")), torch.randn(1, 3, 64, 64)
    for model in (init_detector(*files), DetInferencer(*files).model):
        with torch.no_grad():
            tuned = model.extract_feat(image)[0]
            for part in model.modules():
                del part.mmcompat_tuning
            torch.testing.assert_close(tuned, model.extract_feat(image)[0], rtol=1e-3, atol=1e-4)


@pytest.mark.patch("best-scores")
@pytest.mark.parametrize("seed", range(8))
def test_the_best_scores_are_stocks_also_with_ties(seed, monkeypatch):
    best = importlib.import_module("mmdet.core.utils" if LINE == 2 else "mmdet.models.utils").filter_scores_and_topk
    torch.manual_seed(seed)
    scores, sorted_sizes, sort = torch.randint(50, (300, 7)) / 50, [], torch.Tensor.sort
    scores[seed] = torch.nan
    theirs = best(scores, 0.1, 1 + 40 * seed)
    monkeypatch.setattr(torch.Tensor, "sort", lambda each, **how: sorted_sizes.append(len(each)) or sort(each, **how))
    with as_in_a_model():
        ours = best(scores, 0.1, 1 + 40 * seed)
    assert torch.equal(ours[0], theirs[0]) and torch.equal(scores[ours[2], ours[1]], ours[0]) and sorted_sizes[0] < 400


@pytest.mark.patch("attention-by-rows")
@pytest.mark.parametrize("seed", range(6))
def test_deformable_attention_is_mmcvs(seed):
    torch.manual_seed(seed)
    images, heads, levels, points, queries = 1 + seed % 2, 1 + seed, 1 + seed % 4, 1 + seed % 3, 1 + 150 * seed
    shapes = torch.randint(1, 12, (levels, 2))
    locations = torch.randn(images, queries, heads, levels, points, 2) / 2 + 0.5
    locations[0, 0, 0, 0, 0] = torch.tensor([1e30, -1e30])
    given = (
        torch.randn(images, int(shapes.prod(1).sum()), heads, 8),
        shapes,
        locations,
        torch.rand_like(locations[..., 0]),
    )
    theirs = multi_scale_deform_attn.multi_scale_deformable_attn_pytorch(*given)
    with torch.no_grad(), as_in_a_model():
        ours = multi_scale_deform_attn.multi_scale_deformable_attn_pytorch(*given)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5)
    assert seed == 0 or not torch.equal(ours, theirs)
