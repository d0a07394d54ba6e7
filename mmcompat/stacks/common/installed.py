"""The installed mmdet's own tools and configs, and reading a config."""

from __future__ import annotations

import traceback
from pathlib import Path
from typing import Any

from mmcompat.errors import UserError
from mmcompat.recipes import editing, rendering
from mmcompat.stacks import adapter
from mmcompat.stacks.common.config import adopt, refuse_version_1
from mmcompat.versions import package_folder


def shipped(*parts: str) -> Path:
    """A path under mmdet's `tools` or `configs`, in a wheel or a source checkout."""
    package = package_folder("mmdet")
    if package is None:
        raise UserError("mmdet is not installed. Install mmcompat with its extra `mmdet2` or `mmdet3`.")
    for root in (package / ".mim", package.parent):
        if root.joinpath(*parts).exists():
            return root.joinpath(*parts)
    raise UserError(f"The mmdet in {package} has no {'/'.join(parts)}.")


def read_config(path: str | Path, import_custom_modules: bool = False, allow_version_1: bool = False) -> Any:
    if not Path(path).is_file():
        raise UserError(f"There is no config file {path}.")
    config_class = adapter("api").config_class()
    try:
        config = config_class.fromfile(str(path), import_custom_modules=import_custom_modules)
    except UserError:
        raise
    except Exception as error:  # a config is the user's own program, so it can raise anything
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" at line {lines[0]}" if lines else ""
        cause = error.__cause__ if isinstance(error, ImportError) and error.__cause__ else error
        raise UserError(f"Cannot read the config {path}{where}: {type(cause).__name__}: {cause}") from error
    if not allow_version_1:
        refuse_version_1(config)
    adopt(config)
    return config


class ConfigDraft:
    """A new config over a base. Edit `settings`, then `write` what differs."""

    def __init__(self, base: str | Path) -> None:
        """`base` is a file, or a name under mmdet's `configs`."""
        self._shipped_name = None if Path(base).is_file() else str(base)
        self._file = Path(base).resolve() if self._shipped_name is None else shipped("configs", str(base))
        self._base = editing.plain(read_config(self._file)._cfg_dict)
        self.settings = editing.plain(self._base)

    def add_import(self, module: str) -> None:
        imports = (self.settings.get("custom_imports") or {}).get("imports", [])
        imports = [imports] if isinstance(imports, str) else list(imports)
        self.settings["custom_imports"] = dict(imports=list(dict.fromkeys([module, *imports])))

    def write(self, path: Path, heading: str = "", with_plugin: bool = True) -> Path:
        if with_plugin:
            self.add_import("mmcompat")
        if self._shipped_name is None:
            base = rendering.assignments({"_base_": str(self._file)})
        else:
            base = adapter("recipe").base_statement(self._shipped_name)
        changes = rendering.differences(self._base, self.settings)
        first = {key: changes.pop(key) for key in ("custom_imports",) if key in changes}
        path.write_text(f"{heading}{base}{rendering.assignments(first)}\n{rendering.assignments(changes)}", "utf-8")
        return path
