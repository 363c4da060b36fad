"""Parts of many files, which are asked for together and read as if they lay end to end."""

import errno
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from shardpress.cuda.device import FillAt, HostBytes, address_of
from shardpress.errors import TransientStorageError
from shardpress.native.steps import Numbers, for_each
from shardpress.native.texts import Texts
from shardpress.storage import batches
from shardpress.storage.files import Buffer

ABSENT = -1
NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR)


class Span(NamedTuple):
    name: str
    start: int | None
    """It is counted from the end if it is negative. None asks for the whole file, cut to `nbytes`."""
    nbytes: int


class Gathered(NamedTuple):
    sizes: Numbers
    """What there is of each span, or `ABSENT` if its file is."""
    fill_at: FillAt

    @classmethod
    def holding(cls, contents: Iterable[Buffer | None]) -> Self:
        held = [None if content is None else np.frombuffer(content, np.uint8) for content in contents]
        sizes = np.array([ABSENT if data is None else data.size for data in held], np.int64)

        def fill_at(position: int, buffer: HostBytes) -> None:
            rows, (offsets, targets, lengths) = _parts_in(sizes, position, buffer)
            sources = np.array([address_of(held[row]) for row in rows.tolist()], np.int64)
            for_each("copy_chunk", len(rows), targets, sources + offsets, lengths)

        return cls(sizes, fill_at)

    @classmethod
    def of_local_files(cls, folder: str, spans: Sequence[Span]) -> Self:
        """Find the spans in the files of a folder.

        Only the sizes are looked up here. If a file changes before it is read, the caller must begin again.
        """
        paths, found = Texts.of_paths([f"{folder}/{span.name}" for span in spans]), np.zeros(len(spans), batches.STATUS)
        errors = batches.run("stat_target", paths, found, -1)
        batches.raise_first(errors, "read", paths.name, NO_SUCH_FILE)
        wanted, most = np.array([(span.start or 0, span.nbytes) for span in spans], np.int64).reshape(-1, 2).T
        starts = np.clip(wanted + found["size"] * (wanted < 0), 0, found["size"])
        sizes = np.where(errors, ABSENT, np.minimum(found["size"] - starts, most))

        def fill_at(position: int, buffer: HostBytes) -> None:
            rows, (offsets, targets, lengths) = _parts_in(sizes, position, buffer)
            as_found = (found[field][rows] for field in ("size", "seconds", "nanoseconds", "ctime_ns"))
            errors = batches.run("read_part", own := paths[rows], starts[rows] + offsets, targets, lengths, *as_found)
            batches.raise_first(errors, "read", own.name, (batches.CHANGED, *NO_SUCH_FILE))
            for row in errors.nonzero()[0].tolist():
                raise TransientStorageError(f"{own.name(row)!r} changed while it was being read")

        return cls(sizes, fill_at)

    def contents(self) -> list[bytes | None]:
        bounds = [0, *np.maximum(self.sizes, 0).cumsum().tolist()]
        self.fill_at(0, data := np.empty(bounds[-1], np.uint8))
        found = zip(self.sizes.tolist(), pairwise(bounds), strict=True)
        return [None if size == ABSENT else data[start:end].tobytes() for size, (start, end) in found]


def _parts_in(sizes: Numbers, position: int, buffer: HostBytes) -> tuple[Numbers, batches.Parts]:
    """Return the spans that reach into the buffer, and which part of each goes where."""
    ends = np.maximum(sizes, 0).cumsum() - position
    starts = ends - np.maximum(sizes, 0)
    firsts, lasts = np.maximum(starts, 0), np.minimum(ends, buffer.size)
    [rows] = (lasts > firsts).nonzero()
    return rows, batches.Parts((firsts - starts)[rows], firsts[rows] + address_of(buffer), (lasts - firsts)[rows])
