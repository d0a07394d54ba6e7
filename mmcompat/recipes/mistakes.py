"""Recognising the upstream exceptions that mean a mistake in the config."""

from __future__ import annotations

import contextlib
import re
from typing import Iterator

from mmcompat.errors import UserError, explaining_lack_of_memory

_UNKNOWN_TYPE = re.compile(r"([\w.]+) is not in the (?:\w+::)?([\w ]+) registry")
_WRONG_ARGUMENTS = re.compile(r"__init__\(\) (got an unexpected keyword|missing \d+ required)")


@contextlib.contextmanager
def config_mistakes() -> Iterator[None]:
    """Anything that is not recognised keeps its traceback, since it may be a fault in the user's code or ours."""
    try:
        with explaining_lack_of_memory():
            yield
    except KeyError as error:
        found = _UNKNOWN_TYPE.search(str(error))
        if not found:
            raise
        raise UserError(
            f"The config names the type {found.group(1)!r}, which is not in the {found.group(2)} registry. "
            "Check its spelling, or add the module that defines it to custom_imports."
        ) from error
    except TypeError as error:
        if not _WRONG_ARGUMENTS.search(str(error)):
            raise
        raise UserError(f"The config's keys do not fit the type that they are given to: {error}") from error
    except FileNotFoundError as error:
        raise UserError(f"{str(error).rstrip('.')}. Relative paths start at the working directory.") from error
