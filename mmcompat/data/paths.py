"""Finding the file that an annotation names."""

from __future__ import annotations

import os
import re
import unicodedata
from pathlib import Path
from typing import Iterable, Sequence

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_FROM_ANOTHER_MACHINE = re.compile(r"[A-Za-z]:/|/|\.\./")


def loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Folder:
    """Looks names up in directory listings, which is far cheaper on a network disk than asking for each file."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._listings: dict[str, set[str]] = {}
        self._loose_listings: dict[str, dict[str, str | None]] = {}

    def find(self, name: str) -> str | None:
        """The name as this disk spells it. A path from the labelling machine is matched by its longest ending."""
        folder, _, file = name.rpartition("/")
        if file in self._listing(folder + "/" if name.startswith("/") else folder):
            return name
        name = name.replace("\\", "/")
        parts = [part for part in name.split("/") if part not in ("", ".")]
        starts = range(len(parts)) if _FROM_ANOTHER_MACHINE.match(name) else [0]
        return next(filter(None, (self._walk(parts[start:]) for start in starts)), None)

    def find_with_suffix(self, stem: str, suffixes: tuple[str, ...]) -> str | None:
        return next(filter(None, (self.find(stem + suffix) for suffix in suffixes)), None)

    def _walk(self, parts: list[str]) -> str | None:
        found = ""
        for part in parts:
            if part != ".." and part not in self._listing(found):
                part = self._loose_listing(found).get(loosely(part)) or ""
                if not part:
                    return None
            found = os.path.join(found, part)
        return found

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = set(os.listdir(os.path.join(self.root, folder) or "."))
            except (OSError, ValueError):
                self._listings[folder] = set()
        return self._listings[folder]

    def _loose_listing(self, folder: str) -> dict[str, str | None]:
        if folder not in self._loose_listings:
            by_key = self._loose_listings[folder] = {}
            for name in self._listing(folder):
                by_key[loosely(name)] = None if loosely(name) in by_key else name
        return self._loose_listings[folder]


def folders_holding(names: Sequence[str], candidates: Iterable[Path]) -> list[Path]:
    """Those that hold the most of some 30 of these files, if any."""
    sample = names[:: max(1, len(names) // 30)]
    counts = {folder: sum(map(bool, map(Folder(str(folder)).find, sample))) for folder in candidates}
    return [folder for folder, count in counts.items() if count == max(counts.values()) > 0]


def map_name(maps: Folder, image_name: str, suffix: str) -> str:
    """The image's name with the map's suffix in place of its own, or after it."""
    usual = os.path.splitext(image_name)[0] + suffix
    return maps.find(usual) or maps.find(image_name + suffix) or usual
