"""A new config over a base."""

from __future__ import annotations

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

    def write(self, path: Path, heading: str = "", with_plugin: bool = True) -> Path:
        if with_plugin:
            self.add_import("mmcompat")
        if self._shipped_name is None:
            base = rendering.assignments({"_base_": str(self._file)})
        else:
            base = self._library.base_statement(self._shipped_name)
        changes = rendering.differences(self._base, self.settings)
        first = {key: changes.pop(key) for key in ("custom_imports",) if key in changes}
        path.write_text(f"{heading}{base}{rendering.assignments(first)}\n{rendering.assignments(changes)}", "utf-8")
        return path
