"""Finding the newest whole checkpoint on one node."""

from __future__ import annotations

import dataclasses
import re
import zipfile
from pathlib import Path
from typing import Iterable, Sequence

from mmcompat.checkpoints import loading
from mmcompat.checkpoints.mark import Mark, mark_of, meta_of


@dataclasses.dataclass
class Candidate:
    path: str
    progress: tuple[int, int]  # epochs done, iterations done
    mark: Mark


def newest(candidates: Sequence[Candidate]) -> Candidate | None:
    """The furthest of the run that saved last. A folder may also hold a longer, older run."""
    if not candidates:
        return None
    lineage = max(candidates, key=lambda candidate: candidate.mark.saved_at).mark.lineage
    return max((c for c in candidates if c.mark.lineage == lineage), key=lambda c: (c.progress, c.mark.saved_at))


def search(folders: Iterable[Path], job: str = "", not_before: float = 0) -> tuple[Candidate | None, list[str]]:
    """The checkpoint to resume from, and the damaged files that were passed over."""
    folders = list(dict.fromkeys(folders))
    files = [path for folder in folders for path in folder.glob("*.pth") if _is_periodic(path)]
    files = sorted((path for path in files if path.stat().st_mtime >= not_before), key=_number, reverse=True)
    pointers = [
        path for folder in folders for path in (folder / "latest.pth", folder / "last_checkpoint") if path.exists()
    ]
    # A kill between a save and its pointer leaves a file that is newer than the pointer.
    likely = [
        path for path in files for p in pointers if path.name == _target(p) or path.stat().st_mtime > p.lstat().st_mtime
    ]
    likely += [path for path in pointers if path.suffix and not path.is_symlink()]  # a copy, not a link
    damaged: list[str] = []

    def opened(paths: Iterable[Path]) -> Iterable[Candidate]:
        for path in paths:
            try:
                candidate = _open(path)
            except loading.Damaged:
                damaged.append(str(path))
                continue
            if candidate and job in ("", candidate.mark.job):
                yield candidate

    found = newest(list(opened(dict.fromkeys(likely))))
    if found is None:
        rest = [path for path in files if path not in likely]
        pointed = [_number(Path(_target(pointer))) for pointer in pointers]
        # Files numbered past the pointer are from an older run.
        rest.sort(key=lambda path: any(number and _number(path) > number for number in pointed))
        found = next(iter(opened(rest)), None)
    return found, damaged


def _is_periodic(path: Path) -> bool:
    return path.is_file() and path.name != "latest.pth" and not path.name.startswith(("best_", "."))


def _number(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", path.stem)]


def _target(pointer: Path) -> str:
    """By name alone: the folder may have moved."""
    return pointer.resolve().name if pointer.suffix else Path(pointer.read_text(errors="replace").strip()).name


def _open(path: Path) -> Candidate | None:
    try:
        if zipfile.is_zipfile(path):  # torch itself does not read the checksums
            with zipfile.ZipFile(path) as archive:
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile
    except Exception as error:
        raise loading.Damaged(str(path)) from error
    meta = meta_of(loading.load(path, "cpu"))
    if "iter" not in meta or "epoch" not in meta:  # bare weights
        return None
    return Candidate(str(path), (meta["epoch"], meta["iter"]), mark_of(meta) or Mark())
