"""Loading weights into a model, and saying what that did."""

from __future__ import annotations

import collections
import dataclasses
import re
from typing import Any, Callable, Mapping

import torch

from mmcompat.checkpoints import matching
from mmcompat.errors import UserError
from mmcompat.text import first_few

_NEXT_TO_NOTHING = 0.1
_TRAINING_ONLY = re.compile(r"(^|\.)(aux\w*|teacher\w*|loss_\w+|dn_query_generator)\.")


@dataclasses.dataclass
class LoadReport:
    source: str
    sizes: dict[str, int]  # of the model's learnt tensors
    loaded: set[str]
    unused: list[str]
    other_shape: dict[str, str]
    share_of_file: float

    @property
    def missing(self) -> list[str]:
        return [key for key in self.sizes if key not in self.loaded and key not in self.other_shape]

    def share(self, prefix: str = "") -> float:
        sizes = {key: size for key, size in self.sizes.items() if f"{key}.".startswith(prefix)}
        return sum(size for key, size in sizes.items() if key in self.loaded) / max(1, sum(sizes.values()))

    def __str__(self) -> str:
        modules = dict.fromkeys(key.partition(".")[0] for key in self.sizes)
        shares = ", ".join(f"{name} {_percent(self.share(name + '.'))}" for name in modules)
        lines = [f"{self.source} gave {_percent(self.share())} of the weights: {shares}"]
        shapes = [f"{key} ({text})" for key, text in self.other_shape.items()]
        for what, keys in (("missing", self.missing), ("unused", self.unused), ("another shape", shapes)):
            if keys:
                lines.append(f"  {what} ({len(keys)}): {first_few(keys, 3)}")
        return "\n".join(lines)

    def require_something(self) -> None:
        if self.sizes and max(self.share(), self.share_of_file) < _NEXT_TO_NOTHING:
            raise UserError(
                f"Next to nothing loaded. {self}\nThe file is for another model, or names its keys otherwise. "
                "Use the right file, or rename the keys with key_rules in mmcompat_cfg."
            )

    def require_all_that_is_used(self, model: torch.nn.Module) -> None:
        """A part beside the detector's usual ones may never be called, so it stops the run only when it is."""
        error = UserError(
            f"The model would be scored with random weights. {self}\nUse the config that the file was trained with."
        )
        layers = dict(model.named_modules())
        for key in (*self.other_shape, *self.missing):
            layer = layers.get(key.rpartition(".")[0])
            is_usual = re.match(r"backbone|neck|\w*_head|\w*coder", key) and not _TRAINING_ONLY.search(key)
            has_own_forward = type(layer).__module__.startswith("torch.nn") and not isinstance(
                layer, torch.nn.Embedding
            )
            if layer is None or is_usual or not (has_own_forward or _TRAINING_ONLY.search(key)):
                raise error
            layer.register_forward_pre_hook(lambda *_: _raise(error))


def load_into(
    model: torch.nn.Module,
    checkpoint: Mapping[str, Any],
    load: Callable[[Any], None],
    source: str,
    rules: matching.Rules,
) -> LoadReport:
    """`load` is upstream's, whose modules rename old keys as they load. So what it wrote to is observed."""
    slots = {key: value for key, value in model.state_dict(keep_vars=True).items() if torch.is_tensor(value)}
    found = matching.tensors_in(checkpoint)
    given = {name: torch.as_tensor(found[key]) for name, key in matching.renamed(found, slots, rules).items()}
    _refuse_original_detectors(given, source)
    versions = {key: tensor._version for key, tensor in slots.items()}

    def load_some(tensors: Mapping[str, Any]) -> set[str]:
        state = collections.OrderedDict(tensors)
        state.update({key: value for key, value in checkpoint.items() if str(key).endswith("_extra_state")})
        state._metadata = getattr(checkpoint, "_metadata", None)  # type: ignore[attr-defined]
        load(state)
        return {key for key, tensor in slots.items() if tensor._version != versions[key]}

    loaded = load_some(given)
    open_slots = {key: slot for key, slot in slots.items() if key not in given and _is_open(key, loaded)}
    left_over = {key: tensor for key, tensor in given.items() if key not in slots}
    try:
        moved = matching.match_weights(open_slots, left_over).sources
    except matching.AmbiguousKeys as error:
        raise matching.AmbiguousKeys(f"{source}: {error}") from None
    if moved:
        loaded = load_some({slot: given[key] for slot, key in moved.items()})

    parameters = {id(parameter) for parameter in model.parameters()}
    # Other buffers are constants, or are derived as they load.
    sizes = {
        k: t.numel() for k, t in slots.items() if id(t) in parameters or k.endswith(("running_mean", "running_var"))
    }
    shapes = {
        key: f"{tuple(tensor.shape)}, not {tuple(slots[key].shape)}"
        for key, tensor in given.items()
        if key in sizes and key not in loaded
    }
    # A model may also load a key under prefixes of its own, as SoftTeacher does for its student and teacher.
    used = {*moved.values(), *(given.keys() & {*loaded, *(key.partition(".")[2] for key in loaded - given.keys())})}
    unused = [key for key in left_over if key not in used and not key.startswith("ema_") and "num_batches" not in key]
    share = sum(given[key].numel() for key in used) / max(1, sum(tensor.numel() for tensor in given.values()))
    return LoadReport(source, sizes, loaded, unused, shapes, share)


def _is_open(key: str, loaded: set[str]) -> bool:
    """BatchNorm fills in its count by itself, so its statistics tell."""
    return key.replace("num_batches_tracked", "running_mean") not in loaded


def _refuse_original_detectors(given: Mapping[str, Any], source: str) -> None:
    if any(key.startswith(("rfp_modules.", "rfp_aspp.")) for key in given) and any("backbone." in key for key in given):
        raise UserError(
            f"{source} is from the original DetectoRS repository, which is built on mmdet 1.x. Only half of it would "
            "load, and its class layers and box geometry differ. Convert it with `mmcompat migrate --weights`."
        )


def _percent(share: float) -> str:
    """Never rounded to all or nothing."""
    return f"{min(max(share, 0.01), 0.99):.0%}" if 0 < share < 1 else f"{share:.0%}"


def _raise(error: Exception) -> None:
    raise error
