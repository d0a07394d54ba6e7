"""Tuning changes the speed and nothing else."""

import copy

import numpy as np
import pytest
import torch

from devtools.installed import LIBRARY, LINE
from mmcompat.recipes import editing
from mmcompat.tuning import autocast
from mmcompat.tuning.machine import bf16_obstacle
from tests import support


def step(config, batch, state, prepare=id, **given):
    model = support.build_model(config, given)
    prepare(model)
    model.load_state_dict(state)
    model.train()
    torch.manual_seed(0)
    if LINE == 2:
        from mmcv.parallel import MMDataParallel

        terms = MMDataParallel(model).train_step(batch, None)
        loss, terms = terms["loss"], terms["log_vars"]
    else:
        loss, terms = model.parse_losses(model(**model.data_preprocessor(copy.deepcopy(batch), True), mode="loss"))
    loss.backward()
    gradient = torch.cat([parameter.grad.flatten() for parameter in model.parameters() if parameter.grad is not None])
    return {name: float(value) for name, value in terms.items() if "loss" in name}, gradient


@pytest.mark.parametrize("name", ["solov2-light", "detectors/htc_r50_sac_1x_coco.py"])
def test_losses_and_gradients_are_the_untuned_ones(name, shapes):
    from devtools.bench.weights import fill

    config = support.stock(name if LINE == 2 else name.replace("r50_sac", "r50-sac"), shapes, side=128).settings
    editing.set_backbone_weights(config["model"], None)
    for node in editing.dicts_in(config["model"].get("train_cfg")):
        node.update({"num": 16} if "num" in node else {})
    plan = LIBRARY.splits(LIBRARY.engine.config_class()(config))[0]
    dataset, model = plan.build(), support.build_model(config)
    fill(model)
    np.random.seed(0)
    batch, state = plan.collate([dataset[0], dataset[1]]), model.state_dict()
    stock_losses, stock_gradient = step(config, batch, state, tuning=False)
    losses, gradient = step(config, batch, state, precision="fp32")
    assert losses == pytest.approx(stock_losses, rel=1e-4) and not torch.equal(gradient, stock_gradient)
    assert (gradient - stock_gradient).norm() < 5e-3 * stock_gradient.norm()
    if not bf16_obstacle():
        # The second is a GPU's way, which takes the device from the weights.
        for way in (dict(precision="bf16"), dict(tuning=False, prepare=autocast.mark)):
            rounded, gradient = step(config, batch, state, **way)
            assert rounded not in (losses, stock_losses) and gradient.isfinite().all()
            # Rounding reorders proposals, so the cascade's stages see other RoIs.
            for term in (term for term in losses if term.startswith("loss_")):
                assert rounded[term] == pytest.approx(losses[term], rel=0.1)


@pytest.mark.patch("mixed-precision")
def test_a_mixed_precision_config_trains_and_says_how(shapes, tmp_path):
    draft = support.tiny(shapes)
    if LINE == 2:
        draft.settings["fp16"] = dict(loss_scale=512.0)
    else:
        draft.settings["val_cfg"]["fp16"] = True
    flags = ["--work-dir", tmp_path, *(["--amp"] if LINE == 3 else [])]
    output = support.passes(support.tool("train", draft.write(tmp_path / "config.py"), *flags))
    assert f"mixed precision: {'staying in float32' if bf16_obstacle() else 'bfloat16'}" in output
