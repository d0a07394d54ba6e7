"""Matching a checkpoint's keys to a model's. An ambiguous key is never guessed."""

from __future__ import annotations

import collections
import dataclasses
import math
import re
from typing import Any, Iterator, Mapping, Sequence, Tuple

from mmcompat.errors import UserError

Rules = Sequence[Tuple[str, "str | None"]]
Shift = Tuple[str, str]  # a prefix to take off the checkpoint's keys, and one to put on
_ADDED_BY_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.|_(fsdp|checkpoint)_wrapped_module\.")
_NOT_WEIGHTS = re.compile("optim|schedul|scaler|meta|message_hub")
# Layers such as `bn1` recur all over a model. A shift counts only if it explains this much of the best one.
_CREDIBLE_SHARE = 0.05


class AmbiguousKeys(UserError):
    pass


@dataclasses.dataclass
class Match:
    # The checkpoint's tensors under the model's keys, ready for `load_state_dict(..., strict=False)`.
    state_dict: dict[str, Any]
    sources: dict[str, str]  # for each of those, the checkpoint's key
    missing: list[str]  # the model's keys
    unused: list[str]  # the checkpoint's keys
    other_shape: dict[str, tuple[tuple[int, ...], tuple[int, ...]]]  # by the model's key: found, expected


def match_weights(model_state: Mapping[str, Any], checkpoint: Mapping[str, Any], rules: Rules = ()) -> Match:
    """Works on any two state dicts, of tensors or arrays.

    Keys match as they are, without wrappers and their prefixes, or with one prefix added or removed.
    Raises `AmbiguousKeys`, naming the rule that settles it, where that leaves a choice.
    """
    given = tensors_in(checkpoint)
    names = renamed(given, model_state, rules)
    targets = {_plain_key(key): key for key in model_state}
    exact = {targets.get(name, name): key for name, key in names.items() if name in targets or name in model_state}
    other_shape = {
        target: (tuple(given[key].shape), tuple(model_state[target].shape))
        for target, key in exact.items()
        if tuple(given[key].shape) != tuple(getattr(model_state[target], "shape", ()))
    }
    sources = {target: key for target, key in exact.items() if target not in other_shape}
    taken = set(exact.values())
    left_over = {name: given[key] for name, key in names.items() if key not in taken}
    open_slots = {plain: model_state[key] for plain, key in targets.items() if key not in exact}
    sources.update({targets[slot]: names[name] for slot, name in _shifted(open_slots, left_over).items()})
    taken.update(sources.values())
    return Match(
        {target: given[key] for target, key in sources.items()},
        sources,
        [key for key in model_state if key not in sources and key not in other_shape],
        [key for key in given if key not in taken],
        other_shape,
    )


def tensors_in(checkpoint: Mapping[str, Any], depth: int = 4) -> dict[str, Any]:
    """Out of wrappers such as `state_dict` and `model`. Where there are several, their names become prefixes."""
    if isinstance(checkpoint.get("state_dict"), Mapping) and depth:
        return tensors_in(checkpoint["state_dict"], depth - 1)
    found = {key: value for key, value in checkpoint.items() if isinstance(key, str) and hasattr(value, "shape")}
    wrapped = {
        key: inner
        for key, value in checkpoint.items()
        if depth and isinstance(value, Mapping) and isinstance(key, str) and not _NOT_WEIGHTS.search(key)
        if (inner := tensors_in(value, depth - 1))
    }
    if len(wrapped) == 1 and len(found) < len(*wrapped.values()):
        return next(iter(wrapped.values()))
    return {**found, **{f"{name}.{key}": value for name, inner in wrapped.items() for key, value in inner.items()}}


def renamed(given: Mapping[str, Any], model_state: Mapping[str, Any], rules: Rules) -> dict[str, str]:
    """Each of the checkpoint's keys, by its name after the rules and without wrappers' prefixes."""
    names: dict[str, str] = {}
    for key in given:
        name: str | None = key if key in model_state else _plain_key(key)
        for pattern, replacement in rules:
            if name and re.search(pattern, name):
                name = None if replacement is None else re.sub(pattern, replacement, name, count=1)
                break
        if name is not None and names.setdefault(name, key) != key:
            raise AmbiguousKeys(
                f"The checkpoint's keys {names[name]} and {key} would both become {name}. "
                "Change key_rules, or remove one of them from the file."
            )
    return names


def _shifted(slots: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, str]:
    """The key in `given` for each slot that a prefix more or less leads to, with the same shape."""
    pairs: dict[Shift, list[tuple[str, str]]] = collections.defaultdict(list)
    for key in given:
        for prefix, rest in _splits(key):
            if rest in slots and _same_shape(slots[rest], given[key]):
                pairs[prefix, ""].append((rest, key))
    for slot in slots:
        for prefix, rest in _splits(slot):
            if rest in given and _same_shape(slots[slot], given[rest]):
                pairs["", prefix].append((slot, rest))

    size = {shift: sum(math.prod(given[key].shape) for _, key in found) for shift, found in pairs.items()}
    credible: list[Shift] = []
    for shift in sorted(pairs, key=lambda shift: (-size[shift], len("".join(shift)))):
        is_inside_another = any(shift[0].startswith(other[0]) and shift[1].startswith(other[1]) for other in credible)
        is_a_rival = credible and len(pairs[shift]) == len(pairs[credible[0]])
        is_large = size[shift] >= _CREDIBLE_SHARE * max(size.values()) or len(pairs[shift]) >= len(given) / 10
        if is_a_rival or (is_large and not is_inside_another):
            credible.append(shift)

    by_slot, by_key = collections.defaultdict(list), collections.defaultdict(list)
    for shift in credible:
        for slot, key in pairs[shift]:
            by_slot[slot].append((key, shift))
            by_key[key].append((slot, shift))
    for name, choices in (*by_key.items(), *by_slot.items()):
        if len(choices) > 1:
            raise _ambiguity(name, choices)
    return {slot: choices[0][0] for slot, choices in by_slot.items()}


def _ambiguity(name: str, choices: list[tuple[str, Shift]]) -> AmbiguousKeys:
    rules = [
        f"  for {candidate}: key_rules=[({'^' + re.escape(off)!r}, {on!r})]" for candidate, (off, on) in choices[:6]
    ]
    return AmbiguousKeys(
        f"The key {name} matches {' and '.join(candidate for candidate, _ in choices[:6])}. "
        "Choose one with its rule in mmcompat_cfg, or as `rules` of match_weights:\n" + "\n".join(rules)
    )


def _plain_key(key: str) -> str:
    return _ADDED_BY_WRAPPERS.sub("", key)


def _splits(key: str) -> Iterator[tuple[str, str]]:
    return ((key[: dot.end()], key[dot.end() :]) for dot in re.finditer(r"\.", key))


def _same_shape(slot: Any, tensor: Any) -> bool:
    return hasattr(slot, "shape") and tuple(slot.shape) == tuple(tensor.shape)
