"""Telling whether another process has the same shardpress, and the same files."""

import hashlib
import os
import pkgutil
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardpress.display import one_line
from shardpress.version import __version__

_PACKAGE = Path(__file__).parent.parent


def _digest_of_sources() -> str:
    sources = sorted(path for pattern in ("*.py", "*.cu", "*.cuh") for path in _PACKAGE.rglob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


SOURCE_DIGEST = _digest_of_sources()


async def find_mismatch(run_there: Callable[..., Awaitable[Any]]) -> str | None:
    """It ends a sentence about that process. The question needs only Python's own library there."""
    try:
        if (version := await run_there(pkgutil.resolve_name, "shardpress:__version__")) != __version__:
            return f"has shardpress {version}, not {__version__}"
        if await run_there(pkgutil.resolve_name, f"{__name__}:SOURCE_DIGEST") != SOURCE_DIGEST:
            return f"has another build of shardpress {__version__}"
    except (ImportError, AttributeError) as error:
        return f"cannot import shardpress ({one_line(error)})"
    return None


def file_system_view() -> str:
    """Processes with equal views have the same mounts."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/mnt")
    return f"{socket.gethostname()} {os.getpid()}"
