"""Telling whether another process has the same build of shardpress."""

import hashlib
import pkgutil
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from shardpress.display import one_line
from shardpress.version import __version__

_PACKAGE = Path(__file__).parent.parent


def _digest_of_sources() -> str:
    sources = sorted(path for pattern in ("*.py", "*.cu", "*.cuh", "*.[ch]") for path in _PACKAGE.rglob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


SOURCE_DIGEST = _digest_of_sources()


async def find_mismatch(run_there: Callable[..., Awaitable[Any]]) -> str | None:
    """Return how another process differs, such as "has shardpress 0.8.1, not 0.9.0", or None if it does not.

    `run_there` calls a function in that process, which needs only Python's own library to answer.
    """
    try:
        if (version := await run_there(pkgutil.resolve_name, "shardpress:__version__")) != __version__:
            return f"has shardpress {version}, not {__version__}"
        if await run_there(pkgutil.resolve_name, f"{__name__}:SOURCE_DIGEST") != SOURCE_DIGEST:
            return f"has another build of shardpress {__version__}"
    except (ImportError, AttributeError) as error:
        return f"cannot import shardpress ({one_line(error)})"
    return None
