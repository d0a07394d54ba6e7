"""Finding, on one node, the newest whole checkpoint that a run wrote. Other weights may lie beside it."""

from __future__ import annotations

import dataclasses
import glob
import os
import re
import zipfile
from pathlib import Path
from typing import Any, Iterable, Mapping, Sequence

from mmcompat.checkpoints import loading
from mmcompat.checkpoints.run_state import SavedRunState, meta_of, saved_state_of
from mmcompat.errors import UserError

_USUAL_NAMES = ("epoch_{}.pth", "iter_{}.pth", "epoch_{}_iter_{}.pth")
_POINTERS = ("latest.pth", "last_checkpoint")
_FIELD = r"\{[^{}]*\}"


@dataclasses.dataclass
class SaveLocations:
    """Where a config has its checkpoints saved."""

    work_dir: str
    out_dir: str | None = None
    filename_tmpl: str | None = None
    load_from: str | None = None  # which the run starts from, and so did not write

    @classmethod
    def of(cls, work_dir: str, saving: Mapping[str, Any], load_from: str | None) -> SaveLocations:
        """`saving` is the checkpoint hook's options."""
        return cls(work_dir, saving.get("out_dir"), saving.get("filename_tmpl"), load_from)

    @property
    def folders(self) -> list[Path]:
        apart = [Path(self.out_dir, os.path.basename(self.work_dir.rstrip(os.sep)))] if self.out_dir else []
        return list(dict.fromkeys([Path(self.work_dir), *apart]))

    def periodic_files(self) -> list[Path]:
        """Highest number first."""
        found = {}
        for template in filter(None, (*_USUAL_NAMES, self.filename_tmpl)):
            parts = re.split(_FIELD, template)
            for folder in self.folders:
                for path in folder.glob("*".join(map(glob.escape, parts))):
                    if re.fullmatch(r" *\d+".join(map(re.escape, parts)), str(path.relative_to(folder))):
                        found[path] = _number(path)
        given = os.path.realpath(os.path.expanduser(self.load_from or ""))
        return sorted((p for p in found if p.is_file() and os.path.realpath(p) != given), key=found.__getitem__)[::-1]


@dataclasses.dataclass
class Candidate:
    path: str
    progress: tuple[int, int]  # epochs done, iterations done
    saved: SavedRunState


def newest(candidates: Sequence[Candidate]) -> Candidate | None:
    """The furthest of the run that saved last. A folder may also hold a longer, older run."""
    if not candidates:
        return None
    lineage = max(candidates, key=lambda candidate: candidate.saved.saved_at).saved.lineage
    return max((c for c in candidates if c.saved.lineage == lineage), key=lambda c: (c.progress, c.saved.saved_at))


def search(locations: SaveLocations, job: str = "", not_before: float = 0) -> tuple[Candidate | None, list[str]]:
    """The checkpoint to resume from, and the damaged files that were passed over."""
    pointers = [f / name for f in locations.folders for name in _POINTERS if os.path.lexists(f / name)]
    pointed = [path for pointer in pointers for path in _targets(pointer, locations.folders)]
    files, damaged = locations.periodic_files(), []

    def opened(paths: Iterable[Path]) -> Iterable[Candidate]:
        for path in dict.fromkeys(path for path in paths if path.stat().st_mtime >= not_before):
            try:
                candidate = _open(path, path in pointed)
            except loading.Damaged:
                damaged.append(str(path))
                continue
            if candidate and job in ("", candidate.saved.job):
                yield candidate

    # A kill between a save and its pointer leaves a file that is newer than the pointer.
    likely = pointed + [path for path in files for p in pointers if path.stat().st_mtime > p.lstat().st_mtime]
    found = newest(list(opened(likely)))
    for pointer in pointers if found is None and not job else ():
        if "://" in _written(pointer):  # in an object store, which only upstream's loader reads
            return Candidate(_written(pointer), (0, 0), SavedRunState()), damaged
    if found is None:
        # Files numbered past the pointer are from an older run.
        last = [_number(Path(_written(pointer))) for pointer in pointers]
        rest = sorted((p for p in files if p not in likely), key=lambda p: any(n and _number(p) > n for n in last))
        found = next(iter(opened(rest)), None)
    return found, damaged


def pointed_at(work_dir: str) -> str | None:
    """The local file that was saved last, without opening it."""
    pointers = [Path(work_dir, name) for name in _POINTERS if Path(work_dir, name).exists()]
    files = [path for path in map(_written, pointers) if os.path.isfile(path)]
    return max(files, key=os.path.getmtime, default=None)


def _number(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", path.stem)]


def _written(pointer: Path) -> str:
    """A `latest.pth` that is no link is a copy of the checkpoint."""
    return os.path.realpath(pointer) if pointer.suffix else pointer.read_text(errors="replace").strip()


def _targets(pointer: Path, folders: Sequence[Path]) -> list[Path]:
    """By name in our own folders, since the work_dir may have moved. As written, since out_dir may have changed."""
    written = Path(_written(pointer))
    here = [folder / written.name for folder in folders if (folder / written.name).is_file()]
    is_newer = written.is_file() and all(written.stat().st_mtime > path.stat().st_mtime for path in here)
    return here + [written] * is_newer


def _open(path: Path, is_pointed_at: bool) -> Candidate | None:
    try:
        if zipfile.is_zipfile(path):  # torch itself does not read the checksums
            with zipfile.ZipFile(path) as archive:
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile
    except Exception as error:
        raise loading.Damaged(str(path)) from error
    checkpoint = loading.load(path, "cpu")
    meta, saved = meta_of(checkpoint), saved_state_of(meta_of(checkpoint))
    # Published weights keep their meta, and lose the optimiser.
    if "iter" not in meta or "epoch" not in meta or not (is_pointed_at or saved or "optimizer" in checkpoint):
        return None
    return Candidate(str(path), (meta["epoch"], meta["iter"]), saved or SavedRunState())


def to_use(locations: SaveLocations, wants_best: bool) -> str:
    """Of the run that saved last: the checkpoint that scored best, if one was kept, or else its newest."""
    found, damaged = search(locations)
    if found is None or damaged:
        raise UserError(
            f"{damaged[0]} is damaged. Name another checkpoint."
            if damaged
            else f"{locations.work_dir} holds no checkpoint that a run saved there. Name the file."
        )
    kept = [path for folder in locations.folders for path in folder.glob("best_*.pth") if wants_best]
    for path in sorted(kept, key=os.path.getmtime, reverse=True):
        if (saved_state_of(meta_of(loading.load(path, "cpu"))) or SavedRunState()).lineage == found.saved.lineage:
            return str(path)
    return found.path
