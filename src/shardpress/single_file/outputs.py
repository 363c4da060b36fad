"""Writing a file, a URL or a pipe in order. A file gets its name only once it is whole."""

import io
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from shardpress.coordinator.effort import Effort
from shardpress.coordinator.pipe import enlarge_pipe
from shardpress.coordinator.target import STAGING_PREFIX, already_exists, set_mode_and_time
from shardpress.dataset.storage.local import UNSUPPORTED_ERRNOS, sync_folder
from shardpress.errors import StorageError, UsageError, storage_errors
from shardpress.paths import up_to_existing
from shardpress.remote.filesystem import Remote
from shardpress.single_file.inputs import Input
from shardpress.single_file.places import STANDARD_STREAM, Place, is_folder, name_of

MOST_BUFFERS = 1024  # in one system call
OWN_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
OWNER_ONLY, ANYONE = 0o600, 0o666

Buffer = bytes | memoryview
Write = Callable[[Sequence[Buffer]], None]


def open_output(
    place: Place, source: Input, effort: Effort, *, overwrite: bool, is_compressed: bool
) -> AbstractContextManager[Write]:
    if place == STANDARD_STREAM:
        return _standard_output(source, is_compressed)
    if is_folder(place):
        raise StorageError(f"{name_of(place)!r} is a folder, which is never replaced by a file")
    if not isinstance(place, str):
        return _upload(place, effort, overwrite)
    with storage_errors("write", place), suppress(FileNotFoundError):
        status = os.stat(place)
        _refuse_the_source(status, source)
        if stat.S_ISCHR(status.st_mode) or stat.S_ISFIFO(status.st_mode) or place.startswith(OWN_DESCRIPTORS):
            return _existing_stream(place)
        if not stat.S_ISREG(status.st_mode):
            raise StorageError(f"{place!r} is a disk or a socket; write to - and redirect that")
    if os.path.lexists(place) and not overwrite:
        raise already_exists(place)
    return _new_file(place, source, effort, overwrite, is_durable=is_compressed)


def _refuse_the_source(status: os.stat_result, source: Input) -> None:
    if source.status and os.path.samestat(status, source.status):
        raise UsageError(f"{source.name!r} is both the input and the output")


@contextmanager
def _standard_output(source: Input, is_compressed: bool) -> Iterator[Write]:
    if not hasattr(sys.stdout, "buffer") or (is_compressed and sys.stdout.isatty()):
        raise UsageError("standard output is a terminal or takes only text; redirect it, or write ./- for that name")
    sys.stdout.flush()
    try:
        descriptor = sys.stdout.fileno()
    except io.UnsupportedOperation:
        yield sys.stdout.buffer.writelines
        return
    _refuse_the_source(os.fstat(descriptor), source)
    enlarge_pipe(descriptor)
    yield partial(_write_all, descriptor, "standard output")


@contextmanager
def _existing_stream(path: str) -> Iterator[Write]:
    with storage_errors("write", path), open(path, "ab", buffering=0) as file:
        yield partial(_write_all, file.fileno(), path)


@contextmanager
def _upload(remote: Remote, effort: Effort, overwrite: bool) -> Iterator[Write]:
    if not overwrite and remote.stat(remote.root):
        raise already_exists(remote.shown)
    with remote.upload(remote.root) as write:

        def write_all(buffers: Sequence[Buffer]) -> None:
            with remote.explained("write", remote.root):
                write(b"".join(buffers))

        yield write_all
        effort.tracker.pass_last_stop()


@contextmanager
def _new_file(path: str, source: Input, effort: Effort, overwrite: bool, is_durable: bool) -> Iterator[Write]:
    """It takes a local source's permissions and time, as with gzip."""
    folder = os.path.dirname(path)
    draft, folders = os.path.join(folder, STAGING_PREFIX + effort.job_id), up_to_existing(folder)
    like = source.status if source.name.startswith("/") else None
    with storage_errors("write", path):
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, OWNER_ONLY if like else ANYONE)
        try:
            with open(descriptor, "wb", buffering=0):
                yield partial(_write_all, descriptor, path)
                if like:
                    set_mode_and_time(draft, stat.S_IMODE(like.st_mode), like.st_mtime_ns)
                if is_durable:
                    os.fsync(descriptor)
            effort.tracker.pass_last_stop()
            (os.replace if overwrite else _link_if_free)(draft, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
        for changed in folders if is_durable else []:
            sync_folder(changed)


def _link_if_free(draft: str, path: str) -> None:
    try:
        os.link(draft, path)
    except OSError as error:
        if os.path.lexists(path):
            raise already_exists(path) from None
        if error.errno not in UNSUPPORTED_ERRNOS:
            raise
        os.rename(draft, path)


def _write_all(descriptor: int, name: str, buffers: Sequence[Buffer]) -> None:
    with storage_errors("write", name):
        for first in range(0, len(buffers), MOST_BUFFERS):
            some = buffers[first : first + MOST_BUFFERS]
            written = os.writev(descriptor, some)
            for buffer in some if written < sum(map(len, some)) else ():
                rest, written = memoryview(buffer)[written:], max(written - len(buffer), 0)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
