"""An HDF5 file on any of our file systems, as h5py sees it."""

import importlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import h5py

from shardpress.display import one_line
from shardpress.errors import DamageError, ReplacedError, ShardpressError, StorageError, UnsupportedError, UsageError
from shardpress.storage.filesystem import FileSystem, Stat
from shardpress.storage.local import LocalFileSystem
from shardpress.storage.paths import PathLike
from shardpress.storage.remote import filesystem_at
from shardpress.storage.remote.options import StorageOptions
from shardpress.storage.seekable import CachedFile

SIGNATURE, LEAST_USER_BLOCK_BITS = b"\x89HDF\r\n\x1a\n", 9
CLASSIC_NETCDF = b"CDF"
# h5py's errors for a valid file that is in use, or has a type that NumPy lacks, differ from others only in their words.
IN_USE = re.compile("already open|locking flag")
NO_SUCH_TYPE = re.compile("No NumPy equivalent|Insufficient precision|data type .* not understood")

with suppress(ImportError):  # it gives h5py the filters that are no part of HDF5
    importlib.import_module("hdf5plugin")


@dataclass(frozen=True)
class Hdf5File:
    """A file as it was when it was first opened. This object holds nothing open, so it can be pickled."""

    filesystem: FileSystem
    size: int
    version: tuple[object, ...]
    """It is empty if this process had the file open for writing. Then only h5py knows what it holds."""

    @classmethod
    def at(cls, location: PathLike, storage_options: Mapping[str, Any] | None) -> Self:
        filesystem = filesystem_at(location, StorageOptions(storage_options, location))
        if (stat := filesystem.stat(filesystem.root)) is None or stat.is_folder or stat.is_special:
            raise StorageError(f"{filesystem.shown!r} {'is not a file' if stat else 'does not exist'}")
        if not stat.is_seekable:
            raise UsageError(f"{filesystem.shown!r} cannot be read in ranges, as HDF5 needs; copy it to a file first")
        file = cls(filesystem, stat.size, _version_of(stat))
        if not file._has_signature():
            is_classic = filesystem.read(filesystem.root, 0, len(CLASSIC_NETCDF)) == CLASSIC_NETCDF
            kind = "a classic netCDF file, which has no chunks; open it with xarray" if is_classic else "no HDF5 file"
            raise UsageError(f"{filesystem.shown!r} is {kind}")
        if file._is_local:
            with file.opened() as opened:
                return file if opened.mode == "r" else cls(filesystem, stat.size, ())
        return file

    @property
    def shown(self) -> str:
        return self.filesystem.shown

    @contextmanager
    def opened(self, what: str = "") -> Iterator[Any]:
        """Give h5py's `File`, and explain its errors. One that is not the storage's fault is taken for damage."""
        filesystem = self.filesystem
        source = filesystem.root if self._is_local else CachedFile(filesystem, self.size)
        try:
            with h5py.File(source, "r") as file:
                yield file
        except (ShardpressError, MemoryError):
            raise
        except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:
            self.check_is_unchanged()
            cause = filesystem.scrub(one_line(error))
            is_storages = getattr(error, "errno", None) or IN_USE.search(cause)
            kind = StorageError if is_storages else UnsupportedError if NO_SUCH_TYPE.search(cause) else DamageError
            raise kind(f"h5py cannot read {what}{self.shown!r}: {cause}") from None

    def check_is_unchanged(self) -> None:
        if (stat := self.filesystem.stat(self.filesystem.root)) is None:
            raise ReplacedError(f"{self.shown!r} has been deleted, or is not where this process can see it")
        if self.version and _version_of(stat) != self.version:
            raise ReplacedError(f"{self.shown!r} has changed since it was opened; open it again")

    @property
    def _is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def _has_signature(self) -> bool:
        """Look for HDF5's signature, which follows a user block if there is one. That has a power of two as size."""
        starts = [0, *(1 << power for power in range(LEAST_USER_BLOCK_BITS, (self.size - 1).bit_length()))]
        return any(self.filesystem.read(self.filesystem.root, at, len(SIGNATURE)) == SIGNATURE for at in starts)


def _version_of(stat: Stat) -> tuple[object, ...]:
    return stat.size, stat.mtime_ns, stat.version
