"""Which model a new config is for."""

from __future__ import annotations

from pathlib import Path

from mmcompat.data.table import Table
from mmcompat.errors import UserError
from mmcompat.interfaces import ConfigDict, DetectionLibrary
from mmcompat.log import say
from mmcompat.recipes.drafts import ConfigDraft
from mmcompat.text import did_you_mean

FOR_MASKS, FOR_BOXES = "solov2-light", "gfl-light"
_LIGHT_WIDTH = 128


def choose(library: DetectionLibrary, named: str | None, table: Table) -> str:
    """By the training split, unless the user has named one."""
    if named is None:
        without_masks = sum(not row.get("segmentation") for row in table.instances)
        if 0 < without_masks < len(table.instances):
            say(f"{without_masks:,} of {len(table.instances):,} objects have no mask, so the model is one for boxes")
        return FOR_BOXES if without_masks else FOR_MASKS
    configs = library.shipped("configs")
    if named in library.presets or Path(named).is_file() or (configs / named).is_file():
        return named
    shipped = [str(path.relative_to(configs)) for path in sorted(configs.glob("[!_]*/*.py"))]
    of_family = [name for name in shipped if name.startswith(named.lower().replace("-", "_"))]
    hint = did_you_mean(named.lower(), [*library.presets, *shipped]) or did_you_mean(named, of_family, 0)
    raise UserError(f"There is no model or config file {named!r}.{hint} The presets are {', '.join(library.presets)}.")


def draft_of(library: DetectionLibrary, model: str) -> ConfigDraft:
    draft = ConfigDraft(library, library.presets.get(model, model))
    if model in library.presets and model.endswith("-light") and draft.settings["model"]["backbone"]["depth"] == 50:
        _lighten(draft.settings["model"])
    return draft


def _lighten(model: ConfigDict) -> None:
    """A one-stage detector, much as SOLOv2-light is made from SOLOv2."""
    model["backbone"].update(depth=18, init_cfg=dict(type="Pretrained", checkpoint="torchvision://resnet18"))
    model["neck"].update(in_channels=[64, 128, 256, 512], out_channels=_LIGHT_WIDTH)
    model["bbox_head"].update(in_channels=_LIGHT_WIDTH, feat_channels=_LIGHT_WIDTH, stacked_convs=2)
