"""Decoding records that are cut into blocks, each of which may be shuffled and is stored as one or more streams.

The host lists the blocks from the records' headers, and a kernel finds their streams, so that each can have a warp.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.codec import Codec
from shardpress.codecs.filters.filter import THREADS
from shardpress.codecs.primitives.copy_chunks import copy_chunks
from shardpress.cuda.device import Kernel, address_of

Table = NDArray[np.int64]

NO_SHUFFLING, OF_BYTES, OF_BITS = range(3)
STREAM_ROWS = 7  # see Streams in streams.cu

_SOURCE = Path(__file__).with_suffix(".cu")
_FIND_LISTED = Kernel(_SOURCE, "find_listed_streams", THREADS, items_per_block=THREADS)
_FIND_CHAINED = Kernel(_SOURCE, "find_chained_streams", threads=32, items_per_block=32)
_UNSHUFFLE = Kernel(_SOURCE, "unshuffle_blocks", THREADS)
_REPORT = Kernel(_SOURCE, "report_frames", threads=32)


class Blocks(NamedTuple):
    """Mirrors Blocks in streams.cu."""

    places: Table
    sizes: Table
    item_sizes: Table
    shufflings: Table
    frame_offsets: Table
    frame_sizes: Table
    entries: Table
    """In Blosc, where in its frame each one's start is written, or 0 if it is plain. In a chain, its kind of link."""
    stream_counts: Table
    first_streams: Table


def decode_blocks(
    codec: Codec, frames: Batch, blocks: Blocks, stream_bounds: Table, out: Output, chain_start: int | None = None
) -> None:
    """Enqueue it all without a wait, since each would queue behind the other lanes' kernels.

    `stream_bounds` has where each frame's streams start and end. With `chain_start`, they follow each other from there.
    """
    device, stored, count = frames._device, frames.data, int(stream_bounds[-1])
    table = device.from_host(np.concatenate([stream_bounds, *blocks]))
    streams = device.empty(STREAM_ROWS * count * np.dtype(np.int64).itemsize).view(np.int64).reshape(STREAM_ROWS, count)
    offsets, places, coded_sizes, plain_sizes, capacities, decoded_sizes, statuses = streams
    of_blocks, of_streams = [address_of(table[len(stream_bounds) :]), len(blocks.places)], [address_of(streams), count]

    if count:
        found = [*of_blocks, address_of(stored), *of_streams]
        if chain_start is None:
            device.launch(_FIND_LISTED, len(blocks.places), found)
        else:
            device.launch(_FIND_CHAINED, len(frames), [*found, address_of(table), len(frames), chain_start])
        copy_chunks(Batch(stored, offsets, plain_sizes, _device=device), out.data, places)
        if chain_start is None or blocks.entries.any():
            slots = Output(out.data, places, decoded_sizes, capacities, statuses, _device=device)
            codec._decode(Batch(stored, offsets, coded_sizes, _device=device), slots)
        if blocks.shufflings.any():
            device.launch(_UNSHUFFLE, len(blocks.places), [*of_blocks, address_of(out.data), address_of(stored)])
            device.copy(out.data[: int((blocks.places + blocks.sizes).max())], stored)  # it went over the spent frames
    of_frames = [address_of(table), address_of(frames.sizes)]
    device.launch(_REPORT, len(frames), [*of_frames, *of_streams, *out._output_arguments()])
