"""A new config over a base."""

from __future__ import annotations

import os
from pathlib import Path

from mmcompat.interfaces import ConfigDict, Library
from mmcompat.recipes import editing, rendering
from mmcompat.recipes.reading import read_config


class ConfigDraft:
    """Edit `settings`, then `write` what differs."""

    def __init__(self, library: Library, base: str | Path) -> None:
        """`base` is a file, or a name under the library's `configs`."""
        self._library = library
        self._shipped_name = None if Path(base).is_file() else str(base)
        self._file = Path(base).resolve() if self._shipped_name is None else library.shipped("configs", str(base))
        self._base = editing.plain(read_config(library.engine, self._file)._cfg_dict)
        self.settings: ConfigDict = editing.plain(self._base)

    def add_import(self, module: str) -> None:
        imports = (self.settings.get("custom_imports") or {}).get("imports", [])
        imports = [imports] if isinstance(imports, str) else list(imports)
        self.settings["custom_imports"] = dict(imports=list(dict.fromkeys([module, *imports])))

    def write(self, path: Path, heading: str = "", with_plugin: bool = True, project: Path | None = None) -> Path:
        """`project` is a folder that may be moved, with the config in it."""
        if with_plugin:
            self.add_import("mmcompat")
        here = path.resolve().parent
        if self._shipped_name is None:
            name = os.path.relpath(self._file, here) if project in self._file.parents else str(self._file)
            base = rendering.assignments({"_base_": name})
        else:
            base = self._library.base_statement(self._shipped_name)
        changes = rendering.differences(self._base, self.settings)
        first = {key: changes.pop(key) for key in ("custom_imports",) if key in changes}
        movable = changes if project is None else rendering.from_here(changes, here, project)
        body = rendering.assignments(movable)
        body = body if movable == changes else f"{rendering.HERE}{body}del _here\n"
        path.write_text(f"{heading}{base}{rendering.assignments(first)}\n{body}", "utf-8")
        return path
