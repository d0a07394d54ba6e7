"""`mmcompat_cfg`, typed and checked."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable, Mapping

from mmcompat.errors import UserError
from mmcompat.text import did_you_mean


def _setting(default: Any, expected: str, accepts: Callable[[Any], bool], meaning: str) -> Any:
    return dataclasses.field(default=default, metadata=dict(expected=expected, accepts=accepts, meaning=meaning))


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


@dataclasses.dataclass(frozen=True)
class Settings:
    threads: int | None = _setting(
        None,
        "a positive integer or None",
        lambda value: value is None or _is_count(value),
        "Compute threads of each CPU rank. None: `OMP_NUM_THREADS` if you set it, else the rank's share of the cores.",
    )

    @classmethod
    def parse(cls, given: Any) -> Settings:
        if given is None:
            return cls()
        if not isinstance(given, Mapping):
            raise UserError(f"mmcompat_cfg is {given!r}, but must be a dict, such as dict(threads=8).")
        fields = {field.name: field.metadata for field in dataclasses.fields(cls)}
        for key, value in given.items():
            if key not in fields:
                hint = did_you_mean(str(key), fields) or f" The settings are: {', '.join(fields)}."
                raise UserError(f"mmcompat_cfg has no setting {key!r}.{hint}")
            if not fields[key]["accepts"](value):
                raise UserError(f"mmcompat_cfg.{key} is {value!r}, but must be {fields[key]['expected']}.")
        return cls(**given)


_current = Settings()


def current() -> Settings:
    """The settings of the config that was read or run last."""
    return _current


def use(settings: Settings) -> None:
    global _current
    _current = settings


def adopt(config: Any) -> None:
    use(Settings.parse(config.get("mmcompat_cfg")))
