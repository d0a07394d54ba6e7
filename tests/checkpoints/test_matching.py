import ast
import re

import pytest
import torch
import torchvision

import mmcompat


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


RESNET = torchvision.models.resnet18().state_dict()
DETECTOR = {**under("backbone.", RESNET), "head.weight": torch.zeros(3, 4)}


@pytest.mark.parametrize(
    "checkpoint",
    [
        RESNET,
        dict(model=under("module._orig_mod.", RESNET), optimizer=dict(state=RESNET), epoch=3),
        dict(state_dict=under("model.backbone.", RESNET)),
        {key: value.numpy() for key, value in RESNET.items()},
    ],
)
def test_one_right_reading(checkpoint):
    match = mmcompat.match_weights(DETECTOR, checkpoint)
    assert (match.missing, match.unused, match.other_shape) == (["head.weight"], [], {})
    assert all(torch.as_tensor(match.state_dict[f"backbone.{key}"]).equal(value) for key, value in RESNET.items())


ONEFORMER = {"stem.conv1.weight": torch.zeros(64), "res5.0.conv1.norm.bias": torch.zeros(8)}


@pytest.mark.parametrize(
    "model, checkpoint, candidates",
    [
        (
            {**under("backbone.", ONEFORMER), "roi_heads.res5.0.conv1.norm.bias": torch.zeros(8)},
            ONEFORMER,
            "backbone.res5.0.conv1.norm.bias and roi_heads.res5.0.conv1.norm.bias",
        ),
        (
            {**DETECTOR, **under("neck.rfp_modules.0.", RESNET)},
            RESNET,
            "backbone.conv1.weight and neck.rfp_modules.0.conv1",
        ),
        (RESNET, dict(model=RESNET, ema=RESNET), "ema.conv1.weight and model.conv1.weight"),
    ],
)
def test_an_ambiguous_key_names_the_rule_that_settles_it(model, checkpoint, candidates):
    with pytest.raises(mmcompat.UserError, match=candidates) as caught:
        mmcompat.match_weights(model, checkpoint)
    rules = ast.literal_eval(re.search(r"key_rules=(.*)", str(caught.value)).group(1))
    assert len(mmcompat.match_weights(model, checkpoint, rules).state_dict) in (len(RESNET), len(ONEFORMER))
