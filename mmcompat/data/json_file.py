"""Loading a JSON file within stated limits."""

from __future__ import annotations

import contextlib
import gc
import json
import os
from typing import Any, Iterator

from mmcompat.data.table import Unreadable
from mmcompat.findings import Entry

# About 50 GB once parsed. Objects365's file, the largest that mmdet ships a config for, is 5 GB.
LARGEST_FILE = 8 * 2**30


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Rows hold no cycles, and looking for them takes half of a large file's load."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def load_json(path: str) -> Any:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        if not os.path.isfile(path):
            cause = "there is no such file"
        elif os.path.getsize(path) > LARGEST_FILE:
            cause = f"it is larger than the limit of {LARGEST_FILE // 2**30} GiB"
        else:
            with open(path, "rb") as file:
                return json.loads(file.read())
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeDecodeError as error:
        cause = f"byte {error.start:,} is not UTF-8, so the file is in another encoding, such as a Windows code page"
    except json.JSONDecodeError as error:
        at_the_end = error.pos >= len(error.doc.rstrip()) - 30 or error.msg.startswith("Unterminated")
        cause = f"not JSON at line {error.lineno}, column {error.colno} ({error.msg})"
        cause += "; it looks cut short" if at_the_end else ""
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError as error:
        cause = str(error)[:200]
    raise Unreadable.because(Entry("annotations-unreadable", path, cause))
