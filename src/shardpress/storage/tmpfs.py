"""Writing one file on tmpfs with many threads.

Calls of `write` on one file take turns, and there they spend their time on getting pages. Threads that fill a mapping
get theirs side by side. On a disk that would gain nothing, and a failure to read a page back would be a signal.
"""

import ctypes
import mmap
import os
from collections.abc import Sequence

import numpy as np

from shardpress.cuda.device import address_of
from shardpress.native.steps import for_each
from shardpress.sizes import KIB, MIB
from shardpress.storage.files import Buffer

TMPFS_MAGIC = 0x01021994
STATFS_WORDS = 32  # more than a `struct statfs` has
LEAST_NBYTES = 4 * MIB  # for which starting threads pays
ROW_NBYTES = 256 * KIB


def is_on_tmpfs(descriptor: int) -> bool:
    """Python's `fstatvfs` leaves out the type."""
    found = (ctypes.c_long * STATFS_WORDS)()
    return not ctypes.CDLL(None).fstatfs(descriptor, found) and found[0] == TMPFS_MAGIC


def append_in_threads(descriptor: int, buffers: Sequence[Buffer], threads: int) -> bool:
    """Write at a file's position, which is its end.

    If that does not pay or does not work, return False. The caller must then write the same bytes, and so gets any
    error.
    """
    if (nbytes := sum(map(len, buffers))) < LEAST_NBYTES:
        return False
    arrays = [np.frombuffer(buffer, np.uint8) for buffer in buffers]
    rows = [array[at : at + ROW_NBYTES] for array in arrays for at in range(0, array.size, ROW_NBYTES)]
    sources, sizes = np.array([(address_of(row), row.size) for row in rows], np.int64).T
    start = os.lseek(descriptor, 0, os.SEEK_CUR)
    skipped = start % mmap.PAGESIZE
    try:
        with open(f"/proc/self/fd/{descriptor}", "r+b", 0) as file:  # a mapping needs the right to read
            file.truncate(start + nbytes)
            with mmap.mmap(file.fileno(), skipped + nbytes, offset=start - skipped) as pages:
                targets = address_of(np.frombuffer(pages, np.uint8)) + skipped + np.cumsum(sizes) - sizes
                if for_each("fill_mapping", len(rows), targets, sources, sizes, threads=threads).any():
                    return False
    except OSError:
        return False
    os.lseek(descriptor, nbytes, os.SEEK_CUR)
    return True
