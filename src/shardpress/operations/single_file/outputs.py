"""Writing a file, a URL or a pipe in order. A file gets its name only once it is whole."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from typing import Any

from shardpress.engine.context import JobContext
from shardpress.errors import UNSUPPORTED_ERRNOS, DamageError, StorageError, storage_errors
from shardpress.operations.restore.modes import set_mode_and_time
from shardpress.operations.restore.staging import STAGING_PREFIX
from shardpress.operations.restore.target import SALVAGE_SUFFIX, already_exists
from shardpress.operations.single_file.drafts import Draft
from shardpress.operations.single_file.streams import Write, open_stream, refuse_the_source
from shardpress.sources.places import Place, is_stream
from shardpress.storage.access import OWNER_ONLY, access_of
from shardpress.storage.files import Buffer, Input
from shardpress.storage.filesystem import FileSystem
from shardpress.storage.local import LocalFileSystem
from shardpress.storage.paths import sync_folder, up_to_existing


def open_output(
    place: Place, source: Input, context: JobContext, *, overwrite: bool, is_compressed: bool, salvage: bool = False
) -> AbstractContextManager[Write]:
    """Open the output. With `salvage`, a local file that ends in a `DamageError` is kept, under a name that says so."""
    if isinstance(place, str) or is_stream(place):
        return open_stream(None if isinstance(place, str) else place.root, source, context.tracker, is_compressed)
    if not isinstance(place, LocalFileSystem):
        return _upload(place.restricted(source.access), context, overwrite)
    path = place.root
    with storage_errors("write", path), suppress(FileNotFoundError):
        refuse_the_source(status := os.stat(path), source)
        if not stat.S_ISREG(status.st_mode):
            raise _not_a_file(path)
    paths = [path, path + SALVAGE_SUFFIX] if salvage else [path]
    if not overwrite and (taken := next(filter(os.path.lexists, paths), None)):
        raise already_exists(taken)
    return _new_file(place, paths, source, context, overwrite)


def is_local_file(place: Place) -> bool:
    """Tell whether output to it makes a file on a mounted file system."""
    return isinstance(place, LocalFileSystem) and not is_stream(place)


def privacy_check(place: Place, source: Input) -> Callable[[], dict[str, Any]]:
    """Note what the output must keep private, before it replaces anything. The result gives the report's fields."""
    if isinstance(place, str) or is_stream(place):
        return dict
    return partial(place.restricted(source.access & place.access_of_all([place.root])).privacy_of, place.root)


def _not_a_file(name: str) -> StorageError:
    return StorageError(f"{name!r} is a folder, a disk or a socket, which is never replaced by a file")


@contextmanager
def _upload(remote: FileSystem, context: JobContext, overwrite: bool) -> Iterator[Write]:
    if not remote.has_folders:
        remote.make_folders(remote.root)  # which says that the web is read-only
    if (found := remote.stat(remote.root)) and (found.is_folder or not overwrite):
        raise _not_a_file(remote.shown) if found.is_folder else already_exists(remote.shown)
    with remote.upload(remote.root) as write:

        def write_joined(buffers: Sequence[Buffer]) -> None:
            with remote.explained("write", remote.root):
                write(b"".join(buffers))

        yield write_joined
        remote.flush(write)  # while the job can still be cancelled
        context.tracker.pass_last_stop()


@contextmanager
def _new_file(
    local: LocalFileSystem, paths: list[str], source: Input, context: JobContext, overwrite: bool
) -> Iterator[Write]:
    """Write a file with a local source's owner, mode and time, as gzip does. A second path is for a damaged one."""
    path, folder = paths[0], os.path.dirname(paths[0])
    draft, folders = os.path.join(folder, STAGING_PREFIX + context.job_id), up_to_existing(folder)
    like, damage = None if source.is_pipe else source.status, None
    access = source.access & access_of(paths)

    def publish() -> None:
        if not damage:  # which has stopped the job already
            context.tracker.pass_last_stop()
        (os.replace if overwrite else _rename_if_free)(draft, path)
        for changed in folders:
            sync_folder(changed)

    with storage_errors("write", path):
        os.makedirs(folder, exist_ok=True)
    with local.restricted(OWNER_ONLY if like else access).drafting(draft, path, publish) as file:
        try:
            with closing(Draft(descriptor := file.fileno(), path, context.tracker)) as write:
                yield write
        except DamageError as error:
            if len(paths) == 1 or not os.fstat(descriptor).st_size:
                raise
            path, damage = paths[1], error
        if like:
            mode = access.limit(_hand_over(descriptor, like), access.group_of(descriptor))
            set_mode_and_time(draft, mode, like.st_mtime_ns)
    if damage:
        raise damage


def _hand_over(descriptor: int, like: os.stat_result) -> int:
    """Give a file that owner and group where that is allowed. Return a mode that grants no other group more."""
    for owner, group in ((-1, like.st_gid), (like.st_uid, -1)):
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    mode = stat.S_IMODE(like.st_mode)
    return mode if os.fstat(descriptor).st_gid == like.st_gid else mode & (~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3)


def _rename_if_free(draft: str, path: str) -> None:
    try:
        os.link(draft, path)
    except OSError as error:
        if os.path.lexists(path):
            raise already_exists(path) from None
        if error.errno not in UNSUPPORTED_ERRNOS:
            raise
        os.rename(draft, path)
    else:
        os.unlink(draft)
