"""Replacing a shard of which other writers may be changing other items.

A writer reads the shard, makes the new one, and stores that only if the old one is still there. Otherwise it begins
again from what the other writer has stored.
"""

import secrets
import threading
from dataclasses import dataclass
from typing import NamedTuple

from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.ownership import DRAFT
from shardpress.formats.zarr.turns import is_local, shard_turn
from shardpress.storage.filesystem import FileSystem, WriteIfVersion
from shardpress.storage.folder import Folder

_THIS_PROCESS = threading.Lock()


class Seen(NamedTuple):
    data: bytes | None
    version: str | None = None


class Guard:
    """A way to replace an object only if nobody has changed it since it was read.

    This base class checks nothing, and suits a writer that is alone.
    """

    def read(self, objects: Folder, key: str) -> Seen:
        return Seen(objects.read(key))

    def replace(self, objects: Folder, key: str, data: bytes, seen: Seen) -> bool:
        """Write the object, unless it has changed since it was seen. Return whether it was written."""
        objects.write(key, data)
        return True


class _Locking(Guard):
    """A guard that compares the bytes under a lock. A file's size, time and inode could all come again."""

    def replace(self, objects: Folder, key: str, data: bytes, seen: Seen) -> bool:
        with shard_turn(objects, key) if is_local(objects) else _THIS_PROCESS:
            return objects.read(key) == seen.data and super().replace(objects, key, data, seen)


@dataclass(frozen=True)
class _Conditional(Guard):
    write: WriteIfVersion

    def read(self, objects: Folder, key: str) -> Seen:
        """The version is asked for first, so it is never newer than the bytes."""
        stat = objects.filesystem.stat(objects.path_of(key))
        return Seen(objects.read(key), stat.version) if stat else Seen(None)

    def replace(self, objects: Folder, key: str, data: bytes, seen: Seen) -> bool:
        return self.write(objects.path_of(key), data, seen.version)


def guard_for(location: Location, name: str) -> Guard | None:
    """Return the guard that the storage allows, if any. It is tried out in the folder of the array `name`."""
    objects, scratch = location.objects.under(name), DRAFT + secrets.token_hex(6)
    if location.is_private:
        return _Locking()
    if is_local(objects):
        with shard_turn(objects, "trial") as is_held:
            return _Locking() if is_held else None
    if type(objects.filesystem).conditional_write is FileSystem.conditional_write:
        return None
    objects.write(scratch, b"\n")
    try:
        write = objects.filesystem.conditional_write(objects.path_of(scratch), b"\n")
    finally:
        objects.delete(scratch)
    return _Conditional(write) if write else None
