"""Compiled code on disk, shared between processes."""

import hashlib
import logging
import os
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger(__name__)

DIGEST_NBYTES = 32


def cache_key(texts: Iterable[bytes], settings: Iterable[str]) -> str:
    parts = [*texts, *map(os.fsencode, settings)]
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def cache_folder() -> Path:
    if folder := os.environ.get("SHARDPRESS_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "shardpress")


def cached(name: str, build: Callable[[], bytes]) -> bytes:
    """Return the entry of that name, which is a key and a suffix, or else build it and keep it.

    An entry is a SHA-256 and the code. Entries appear by rename, so racing writers need no lock.
    """
    path = cache_folder() / name
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:DIGEST_NBYTES] == _digest(path.stem, stored[DIGEST_NBYTES:]):
            return stored[DIGEST_NBYTES:]
        logger.info("rebuilding the damaged cache entry %s", path)
    code, draft = build(), path.with_suffix(f".{secrets.token_hex(8)}.tmp")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(_digest(path.stem, code) + code)
        draft.replace(path)
    except OSError as error:
        logger.warning("cannot cache kernels in %s (%s); set SHARDPRESS_CACHE_DIR", path.parent, error.strerror)
        with suppress(OSError):
            draft.unlink()
    return code


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
