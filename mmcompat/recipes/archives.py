"""Unpacking a dataset's zip."""

from __future__ import annotations

import contextlib
import shutil
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from mmcompat.errors import UserError

LARGEST = 50 * 2**30  # bytes, unpacked
MOST_FILES = 1_000_000
_IS_UTF_8 = 0x800


def unpack(archive: Path, target: Path) -> None:
    """Into a new folder. A link becomes a plain file, and zipfile reads no more than an entry's stated size."""
    try:
        with zipfile.ZipFile(archive) as opened:
            entries = opened.infolist()
            size, free = sum(entry.file_size for entry in entries), shutil.disk_usage(target.parent).free
            if size > min(LARGEST, free) or len(entries) > MOST_FILES:
                raise UserError(
                    f"{archive} unpacks to {size / 2**30:,.1f} GiB in {len(entries):,} files. The limits are "
                    f"{LARGEST // 2**30} GiB and {MOST_FILES:,} files, and {free / 2**30:,.1f} GiB are free. "
                    "Unpack it yourself, and give the folder."
                )
            for entry in entries:
                entry.filename = _safe_name(entry, archive)
            target.mkdir()
            opened.extractall(target, [entry for entry in entries if "__MACOSX" not in entry.filename.split("/")])
    except (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it has a password" if "encrypted" in str(error) else error
        raise UserError(f"Cannot unpack {archive}: {cause}.") from error


def _safe_name(entry: zipfile.ZipInfo, archive: Path) -> str:
    name = entry.filename.replace("\\", "/")  # as PowerShell writes it
    if PureWindowsPath(name).anchor or ".." in name.split("/"):
        raise UserError(f"{archive} has an entry outside its own folder: {name!r}. Nothing was unpacked.")
    with contextlib.suppress(UnicodeError):  # macOS writes UTF-8 without saying so
        return name if entry.flag_bits & _IS_UTF_8 else name.encode("cp437").decode()
    return name
