"""Compiled kernels on disk, shared between processes."""

import hashlib
import logging
import os
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

logger = logging.getLogger(__name__)

DIGEST_NBYTES = 32


def cache_key(texts: Iterable[bytes], settings: Iterable[str]) -> str:
    parts = [*texts, *map(os.fsencode, settings)]
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


@dataclass(frozen=True)
class CubinCache:
    """An entry is a SHA-256 and the cubin. Entries appear by rename, so racing writers need no lock."""

    folder: Path
    suffix: str = ".cubin"

    @classmethod
    def default(cls) -> Self:
        if folder := os.environ.get("SHARDPRESS_CACHE_DIR"):
            return cls(Path(folder))
        return cls(Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "shardpress"))

    def get(self, key: str, build: Callable[[], bytes]) -> bytes:
        path = self.folder / f"{key}{self.suffix}"
        with suppress(OSError):
            stored = path.read_bytes()
            if stored[:DIGEST_NBYTES] == _digest(key, stored[DIGEST_NBYTES:]):
                return stored[DIGEST_NBYTES:]
            logger.info("rebuilding the damaged cache entry %s", path)
        cubin = build()
        self._store(path, _digest(key, cubin) + cubin)
        return cubin

    def _store(self, path: Path, entry: bytes) -> None:
        draft = path.with_suffix(f".{secrets.token_hex(8)}.tmp")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_bytes(entry)
            draft.replace(path)
        except OSError as error:
            logger.warning("cannot cache kernels in %s (%s); set SHARDPRESS_CACHE_DIR", self.folder, error.strerror)
            with suppress(OSError):
                draft.unlink()


def _digest(key: str, cubin: bytes) -> bytes:
    return hashlib.sha256(key.encode() + cubin).digest()
