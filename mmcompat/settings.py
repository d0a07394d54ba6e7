"""`mmcompat_cfg`, typed and checked."""

from __future__ import annotations

import contextvars
import dataclasses
import re
from typing import Any, Callable, ContextManager, Mapping, Sequence

from mmcompat.errors import UserError
from mmcompat.findings import CODES
from mmcompat.scopes import holding
from mmcompat.text import did_you_mean


def _setting(default: Any, expected: str, read: Callable[[Any], Any], meaning: str) -> Any:
    """`read` gives the value to use, and raises for one that is not what is expected."""
    metadata = dict(expected=expected, read=read, meaning=meaning)
    return dataclasses.field(default_factory=lambda: read(default), metadata=metadata)


def _only(accepts: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if not accepts(value):
            raise ValueError
        return value

    return read


def _choice(*choices: Any, meaning: str) -> Any:
    """The first is the default."""
    return _setting(choices[0], " or ".join(map(repr, choices)), _only(lambda value: value in choices), meaning)


def _strings(value: Any) -> tuple[str, ...]:
    return tuple(map(_only(lambda item: isinstance(item, str)), [value] if isinstance(value, str) else value))


def _codes(value: Any) -> tuple[str, ...]:
    for code in _strings(value):
        if code not in CODES:
            raise UserError(f"There is no finding code {code!r} to ignore.{did_you_mean(code, CODES)}")
    return _strings(value)


def _colour(written: Any) -> tuple[int, ...]:
    if isinstance(written, str) and re.fullmatch("#[0-9a-fA-F]{6}", written):
        return tuple(bytes.fromhex(written[1:]))
    red, green, blue = map(_only(lambda part: part in range(256)), written)
    return red, green, blue


def _colour_table(value: Any) -> dict[tuple[int, ...], int]:
    pairs = value.items() if isinstance(value, Mapping) else [(colour, label) for label, colour in enumerate(value)]
    return {_colour(colour): _only(lambda label: type(label) is int)(label) for colour, label in pairs}


def _rules(value: Any) -> tuple[tuple[str, str | None], ...]:
    for pattern, replacement in value:
        re.sub(pattern, replacement or "", "")
    return tuple(map(tuple, value))


_configured: dict[str, Any] = {}


@dataclasses.dataclass(frozen=True)
class Settings:
    threads: int | None = _setting(
        None,
        "a positive integer or None",
        _only(lambda value: value is None or (type(value) is int and value > 0)),
        "Compute threads of each CPU rank. None: `OMP_NUM_THREADS` if you set it, else the rank's share of the cores.",
    )
    device: str = _choice("auto", "cpu", meaning="'cpu' stays on the CPU of a machine that has a GPU.")
    precision: str = _choice(
        "auto",
        "fp32",
        "bf16",
        meaning="'auto' is 'bf16' for a mixed-precision config on the CPU, and otherwise the config's own.",
    )
    pin: bool = _choice(
        True, False, meaning="Whether CPU ranks that their launcher has not bound are pinned to cores of their own."
    )
    gradients: str = _choice(
        "exact", "bf16", "low-rank", meaning="How CPU ranks send their gradients. The last two are for slow links."
    )
    tuning: bool = _choice(
        True, False, meaning="Whether models on the CPU get the faster layout and kernels, and hotcoco scores."
    )
    validate: bool = _choice(True, False, meaning="Whether a run checks its data before the first iteration.")
    trial: bool = _choice(
        True,
        False,
        meaning="Whether that check also follows labels through the pipelines, and tries the job in miniature.",
    )
    ignore: Sequence[str] = _setting([], "a list of finding codes", _codes, "Findings that are left out.")
    on_bad_sample: str = _choice(
        "stop", "skip", meaning="What training does with a sample that cannot be loaded. Evaluation never skips."
    )
    max_skipped_share: float = _setting(
        0.05,
        "a number above 0, up to 1",
        _only(lambda value: 0 < value <= 1),
        "The share of a dataset's samples that may be skipped. One sample always may.",
    )
    map_colours: Mapping[tuple[int, ...], int] = _setting(
        {},
        "a dict from '#rrggbb' or (r, g, b) to a label, or a list of colours in the labels' order",
        _colour_table,
        "The label of each colour, for semantic maps that are painted.",
    )
    ignore_index: int | None = _setting(
        None,
        "an integer or None",
        _only(lambda value: value is None or type(value) is int),
        "What label maps are padded with. None: the semantic loss's ignore index, else 255.",
    )
    pad_keys: Mapping[Any, str] = _setting(
        {},
        "a dict from a key to 'image', 'mask' or 'map'",
        _only(lambda value: set(value.values()) <= {"image", "mask", "map"}),
        "More keys that `collate` pads, and as what.",
    )
    key_rules: Sequence[tuple[str, str | None]] = _setting(
        [],
        "a list of (regular expression, replacement or None)",
        _rules,
        "Renames a checkpoint's keys before matching. The first rule that fits applies, and None drops the key.",
    )
    trusted_checkpoints: Sequence[str] = _setting(
        [], "a list of paths or URLs", _strings, "Files that may run code when they are loaded."
    )
    checkpoint_classes: str = _choice(
        "check", "config", meaning="'config' takes a checkpoint's classes to be the config's, in its order, unchecked."
    )
    peer_timeout: float = _setting(
        600,
        "a positive number of seconds",
        _only(lambda value: value > 0),
        "How long a rank waits for a peer within a step, or for its heartbeat, before it ends the job.",
    )

    @classmethod
    def parse(cls, given: Any) -> Settings:
        if not isinstance(given, (Mapping, type(None))):
            raise UserError(f"mmcompat_cfg is {given!r}, but must be a dict, such as dict(threads=8).")
        given = {**_configured, **(given or {})}
        fields = {field.name: field.metadata for field in dataclasses.fields(cls)}
        values = {}
        for key, value in given.items():
            if key not in fields:
                hint = did_you_mean(str(key), fields) or f" The settings are: {', '.join(fields)}."
                raise UserError(f"mmcompat_cfg has no setting {key!r}.{hint}")
            try:
                values[key] = fields[key]["read"](value)
            except (ValueError, TypeError, AttributeError, IndexError, re.error):
                raise UserError(f"mmcompat_cfg.{key} is {value!r}, but must be {fields[key]['expected']}.") from None
        return cls(**values)


_chosen = Settings()
_fixed: contextvars.ContextVar[Settings | None] = contextvars.ContextVar("fixed_settings", default=None)


def current() -> Settings:
    """Those of the run or the build in progress. Otherwise, those of the config that was used last."""
    return _fixed.get() or _chosen


def use(settings: Settings) -> None:
    """Does nothing while they are fixed."""
    global _chosen
    if _fixed.get() is None:
        _chosen = settings


def fixed(settings: Settings | None = None) -> ContextManager[Settings]:
    """A config that is read meanwhile, such as a teacher's, is not the one that runs."""
    return holding(_fixed, settings or current())


def are_fixed() -> bool:
    return _fixed.get() is not None


def configure(**given: Any) -> None:
    """Settings for a script. A config's own `mmcompat_cfg` goes over them."""
    use(Settings.parse(given))
    _configured.update(given)
