"""Records whose blocks follow each other, as in the LZ4 and bitshuffle filters of HDF5. They are only read.

A record of one block is the same thing: numcodecs' LZ4, or a chunk with no compression at all.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.container import Listing
from shardpress.codecs.containers.streams import NO_SHUFFLING, OF_BITS, Blocks, Table, decode_blocks
from shardpress.codecs.containers.zarr_chunks import ListedChunks
from shardpress.cuda.device import Array, address_of
from shardpress.native.steps import codecs_library, for_each

HEADER_NBYTES = 12
GROUP_ITEMS = 8  # bits are shuffled in whole groups
MIN_BLOCK_NBYTES = 8  # it bounds the tables


class Link(IntEnum):
    """How a block lies in its record. Mirrors streams.cu and chains.c."""

    PLAIN = 0
    SIZED = 1
    """Its size comes first, in 32 bits, big-endian."""
    SIZED_OR_PLAIN = 2
    """The same, but it is plain if that is the block's own size."""
    TO_THE_END = 3


HEADER_SIZES = {Link.PLAIN: 0, Link.SIZED: HEADER_NBYTES, Link.SIZED_OR_PLAIN: HEADER_NBYTES, Link.TO_THE_END: 4}


@dataclass(frozen=True)
class Chains(ListedChunks):
    """Records that all hold as many bytes. Their header follows from `link`.

    Before sized blocks it is the content's size in 64 bits and a block's in 32, big-endian. Before a block that runs to
    the end it is the content's size in 32 bits, little-endian.
    """

    link: Link = Link.PLAIN
    shuffled_item_nbytes: int = 0
    """If it is not 0, the bits of each block are shuffled, and the items after the last whole group are plain."""
    plain_block_nbytes: int = 0
    """Of shuffled blocks that no header describes."""

    header_nbytes = HEADER_NBYTES

    def decode(self, codec: Codec, records: Batch, payloads: Batch, out: Output, scratch: Array = None) -> None:
        assert self.listing
        frames, (blocks, bounds) = self._stripped(records, payloads), self._list_blocks(self.listing)
        if frames._device.runs_kernels:
            decode_blocks(codec, frames, blocks, bounds, out, HEADER_SIZES[self.link])
        else:
            _decode_on_cpu(codec, frames, blocks, bounds, out, HEADER_SIZES[self.link])

    def _block_sizes(self, listing: Listing) -> Table:
        """Return the size of each record's full blocks, or 0 if its header does not suit its slot."""
        nbytes, headers = int(listing.capacities[0]), listing.headers
        if self.link == Link.PLAIN:
            return np.full(len(headers), self.plain_block_nbytes or nbytes)
        if self.link == Link.TO_THE_END:
            return np.where(headers.view("<u4")[:, 0] == nbytes, nbytes, 0)
        high, low, sizes = headers.view(">u4").T.astype(np.int64)
        has_whole_groups = sizes % (GROUP_ITEMS * self.shuffled_item_nbytes or 1) == 0
        is_valid = (high == 0) & (low == nbytes) & has_whole_groups & (sizes >= min(MIN_BLOCK_NBYTES, nbytes))
        return np.where(is_valid, sizes, 0)

    def _list_blocks(self, listing: Listing) -> tuple[Blocks, Table]:
        nbytes = int(listing.capacities[0])
        full_sizes = self._block_sizes(listing)
        frame_sizes = listing.sizes - self._checksum_nbytes
        coded_nbytes = nbytes - nbytes % (GROUP_ITEMS * self.shuffled_item_nbytes or 1)
        counts = -(-coded_nbytes // np.maximum(full_sizes, 1)) + (coded_nbytes < nbytes)
        counts *= (full_sizes > 0) & (frame_sizes >= HEADER_SIZES[self.link] + counts)
        bounds = np.cumsum(np.append(0, counts))

        # From here on there is a column for each block.
        full_sizes, frame_sizes, offsets, places, firsts = np.repeat(
            [full_sizes, frame_sizes, listing.offsets, listing.places, bounds[:-1]], counts, axis=1
        )
        numbers = np.arange(len(places))
        starts = np.minimum((numbers - firsts) * full_sizes, coded_nbytes)
        is_coded = starts < coded_nbytes
        sizes = np.where(is_coded, np.minimum(full_sizes, coded_nbytes - starts), nbytes - coded_nbytes)
        shufflings = is_coded * (OF_BITS if self.shuffled_item_nbytes else NO_SHUFFLING)
        items, ones = np.full_like(numbers, self.shuffled_item_nbytes or 1), np.ones_like(numbers)
        links = is_coded * int(self.link)
        return Blocks(places + starts, sizes, items, shufflings, offsets, frame_sizes, links, ones, numbers), bounds


def _decode_on_cpu(codec: Codec, frames: Batch, blocks: Blocks, bounds: Table, out: Output, start: int) -> None:
    """Decode the frames' blocks. Blocks are a few KiB, so each step takes them all in one call of C."""
    library, count = codecs_library(), len(blocks.places)
    offsets, stored_sizes, are_plain = streams = np.zeros((3, count), np.int64)
    columns = (blocks.sizes, blocks.frame_offsets, blocks.frame_sizes, blocks.entries)
    for_each("follow_chain", len(frames), frames.data, bounds, start, *columns, *streams, library=library)
    sources, places = offsets + address_of(frames.data), blocks.places + address_of(out.data)
    for_each("copy_chunk", count, places, sources, stored_sizes * are_plain)
    are_whole, coded = are_plain != 0, np.flatnonzero((stored_sizes > 0) & (are_plain == 0))
    sizes, statuses = blocks.sizes[coded], np.empty(len(coded), np.int64)
    if codec.name == "lz4":
        found = for_each(
            "decode_lz4", len(coded), places[coded], sizes, sources[coded], stored_sizes[coded], library=library
        )
    else:
        slots = Output(out.data, blocks.places[coded], found := np.empty_like(sizes), sizes, statuses)
        codec._decode(Batch(frames.data, offsets[coded], stored_sizes[coded]), slots)
    are_whole[coded] = found == sizes
    if (shuffled := np.flatnonzero(blocks.shufflings)).size:
        room = np.empty(2 * blocks.sizes.max(), np.uint8)
        own = places[shuffled], blocks.sizes[shuffled], int(blocks.item_sizes[0])
        for_each("unshuffle_bits", len(shuffled), *own, room, library=library)
    wholes = np.diff(np.append(0, are_whole.cumsum())[bounds])
    are_valid = (wholes == np.diff(bounds)) & (wholes > 0) & (frames.sizes > 0)
    out.sizes[:], out.statuses[:] = out.capacities * are_valid, np.where(are_valid, Status.OK, Status.CORRUPT)
