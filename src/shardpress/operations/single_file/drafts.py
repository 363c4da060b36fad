"""Filling a new local file in order.

On tmpfs, write() is slower than a GPU decodes: it allocates and copies each page under the file's one lock. There the
pages are allocated first, if possible while the job waits anyway, and threads copy into a mapping of them. All of that
is only a shortcut. Whatever fails in it is left to write(), which gives the error if there is one.
"""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from shardpress.cuda.device import address_of
from shardpress.engine.progress import Tracker
from shardpress.engine.sizing import host_budget_nbytes, usable_cores
from shardpress.latch import Latch
from shardpress.native.steps import for_each
from shardpress.operations.single_file.streams import write_all
from shardpress.sizes import MIB
from shardpress.storage.files import Buffer
from shardpress.threads import one_behind

FEWEST_THREADS, MOST_THREADS = 4, 8
STRIPE_NBYTES = 2 * MIB  # what one page table maps, so that the threads share no lock
LEAST_MAPPED_NBYTES = 8 * MIB
RESERVED_AT_ONCE_NBYTES = 32 * MIB


class Draft:
    """A `Write` for an empty file. Closing it gives back the pages that were not filled."""

    def __init__(self, descriptor: int, name: str, tracker: Tracker) -> None:
        self._descriptor, self._name, self._tracker = descriptor, name, tracker
        self._reserved, self._has_shortcut = 0, bool(for_each("lies_in_memory", 1, descriptor)[0])

    def __call__(self, buffers: Sequence[Buffer]) -> None:
        if not (len(buffers) == 1 and len(buffers[0]) >= LEAST_MAPPED_NBYTES and self._copied(buffers[0])):
            write_all(self._descriptor, self._name, self._tracker, buffers)

    @contextmanager
    def expecting(self, nbytes: int) -> Iterator[None]:
        """Allocate pages for up to so many more bytes, while the body runs. That must not write.

        Damaged input may promise any size, so this takes no more than the memory budget, or half the free space.
        """

        def reserve(end: int) -> None:
            with suppress(OSError):
                space = os.fstatvfs(self._descriptor)
                end = min(end, start + host_budget_nbytes(), start + space.f_bavail * space.f_frsize // 2)
                while self._has_shortcut and not is_over.is_set() and (at := max(start, self._reserved)) < end:
                    self._reserve(at, min(at + RESERVED_AT_ONCE_NBYTES, end))

        start, is_over = self._size(), Latch()
        with one_behind(reserve) as begin:
            try:
                begin(start + nbytes)
                yield
            finally:
                is_over.set()

    def close(self) -> None:
        if os.fstat(self._descriptor).st_size > (size := self._size()):
            os.ftruncate(self._descriptor, size)

    def _size(self) -> int:
        return os.lseek(self._descriptor, 0, os.SEEK_CUR)

    def _reserve(self, start: int, end: int) -> None:
        if (start := max(start, self._reserved)) < end:
            os.posix_fallocate(self._descriptor, start, end - start)
            self._reserved = end

    def _copied(self, buffer: Buffer) -> bool:
        """Append the bytes through a mapping, or else return False, now and from now on."""
        threads = min(usable_cores(), MOST_THREADS)
        if not self._has_shortcut or threads < FEWEST_THREADS:
            return False
        start, self._has_shortcut = self._size(), False
        origin, end = start - start % STRIPE_NBYTES, start + len(buffer)
        with suppress(OSError, ValueError):
            self._reserve(start, end)
            with (
                open(f"/proc/self/fd/{self._descriptor}", "r+b", 0) as file,  # a mapping needs read access
                mmap.mmap(file.fileno(), end - origin, offset=origin) as mapping,
            ):
                addresses = [address_of(np.frombuffer(memory, np.uint8)) for memory in (mapping, buffer)]
                arguments = *addresses, start - origin, end - origin, STRIPE_NBYTES
                errors = for_each("fill_stripe", -((origin - end) // STRIPE_NBYTES), *arguments, threads=threads)
            if not errors.any():
                os.lseek(self._descriptor, end, os.SEEK_SET)
                self._has_shortcut = True
        return self._has_shortcut
