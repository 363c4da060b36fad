"""Operations on many local files at once, in C. Sixteen Python threads would be slower than one, for the GIL.

Each returns an error number for each file, or 0. Paths are absolute, or are counted from the folder `base`.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.cuda.device import HostBytes, address_of
from shardpress.errors import storage_errors
from shardpress.native.steps import Numbers, for_each
from shardpress.native.texts import Texts
from shardpress.retry import raise_if_stopped
from shardpress.storage.paths import opened_folder as opened_with
from shardpress.threads import Threads

THREADS = 16  # also on fewer cores, since a cold disk or a file server keeps each waiting
THREADS_MEANWHILE = 12  # which leaves the caller a core, where it would otherwise queue behind them
FILES_PER_THREAD = 32
SYNCS_AT_ONCE = 4
FILES_PER_CALL = 1 << 15  # a job can be cancelled between two calls
FILES_WORTH_A_THREAD = 1 << 11
CHANGED = -1  # in the place of an error number
FILE_TYPE_BITS = 0o170000
NO_BASE = -100  # AT_FDCWD

STATUS = np.dtype(
    [(name, np.int64) for name in ("mode", "size", "seconds", "nanoseconds", "ctime_ns", "device", "inode", "links")]
    + [(name, np.int64) for name in ("user", "group", "is_plain", "is_sparse")]
)


class Parts(NamedTuple):
    """A part of each file: its offset, and the address and length of the memory for its bytes."""

    offsets: Numbers
    addresses: Numbers
    lengths: Numbers


def opened_folder(path: str) -> AbstractContextManager[int]:
    """Open a folder as a `base`, which needs no right to read it."""
    return opened_with(path, os.O_PATH)


def run(
    step: str, paths: Texts, *arguments: int | NDArray[Any], base: int = NO_BASE, threads: int | None = None
) -> Numbers:
    """Run a step on files for each path. With one thread they go in order, and by default more files get more."""
    if len(paths) <= FILES_PER_CALL:
        threads = threads or min(len(paths) // FILES_PER_THREAD + 1, THREADS)
        return for_each(step, len(paths), base, paths.addresses(), *arguments, threads=threads)
    errors: list[Numbers] = []
    for rows in (slice(first, first + FILES_PER_CALL) for first in range(0, len(paths), FILES_PER_CALL)):
        if errors:
            raise_if_stopped()
        own = (value if isinstance(value, int) else value[rows] for value in arguments)
        errors.append(run(step, paths[rows], *own, base=base, threads=threads))
    return np.concatenate(errors)


def raise_first(errors: Numbers, action: str, path_at: Callable[[int], str], harmless: Iterable[int] = ()) -> None:
    for code in harmless:
        errors = errors * (errors != code)
    for row in errors.nonzero()[0][:1].tolist():
        with storage_errors(action, path_at(row)):
            raise error_of(errors[row])


def error_of(code: np.int64) -> OSError:
    """Python chooses a subclass, such as `TimeoutError`, only for a plain int."""
    return OSError(int(code), os.strerror(int(code)))


def stat(
    paths: Texts, *, base: int = NO_BASE, to_read: bool = False, threads: int | None = None
) -> tuple[NDArray[np.void], Numbers]:
    """Describe files without following links. `to_read` takes no `base`, and finds the plain and sparse ones."""
    found = np.zeros(len(paths), STATUS)
    return found, run("stat_file", paths, found, os.geteuid() if to_read else -1, base=base, threads=threads)


def begin_stat(paths: Texts) -> Callable[[], tuple[NDArray[np.void], Numbers]]:
    """Return a call that gives `stat` of files that are to be read. A long batch runs meanwhile."""
    call = partial(stat, paths, to_read=True)
    if len(paths) <= FILES_WORTH_A_THREAD:
        return call
    return Threads(1, "shardpress-stat").begin(partial(call, threads=THREADS_MEANWHILE)).result


def upload(paths: Texts, drafts: Texts, data: HostBytes, sizes: Sequence[int], root: str, mode: int) -> Numbers:
    """Write and sync files at `drafts`, and rename them. Their bytes lie end to end. Folders below `root` are made."""
    lengths = np.array(sizes, np.int64)
    columns = paths.addresses(), address_of(data) + np.cumsum(lengths) - lengths, lengths
    root_length = len(os.fsencode(root.rstrip("/")))
    return run("upload_file", drafts, *columns, root_length, mode, threads=min(len(paths), SYNCS_AT_ONCE))


def are_of_type(found: NDArray[np.void], file_type: int) -> NDArray[np.bool_]:
    return np.asarray(found["mode"] & FILE_TYPE_BITS == file_type)


def list_folders(paths: Texts) -> tuple[Texts, Numbers, Numbers]:
    """Return the names in all the folders, for each name the row of its folder, and for each folder any error."""
    listings, sizes = np.zeros((2, len(paths)), np.int64)
    try:
        errors = run("list_folder", paths, listings, sizes, threads=min(len(paths), THREADS))
        ends, data = np.cumsum(sizes), np.empty(sizes.sum(), np.uint8)
        for_each("copy_chunk", len(paths), address_of(data) + ends - sizes, listings, sizes)
    finally:
        for_each("free_listing", len(paths), listings)
    names = Texts.split(data)
    return names, np.searchsorted(ends, names.starts, side="right"), errors
