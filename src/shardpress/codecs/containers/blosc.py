"""Decoding the frames of Blosc 1 with kernels.

A frame is a header, the start of each block, and the blocks. A block is shuffled, and then stored as one stream or as
one for each byte of an item. A stream is its size and then the codec's output, or its bytes if they did not shrink.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.container import Listing
from shardpress.codecs.containers.streams import NO_SHUFFLING, OF_BITS, OF_BYTES, Blocks, Table, decode_blocks
from shardpress.codecs.containers.zarr_chunks import ListedChunks
from shardpress.cuda.device import Array

Mask = NDArray[np.bool_]

HEADER_NBYTES, INTEGER_NBYTES = 16, 4
VERSION = 2
SHUFFLED, STORED, BITSHUFFLED, RESERVED, UNSPLIT = 1, 2, 4, 8, 16  # the flags, below the codec's number
CODEC_SHIFT = 5
CODEC_NUMBERS = {"lz4": 1, "zlib": 3, "zstd": 4}
MAX_SPLITS, MIN_SPLIT_NBYTES = 16, 128
MIN_BLOCK_NBYTES = 32  # under any that Blosc writes; it bounds the tables


class Headers(NamedTuple):
    flags: Table
    item_sizes: Table
    block_sizes: Table
    frame_sizes: Table


@dataclass(frozen=True)
class BloscFrames(ListedChunks):
    """Frames that all hold as many bytes. They are only read."""

    header_nbytes = HEADER_NBYTES

    def decode(self, codec: Codec, records: Batch, payloads: Batch, out: Output, scratch: Array = None) -> None:
        assert self.listing
        frames = self._stripped(records, payloads)
        headers, are_valid = _read_headers(self.listing, self._checksum_nbytes)
        if frames._device.runs_kernels:
            decode_blocks(codec, frames, *_list_blocks(codec, headers, are_valid, self.listing), out)
        else:
            _decode_with_library(frames, are_valid, out)


def _decode_with_library(frames: Batch, are_valid: Mask, out: Output) -> None:
    """Decode on the CPU.

    Blosc's own library believes a frame's header, so it gets only those that have been checked.
    """
    import numcodecs

    out.sizes[:], out.statuses[:], slots = 0, Status.CORRUPT, out._views(out.capacities)
    for number in np.flatnonzero(are_valid & (frames.sizes > 0)).tolist():
        with suppress(RuntimeError):
            numcodecs.Blosc().decode(frames[number], slots[number])
            out.sizes[number], out.statuses[number] = out.capacities[number], Status.OK


def _read_headers(listing: Listing, trailer_nbytes: int) -> tuple[Headers, Mask]:
    """Parse the frames' headers, and tell which of them suit their records and their slots."""
    versions, _, flags, item_sizes = listing.headers[:, :INTEGER_NBYTES].T.astype(np.int64)
    _, sizes, block_sizes, frame_sizes = listing.headers.view("<u4").T.astype(np.int64)
    is_known = (versions == VERSION) & (flags & RESERVED == 0) & (item_sizes > 0) & (sizes == listing.capacities)
    is_inside = (frame_sizes >= HEADER_NBYTES) & (frame_sizes <= listing.sizes - trailer_nbytes)
    is_stored = flags & STORED != 0
    has_blocks = (block_sizes >= np.minimum(MIN_BLOCK_NBYTES, sizes)) & (block_sizes <= sizes)
    are_valid = is_known & is_inside & np.where(is_stored, frame_sizes == HEADER_NBYTES + sizes, has_blocks)
    # An invalid frame gets harmless sizes, since they are divided by.
    block_sizes = np.where(is_stored | ~are_valid, listing.capacities, block_sizes)
    return Headers(flags, np.maximum(item_sizes, 1), block_sizes, frame_sizes), are_valid


def _list_blocks(codec: Codec, headers: Headers, are_valid: Mask, listing: Listing) -> tuple[Blocks, Table]:
    """Return the blocks of the valid frames, and where the streams of each frame start and end."""
    flags, item_sizes, full_sizes, frame_sizes = headers
    nbytes = int(listing.capacities[0])
    counts = -(-nbytes // full_sizes)
    can_split = (item_sizes <= MAX_SPLITS) & (full_sizes // item_sizes >= MIN_SPLIT_NBYTES)
    splits = np.where(can_split & (flags & (UNSPLIT | STORED) == 0), item_sizes, 1)
    has_starts = HEADER_NBYTES + counts * INTEGER_NBYTES <= frame_sizes
    is_coded = has_starts & (flags >> CODEC_SHIFT == CODEC_NUMBERS[codec.name]) & (full_sizes % splits == 0)
    counts *= are_valid & ((flags & STORED != 0) | is_coded)
    shufflings = np.select(
        [flags & STORED != 0, (flags & SHUFFLED != 0) & (item_sizes > 1), flags & BITSHUFFLED != 0],
        [NO_SHUFFLING, OF_BYTES, OF_BITS],
        NO_SHUFFLING,
    )
    block_bounds = np.cumsum(np.append(0, counts))

    # From here on there is a column for each block.
    flags, item_sizes, full_sizes, frame_sizes, splits, shufflings, offsets, places, firsts = np.repeat(
        [*headers, splits, shufflings, listing.offsets, listing.places, block_bounds[:-1]], counts, axis=1
    )
    numbers = np.arange(len(flags)) - firsts
    places, sizes = places + numbers * full_sizes, np.minimum(full_sizes, nbytes - numbers * full_sizes)
    splits = np.where(sizes == full_sizes, splits, 1)
    entries = np.where(flags & STORED != 0, 0, HEADER_NBYTES + numbers * INTEGER_NBYTES)
    stream_bounds = np.cumsum(np.append(0, splits))
    blocks = Blocks(places, sizes, item_sizes, shufflings, offsets, frame_sizes, entries, splits, stream_bounds[:-1])
    return blocks, stream_bounds[block_bounds]
