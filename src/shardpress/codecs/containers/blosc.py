"""Decoding the frames of Blosc 1 with kernels.

A frame is a header, the start of each block, and the blocks. A block is shuffled, and then stored as one stream or as
one for each byte of an item. A stream is its size and then the codec's output, or its bytes if they did not shrink.
The host lists the blocks from the headers, and a kernel finds their streams, so that each of those can have a warp.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.batch import Batch, Output, Status, starts_of
from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.zarr_chunks import ZarrChunks
from shardpress.codecs.filters.filter import THREADS
from shardpress.codecs.primitives.copy_chunks import copy_chunks
from shardpress.cuda.device import Array, Device, HostBytes, Kernel, address_of
from shardpress.errors import DamageError

Table = NDArray[np.int64]

HEADER_NBYTES, INTEGER_NBYTES = 16, 4
VERSION = 2
SHUFFLED, STORED, BITSHUFFLED, RESERVED, UNSPLIT = 1, 2, 4, 8, 16  # the flags, below the codec's number
CODEC_SHIFT = 5
CODEC_NUMBERS = {"lz4": 1, "zstd": 4}
MAX_SPLITS, MIN_SPLIT_NBYTES = 16, 128
MIN_BLOCK_NBYTES = 32  # under any that Blosc writes; it bounds the tables
NO_SHUFFLING, OF_BYTES, OF_BITS = range(3)
STREAM_ROWS, RESULT_ROWS = 7, 4  # see Streams in blosc.cu

_SOURCE = Path(__file__).with_suffix(".cu")
_FIND_STREAMS = Kernel(_SOURCE, "blosc_find_streams", THREADS, items_per_block=THREADS)
_UNSHUFFLE = Kernel(_SOURCE, "blosc_unshuffle", THREADS)


class Headers(NamedTuple):
    flags: Table
    item_sizes: Table
    block_sizes: Table
    frame_sizes: Table


class Blocks(NamedTuple):
    """Mirrors Blocks in blosc.cu."""

    places: Table
    sizes: Table
    item_sizes: Table
    shufflings: Table
    frame_offsets: Table
    frame_sizes: Table
    entries: Table
    """Where in its frame each one's start is written, or 0 if the frame holds its bytes as they are."""
    stream_counts: Table
    first_streams: Table


class InvalidFrameError(DamageError):
    def __init__(self, place: int) -> None:
        super().__init__("it is no valid Blosc frame of its size and codec")
        self.place = place
        """Where in the output its bytes were to go."""


@dataclass(frozen=True)
class BloscFrames(ZarrChunks):
    """Frames that all hold as many bytes. They are only read, and the first invalid one raises."""

    is_recordable = False
    reuses_records = True

    def decode(self, codec: Codec, records: Batch, payloads: Batch, out: Output) -> None:
        frames, device = self._stripped(records, payloads), records._device
        rows, (offsets, sizes, places, capacities) = _fetch_headers(frames, out)
        headers = read_headers(rows, sizes, places, nbytes := int(capacities[0]))
        if device.runs_kernels:
            decode_blocks(device, codec, frames.data, list_blocks(codec, headers, offsets, places, nbytes), out.data)
        else:
            _decode_with_library(frames, places, nbytes, out.data)
        out.sizes.fill(nbytes)
        out.statuses.fill(Status.OK.value)


def require(are_valid: NDArray[np.bool_], places: Table) -> None:
    if not are_valid.all():
        raise InvalidFrameError(int(places[are_valid.argmin()]))


def _fetch_headers(frames: Batch, out: Output) -> tuple[HostBytes, Table]:
    """Bring the start of each frame and the tables to the host, in one copy, since each queues behind others' uploads.

    `read_headers` refuses the frames that are shorter than a header.
    """
    starts = frames.offsets[:, None] + np.arange(HEADER_NBYTES, like=frames.offsets)
    rows = frames.data.take(np.minimum(starts, frames.data.size - 1)).view(np.int64)
    together = np.concatenate([rows, np.stack([frames.offsets, frames.sizes, out.offsets, out.capacities], 1)], 1)
    frames._device.wait()
    rows, tables = np.split(frames._device.to_host(together), [rows.shape[1]], 1)
    return rows.copy().view(np.uint8), tables.T


def _decode_with_library(frames: Batch, places: Table, nbytes: int, out: HostBytes) -> None:
    """Blosc's own library believes a frame's header, which must therefore have been checked."""
    import numcodecs

    for frame, place in zip(frames, places.tolist(), strict=True):
        try:
            numcodecs.Blosc().decode(frame, out[place : place + nbytes])
        except RuntimeError:
            raise InvalidFrameError(place) from None


def read_headers(rows: HostBytes, stored_sizes: Table, places: Table, nbytes: int) -> Headers:
    """Parse and check the headers of frames that should each hold `nbytes`, for those places in the output."""
    versions, _, flags, item_sizes = rows[:, :INTEGER_NBYTES].T.astype(np.int64)
    _, sizes, block_sizes, frame_sizes = rows.view("<u4").T.astype(np.int64)
    is_known = (versions == VERSION) & (flags & RESERVED == 0) & (item_sizes > 0)
    require(is_known & (sizes == nbytes) & (frame_sizes >= HEADER_NBYTES) & (frame_sizes <= stored_sizes), places)
    is_stored = flags & STORED != 0
    has_blocks = (block_sizes >= min(MIN_BLOCK_NBYTES, nbytes)) & (block_sizes <= nbytes)
    require(np.where(is_stored, frame_sizes == HEADER_NBYTES + nbytes, has_blocks), places)
    return Headers(flags, item_sizes, np.where(is_stored, nbytes, block_sizes), frame_sizes)


def list_blocks(codec: Codec, headers: Headers, offsets: Table, places: Table, nbytes: int) -> Blocks:
    is_stored, counts = headers.flags & STORED != 0, -(-nbytes // headers.block_sizes)
    has_starts = HEADER_NBYTES + counts * INTEGER_NBYTES <= headers.frame_sizes
    require(is_stored | (has_starts & (headers.flags >> CODEC_SHIFT == CODEC_NUMBERS[codec.name])), places)

    # From here on there is a column for each block.
    flags, item_sizes, full_sizes, frame_sizes, offsets, places, firsts = np.repeat(
        [*headers, offsets, places, starts_of(counts)], counts, axis=1
    )
    numbers = np.arange(len(flags)) - firsts
    places, sizes = places + numbers * full_sizes, np.minimum(full_sizes, nbytes - numbers * full_sizes)
    is_stored = flags & STORED != 0
    shufflings = np.select(
        [is_stored, (flags & SHUFFLED != 0) & (item_sizes > 1), flags & BITSHUFFLED != 0],
        [NO_SHUFFLING, OF_BYTES, OF_BITS],
        NO_SHUFFLING,
    )
    can_split = (item_sizes <= MAX_SPLITS) & (sizes // item_sizes >= MIN_SPLIT_NBYTES) & (sizes == full_sizes)
    splits = np.where(can_split & (flags & (UNSPLIT | STORED) == 0), item_sizes, 1)
    require(sizes % splits == 0, places)
    entries = np.where(is_stored, 0, HEADER_NBYTES + numbers * INTEGER_NBYTES)
    return Blocks(places, sizes, item_sizes, shufflings, offsets, frame_sizes, entries, splits, starts_of(splits))


def decode_blocks(device: Device, codec: Codec, stored: Array, blocks: Blocks, out: Array) -> None:
    """Decode the blocks into `out`. It waits only at its end, since a small copy queues behind others' uploads."""
    block_table, count = device.from_host(np.array(blocks)), int(blocks.stream_counts.sum())
    streams = device.empty(STREAM_ROWS * count * np.dtype(np.int64).itemsize).view(np.int64).reshape(STREAM_ROWS, count)
    offsets, places, coded_sizes, plain_sizes, capacities, decoded_sizes, statuses = streams
    tables = [address_of(block_table), len(blocks.places)]

    device.launch(_FIND_STREAMS, len(blocks.places), [*tables, address_of(stored), address_of(streams), count])
    copy_chunks(Batch(stored, offsets, plain_sizes, _device=device), out, places)
    slots = Output(out, places, decoded_sizes, capacities, statuses, _device=device)
    codec._decode(Batch(stored, offsets, coded_sizes, _device=device), slots)
    device.launch(_UNSHUFFLE, len(blocks.places), [*tables, address_of(out), address_of(stored)])
    device.copy(out[: int((blocks.places + blocks.sizes).max())], stored)  # the frames were spent, so it went there

    device.wait()
    plain_sizes, capacities, decoded_sizes, statuses = device.to_host(streams[-RESULT_ROWS:])
    is_decoded = (statuses == Status.OK) & (decoded_sizes == capacities) & (capacities > 0)
    require((plain_sizes > 0) | is_decoded, np.repeat(blocks.places, blocks.stream_counts))
