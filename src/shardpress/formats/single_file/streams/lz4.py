"""The linked blocks of one LZ4 frame. The host computes their checksums while the kernels run."""

import struct
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.containers.lz4_frame import HEADER_NBYTES, STORED_FLAG, WINDOW_NBYTES, Lz4Frame
from shardpress.cuda.device import Device, HostBytes, Kernel, address_of
from shardpress.cuda.headers import PACKAGE_ROOT
from shardpress.engine.lane import Lane
from shardpress.engine.steps import MOST_INPUT_SHARE, Content, Steps, capacity_of
from shardpress.errors import DamageError
from shardpress.formats.single_file.readers.cursor import Cursor
from shardpress.formats.single_file.streams.stream import Stream, chain_from_first, row_of, starts_of_fitting
from shardpress.sizes import KIB

if TYPE_CHECKING:
    import xxhash

SEGMENT_NBYTES = 2 * KIB
MOST_BLOCKS = 1 << 14
WORD = struct.Struct("<I")

SEGMENT = row_of("block_at block_nbytes is_stored boundary")
LINK = row_of("start end next nbytes")
PLACE = row_of("segment start")

_SOURCE = PACKAGE_ROOT / "codecs/lz4/stream.cu"
_GUESS, _LINK = (Kernel(_SOURCE, name, 32, 32) for name in ("lz4_guess", "lz4_link"))
_WRITE = Kernel(_SOURCE, "lz4_write", 128, 4)


class Lz4Stream(Stream):
    """A frame's blocks. The cursor starts at the first, and stops at the end mark or one that is cut or too large."""

    def __init__(self, cursor: Cursor, container: Lz4Frame, block_size: int, hasher: "xxhash.xxh32 | None") -> None:
        super().__init__(cursor)
        self._at, self._container, self._block_size, self._hasher = cursor.at, container, block_size, hasher

    def decode(self, lane: Lane, to: Device) -> Content:
        if self._block_size <= MOST_INPUT_SHARE * capacity_of(lane):
            longest, watch = self._container.max_record_size(self._block_size), self._hasher and self._hasher.update
            yield from self._in_steps(self._loop, lane, to, WINDOW_NBYTES, longest, watch)

    def _loop(self, steps: Steps) -> Content:
        launch, has_ended = steps.lane.device.launch, False
        while not has_ended:
            origin, data = self._at + steps.stored_size, steps.read()
            bounds, words, ends_frame = self._list_blocks(data)
            if not words:
                return
            segments, firsts = _segments_of(np.array(bounds), np.array(words))
            table = steps.table("links", len(segments) * LINK.itemsize)
            survey = [steps.upload(data[:0], data[: bounds[-1]])[0], address_of(steps.send("segments", segments))]
            survey += [len(segments), SEGMENT_NBYTES, self._block_size, address_of(table)]
            for kernel in (_GUESS, _LINK):
                launch(kernel, len(segments), survey)
            links, count = steps.fetch("links", table, LINK), self._count_intact(data, bounds)
            yield from steps.wait()

            # The step takes whole blocks. One that has failed comes first in the next.
            chain = chain_from_first(links["next"])
            chain = chain if links["next"][chain[-1]] == len(links) else chain[:-1]
            starts = starts_of_fitting(links["nbytes"][chain], steps.capacity)
            reached = links["next"][chain[len(starts) - 2]] if len(starts) > 1 else 0
            first_links = np.searchsorted(chain, firsts[: count + 1][firsts[: count + 1] <= reached])
            count = int(np.append(np.diff(starts[first_links]) > self._block_size, True).argmax())
            if not count:
                raise _damaged(origin)
            places = np.empty(first_links[count], PLACE)
            places["segment"], places["start"] = chain[: len(places)], starts[: len(places)]
            cells, placed = steps.cells(int(starts[len(places)])), address_of(steps.send("places", places))
            launch(_WRITE, len(places), [*survey, placed, len(places), min(steps.size, WINDOW_NBYTES), *cells])
            steps.resolve(cells)
            has_ended = ends_frame and count == len(words)
            yield from steps.advance(bounds[count], is_last=has_ended)

            failed_at = steps.failed_at
            yield from steps.commit()
            if failed_at is not None:
                raise _damaged(origin + bounds[np.searchsorted(starts[first_links], failed_at, "right") - 1])

    def _list_blocks(self, data: HostBytes) -> tuple[list[int], list[int], bool]:
        """Return the bounds of the whole records, their first words, and whether the end mark follows."""
        bounds, words = [0], list[int]()
        while len(words) < MOST_BLOCKS and bounds[-1] + HEADER_NBYTES <= data.size:
            [word] = WORD.unpack_from(data.data, bounds[-1])
            end = bounds[-1] + self._container.max_record_size(word % STORED_FLAG)
            if not word or word % STORED_FLAG > self._block_size or end > data.size:
                return bounds, words, not word
            bounds.append(end)
            words.append(word)
        return bounds, words, False

    def _count_intact(self, data: HostBytes, bounds: list[int]) -> int:
        """How many blocks come before one that fails its own checksum."""
        records = (data[start:end] for start, end in pairwise(bounds)) if self._container.has_checksums else ()
        failed = (number for number, record in enumerate(records) if not self._container.intact_payload(record))
        return next(failed, len(bounds) - 1)


def _segments_of(bounds: NDArray[np.int64], words: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return the segments of all blocks, and the first of each, with one past the last."""
    counts = np.maximum(-(-(words % STORED_FLAG) // SEGMENT_NBYTES), 1)
    firsts, owners = np.concatenate([[0], np.cumsum(counts)]), np.repeat(np.arange(len(words)), counts)
    segments = np.empty(len(owners), SEGMENT)
    segments["is_stored"], segments["block_nbytes"] = np.divmod(words[owners], STORED_FLAG)
    segments["block_at"] = bounds[owners] + HEADER_NBYTES
    segments["boundary"] = (np.arange(len(owners)) - firsts[owners]) * SEGMENT_NBYTES
    return segments, firsts


def _damaged(at: int) -> DamageError:
    return DamageError(f"its block at byte {at} does not decode, or fails its checksum")
