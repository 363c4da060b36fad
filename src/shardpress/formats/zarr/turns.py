"""The locks by which the writers of a store in a folder take turns. Other stores have leases."""

import fcntl
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

from shardpress.storage.folder import Folder
from shardpress.storage.local import LOCK, LocalFileSystem, await_lock
from shardpress.storage.paths import opened_folder


def is_local(objects: Folder) -> bool:
    return isinstance(objects.filesystem, LocalFileSystem)


@contextmanager
def sole_turn(objects: Folder, members: Iterable[str] = ()) -> Iterator[None]:
    """Keep every other writer out of an array or a group, and of those of its members."""
    with _lock(objects, LOCK), _turn(objects, members, fcntl.LOCK_EX):
        yield


def shared_turn(objects: Folder, members: Iterable[str] = ()) -> AbstractContextManager[None]:
    """Keep out appends and overwrites, but not the writers of other regions."""
    return _turn(objects, members, fcntl.LOCK_SH)


def metadata_turn(group: Folder) -> AbstractContextManager[object]:
    """Hold a group's consolidated metadata, which the writers of all its members renew."""
    return _lock(group, f"{LOCK}-metadata")


def shard_turn(array: Folder, key: str) -> AbstractContextManager[bool]:
    """Hold one shard. The block gets False if the storage has no locks."""
    return _lock(array, f"{LOCK}-{key.replace('/', '.')}")


def _lock(objects: Folder, name: str) -> AbstractContextManager[bool]:
    return LocalFileSystem(objects.path).locked(name) if is_local(objects) else nullcontext(False)


@contextmanager
def _turn(objects: Folder, members: Iterable[str], kind: int) -> Iterator[None]:
    """Lock the folders themselves, since a lock file that is shared has no last holder to remove it.

    All writers take them in one order, so none waits for another in a circle.
    """
    with ExitStack() as held:
        for name in sorted({"", *members}) if is_local(objects) else ():
            with suppress(OSError):  # the member is new, or the file system cannot lock a folder
                folder = held.enter_context(opened_folder(objects.path_of(name)))
                await_lock(folder, kind)
                held.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # a forked child would keep it
        yield
