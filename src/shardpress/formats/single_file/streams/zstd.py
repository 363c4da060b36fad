"""One long Zstandard frame. Its XXH64 is one serial chain, so the host computes that while the kernels run."""

from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardpress.codecs.zstd.frames import (
    BLOCK_HEADER_NBYTES,
    MAGIC_NBYTES,
    MAX_BLOCK_NBYTES,
    RESERVED_FLAG,
    Header,
    checksum_of,
)
from shardpress.cuda.device import Device, HostBytes, Kernel, address_of
from shardpress.cuda.headers import PACKAGE_ROOT
from shardpress.engine.lane import Lane
from shardpress.engine.steps import Content, Steps
from shardpress.errors import DamageError
from shardpress.formats.single_file.readers.cursor import Cursor
from shardpress.formats.single_file.streams.stream import Stream, row_of, starts_of_fitting
from shardpress.native.steps import for_each

MOST_BLOCKS = 1 << 14
FIRST_HISTORY = (1, 4, 8)

# A block may repeat the tree and the tables of any earlier one. Their descriptions go before each step's input.
DESCRIPTIONS = ("tree_at", "literal_lengths_at", "offsets_at", "match_lengths_at")
DESCRIPTION_NBYTES = 256
CARRIED_NBYTES = (1 + len(DESCRIPTIONS)) * DESCRIPTION_NBYTES  # the place 0 stands for none

BLOCK = row_of(f"at end literals_at literals_end {' '.join(DESCRIPTIONS)}")
MEASURE = row_of("nbytes has_literals latest second third")

_SOURCE = PACKAGE_ROOT / "codecs/zstd/stream.cu"
_MEASURE, _WRITE = Kernel(_SOURCE, "zstd_measure", 128, 2), Kernel(_SOURCE, "zstd_write", 128, 4)


class ZstdStream(Stream):
    """One frame. The cursor starts at its header."""

    def __init__(self, cursor: Cursor, header: Header) -> None:
        super().__init__(cursor)
        self._at, self._header = cursor.at, header
        self._carried, self._blocks = np.zeros(CARRIED_NBYTES, np.uint8), np.zeros(1 + MOST_BLOCKS, BLOCK)
        self._blocks["end"][0] = CARRIED_NBYTES

    def least_size(self) -> int:
        return self._header.content_size or super().least_size()

    def decode(self, lane: Lane, to: Device) -> Content:
        header, hasher = self._header, xxhash.xxh64()
        # As for libzstd, a match may reach a block further than the frame says.
        window_nbytes = min(header.window_nbytes, header.content_size or header.window_nbytes) + MAX_BLOCK_NBYTES
        watch = hasher.update if header.checksum_nbytes else None
        yield from self._in_steps(self._loop, lane, to, window_nbytes, BLOCK_HEADER_NBYTES + MAX_BLOCK_NBYTES, watch)
        if self.was_taken and header.content_size not in (None, self.size):
            raise DamageError(f"its frame at byte {self._at} holds {self.size} bytes, not {header.content_size}")
        if self.was_taken and watch and self._cursor.take(header.checksum_nbytes) != checksum_of(hasher):
            raise DamageError(f"its frame at byte {self._at} fails its checksum")

    def _loop(self, steps: Steps) -> Content:
        if self._cursor.take(self._header.nbytes)[MAGIC_NBYTES] & RESERVED_FLAG:
            raise DamageError(f"the header of its frame at byte {self._at} is damaged")
        launch, history, is_last = steps.lane.device.launch, list(FIRST_HISTORY), False
        while not is_last:
            origin = self._at + self._header.nbytes + steps.stored_size - CARRIED_NBYTES
            data, blocks = self._list_blocks(steps)
            table = steps.table("measures", len(blocks) * MEASURE.itemsize)
            source = [*steps.upload(self._carried, data), address_of(steps.send("blocks", blocks))]
            targets = [address_of(steps.content), address_of(table)]
            launch(_MEASURE, len(blocks), [*source, len(blocks), *targets])
            measures = steps.fetch("measures", table, MEASURE)
            yield from steps.wait()

            # A block that has failed does not fit, so it comes first in the next step.
            sizes = np.where(measures["has_literals"], measures["nbytes"], np.uint32(steps.capacity + 1))
            declared = self._header.content_size
            starts = starts_of_fitting(
                sizes, steps.capacity if declared is None else min(declared - steps.size, steps.capacity)
            )
            if not (count := len(starts) - 1):
                raise _damaged(origin, blocks[0])
            cells, left = steps.cells(int(starts[-1])), steps.table("history", 4 * len(history))
            placed = [address_of(steps.send("starts", starts.astype(np.uint32))), min(steps.size, 3 << 30)]
            launch(_WRITE, count + 1, [*source, count, *targets, *placed, *history, address_of(left), *cells])
            steps.resolve(cells)
            arriving, last = steps.fetch("history", left, np.uint32), blocks[count - 1]
            is_last = bool(data[last["at"] - CARRIED_NBYTES] & 1)
            self._carry(data, last)
            yield from steps.advance(int(last["end"]) - CARRIED_NBYTES, is_last=is_last)

            history, failed_at = arriving.tolist(), steps.failed_at
            yield from steps.commit()
            if failed_at is not None:
                raise _damaged(origin, blocks[np.searchsorted(starts, failed_at, "right") - 1])

    def _list_blocks(self, steps: Steps) -> tuple[HostBytes, NDArray[Any]]:
        """Return the input of the next step, and its blocks."""
        data, limits = steps.read(), (MOST_BLOCKS, steps.capacity)
        table = address_of(self._blocks)
        if not (
            count := for_each("list_zstd_blocks", 1, address_of(data), data.size, CARRIED_NBYTES, table, *limits)[0]
        ):
            raise self._cursor.cut_short()
        return data[: self._blocks["end"][count] - CARRIED_NBYTES], self._blocks[1 : 1 + count]

    def _carry(self, data: HostBytes, last: np.void) -> None:
        for number, name in enumerate(DESCRIPTIONS, 1):
            if last[name] >= CARRIED_NBYTES:
                description = data[last[name] - CARRIED_NBYTES :][:DESCRIPTION_NBYTES]
                self._carried[number * DESCRIPTION_NBYTES :][: description.size] = description
                self._blocks[name][0] = number * DESCRIPTION_NBYTES


def _damaged(origin: int, block: np.void) -> DamageError:
    return DamageError(f"its block at byte {origin + int(block['at'])} does not decode")
