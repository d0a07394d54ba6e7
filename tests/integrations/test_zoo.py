"""A sample of what scripts/zoo covers, and using a model afterwards."""

import re

import numpy as np
import pytest

from devtools.installed import LINE
from devtools.zoo import families, trial
from tests.support import fresh, only_line_3


@pytest.mark.parametrize(
    "pattern",
    ["guided_anchoring/", "dcnv2/.*mdpool", "yolox/", "pascal_voc/", "cityscapes/", *["openimages/"] * (LINE == 2)],
)
def test_family(pattern, shapes, tmp_path):
    name = next(name for name in families.configs() if re.match(pattern, name))
    assert trial.run(name, shapes, tmp_path).startswith(trial.WORKS), (tmp_path / "output.txt").read_text()[-3000:]


@pytest.mark.parametrize(
    "pattern", ["nas_fpn/", "efficientnet/", "cascade_rpn/", "tood/", "gcnet/", *["rtmdet/"] * (LINE == 3)]
)
def test_shared_and_unusual_layers_agree_with_stock(pattern, shapes, tmp_path):
    name = next(name for name in families.configs() if re.match(pattern, name))
    result = trial.run(name, shapes, tmp_path, trains=False)
    assert result.startswith(trial.WORKS), (tmp_path / "output.txt").read_text()[-3000:]


@pytest.mark.patch("inference-device")
def test_inference_in_a_script(trained, shapes):
    code = f"""
        import mmcompat
        from mmdet import apis
        config, weights = {str(trained / "config.py")!r}, {str(trained / "epoch_2.pth")!r}
        image = {shapes.val.images!r} + "/1.jpg"
        found = apis.inference_detector(apis.init_detector(config, weights), image)
        if {LINE} == 2:
            assert sum(map(len, found[1])) > 0
        else:
            (prediction,) = apis.DetInferencer(config, weights)(image)["predictions"]
            assert len(found.pred_instances) == len(prediction["labels"]) > 0
    """
    fresh(code)


@only_line_3
@pytest.mark.patch("config-in-checkpoint")
def test_an_inferencer_runs_no_config_from_a_checkpoint(tmp_path):
    import torch
    from mmdet.apis import DetInferencer

    import mmcompat

    torch.save(dict(meta=dict(cfg=f"open({str(tmp_path / 'marker')!r}, 'w')"), state_dict={}), tmp_path / "a.pth")
    with pytest.raises(mmcompat.UserError, match="config text"):
        DetInferencer(weights=str(tmp_path / "a.pth"))
    assert not (tmp_path / "marker").exists()


def test_htc_has_the_same_losses_on_rgb_and_palette_maps_of_unequal_sizes(tmp_path):
    from devtools.bench.weights import fill
    from devtools.installed import LIBRARY
    from mmcompat.recipes import editing
    from tests import support
    from tests.data.loading.test_label_maps import with_palette
    from tests.datasets import Case
    from tests.tuning.test_tuned_models import step

    case = Case(tmp_path, "detectors")
    for name in ("train/1.jpg", "train_maps/1.png"):
        case.change_image(name, lambda image: image.crop((0, 0, 128, 64)))
    case.train["images"][0]["width"] = 128
    editing.set_backbone_weights(case.settings["model"], None)
    for node in editing.dicts_in(case.settings["model"]["train_cfg"]):
        node.update({"num": 8} if "num" in node else {})

    def batch():
        np.random.seed(0)
        plan = LIBRARY.splits(case.config())[0]
        dataset = plan.build()
        return plan.collate([dataset[0], dataset[1]])

    model, grey = support.build_model(case.settings), batch()
    fill(model)
    case.change_image("train_maps/1.png", lambda image: image.convert("RGB"))
    case.change_image("train_maps/2.png", with_palette)
    assert step(case.settings, batch(), model.state_dict())[0] == step(case.settings, grey, model.state_dict())[0]
