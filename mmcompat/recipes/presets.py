"""Which model a new config is for."""

from __future__ import annotations

from pathlib import Path

from mmcompat.data.table import Table
from mmcompat.errors import UserError
from mmcompat.interfaces import ConfigDict, DetectionLibrary
from mmcompat.log import say
from mmcompat.recipes.drafts import ConfigDraft
from mmcompat.text import did_you_mean

_NECK_NORM = dict(type="GN", num_groups=16)  # without it, new heads learn next to nothing for their first 100 steps


def choose(library: DetectionLibrary, named: str | None, table: Table) -> str:
    """By the training split, unless the user has named one."""
    if named is None:
        without_masks = sum(not row.get("segmentation") for row in table.instances)
        if 0 < without_masks < len(table.instances):
            say(f"{without_masks:,} of {len(table.instances):,} objects have no mask, so the model is one for boxes")
        for_masks = "solov2-tiny" if library.engine.on_cpu() else "solov2-light"
        return "gfl-light" if without_masks else for_masks
    configs = library.shipped("configs")
    if named in library.presets or Path(named).is_file() or (configs / named).is_file():
        return named
    shipped = [str(path.relative_to(configs)) for path in sorted(configs.glob("[!_]*/*.py"))]
    of_family = [name for name in shipped if name.startswith(named.lower().replace("-", "_"))]
    hint = did_you_mean(named.lower(), [*library.presets, *shipped]) or did_you_mean(named, of_family, 0)
    raise UserError(f"There is no model or config file {named!r}.{hint} The presets are {', '.join(library.presets)}.")


def draft_of(library: DetectionLibrary, model: str) -> ConfigDraft:
    draft = ConfigDraft(library, library.presets.get(model, model))
    if model in QUICK:
        QUICK[model](draft.settings["model"])
    return draft


def _narrow_solov2(model: ConfigDict) -> None:
    model["neck"].update(out_channels=64, norm_cfg=dict(_NECK_NORM))
    model["mask_head"].update(in_channels=64, feat_channels=64)
    model["mask_head"]["mask_feature_head"].update(feat_channels=64, out_channels=64, norm_cfg=dict(_NECK_NORM))
    model["test_cfg"].update(score_thr=0.05, filter_thr=0.025)  # a short run leaves low scores


def _narrow_gfl(model: ConfigDict) -> None:
    model["backbone"].update(depth=18, init_cfg=dict(type="Pretrained", checkpoint="torchvision://resnet18"))
    model["neck"].update(in_channels=[64, 128, 256, 512], out_channels=128, norm_cfg=dict(_NECK_NORM))
    model["bbox_head"].update(in_channels=128, feat_channels=128, stacked_convs=2)


QUICK = {"solov2-tiny": _narrow_solov2, "gfl-light": _narrow_gfl}  # made to learn in minutes on a CPU
