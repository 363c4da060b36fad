"""Frames of more than 64 KiB on a GPU, where many thread blocks share each one."""

from bisect import bisect_right
from functools import partial
from pathlib import Path
from typing import NamedTuple

from shardpress.codecs.batch import SLOT_ALIGNMENT, Batch, Output
from shardpress.codecs.codec import scratch_share
from shardpress.codecs.lz import PARSED_UNIT_NBYTES
from shardpress.codecs.zstd.frames import MAX_BLOCK_NBYTES
from shardpress.cuda.device import Array, Kernel
from shardpress.sizes import KIB, round_up

SHORT_NBYTES = 64 * KIB  # a chunk of up to this size is one thread block's work
PLANNED_NBYTES = 96 * KIB  # the mean size of slots, past which a decoder takes a frame's blocks apart
MAX_BLOCKS = 128
PIECES_PER_BLOCK = 16
OPTIMAL_MEMORY_NBYTES = 160 * KIB  # for each block
FEW_BLOCKS_PER_MULTIPROCESSOR = 4
COPIERS_PER_FRAME = 6  # more would only wait for each other
SPLITS_PER_BLOCK = 4  # libzstd often cuts its blocks shorter, and each should have a warp of its own
PLAN_NBYTES = 2 * KIB

_ENCODE, _OPTIMAL, _DECODE = (Path(__file__).with_name(f"{name}.cu") for name in ("encode", "optimal", "decode"))


class Search(NamedTuple):
    """How hard a level looks for matches."""

    group_bits: int
    """One position in 2**group_bits is looked up in the whole frame."""
    hashed_nbytes: int
    tries: int
    chain_depth: int
    """How many near candidates the optimal parser tries. With 0 the parser is the lazy one."""


SEARCHES = {
    1: Search(4, 10, 1, 0),
    2: Search(3, 10, 1, 0),
    3: Search(2, 9, 1, 0),
    4: Search(1, 8, 2, 0),
    5: Search(2, 8, 1, 1),
    6: Search(2, 8, 2, 2),
    7: Search(1, 7, 2, 2),
    8: Search(1, 7, 4, 3),
    9: Search(1, 7, 4, 4),
}


def encoding_scratch_size(level: int, nbytes: int) -> int:
    """Return the scratch bytes for one chunk. The sum mirrors LongPart in layout.cuh."""
    search, blocks = SEARCHES[level], _blocks_in(nbytes)
    links = round_up(((nbytes >> search.group_bits) + 1) * 4, SLOT_ALIGNMENT)
    written = round_up(nbytes, SLOT_ALIGNMENT) + blocks * SLOT_ALIGNMENT
    memory = blocks * OPTIMAL_MEMORY_NBYTES if search.chain_depth else 0
    return 2 * round_up(nbytes, PARSED_UNIT_NBYTES) + max(links, written) + memory


def decoding_scratch_size(nbytes: int) -> int:
    """Return the scratch bytes for one chunk.

    They suffice for any frame whose blocks are not tiny, and whose sequences average four bytes or more.
    """
    return round_up(2 * nbytes + nbytes // 32, SLOT_ALIGNMENT) + PLAN_NBYTES


def encode(level: int, framing: int, chunks: Batch, out: Output, scratch: Array) -> None:
    """Encode the long chunks of a batch. Their sizes are on the device, so the scratch says how long they may be."""
    device, search, (address, share) = chunks._device, SEARCHES[level], scratch_share(chunks, scratch)
    if chunks.data.size <= SHORT_NBYTES or share < encoding_scratch_size(level, SHORT_NBYTES + 1):
        return
    shortest_sizes = range(1, MAX_BLOCKS * MAX_BLOCK_NBYTES, MAX_BLOCK_NBYTES)  # of chunks of 1, 2, 3... blocks
    fitting = bisect_right(shortest_sizes, share, key=partial(encoding_scratch_size, level))
    most_blocks = min(fitting, _blocks_in(chunks.data.size))
    blocks = len(chunks) * most_blocks
    is_few = blocks <= FEW_BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors
    parser = (_OPTIMAL, "zstd_parse_optimally") if search.chain_depth else (_ENCODE, "zstd_parse_lazily")
    writer = ("zstd_write_with_blocks", 512) if is_few else ("zstd_write_with_warps", 128, 4)
    arguments = [*chunks._arguments(), *out._output_arguments(), address, share, most_blocks, framing, *search]
    device.launch(Kernel(_ENCODE, "zstd_clear_far_table", 256), blocks, arguments)
    device.launch(Kernel(_ENCODE, "zstd_fill_far_table", 256), blocks * PIECES_PER_BLOCK, arguments)
    device.launch(Kernel(_ENCODE, "zstd_link_far_matches", 256), blocks * PIECES_PER_BLOCK, arguments)
    device.launch(Kernel(*parser, 256), blocks, arguments)
    device.launch(Kernel(_ENCODE, "zstd_find_records", 256), blocks, arguments)
    device.launch(Kernel(_ENCODE, *writer), blocks, arguments)
    device.launch(Kernel(_ENCODE, "zstd_rewrite_counters", 256), blocks, arguments)
    device.launch(Kernel(_ENCODE, "zstd_join_blocks", 256), blocks, arguments)


def decode(chunks: Batch, out: Output, scratch: Array) -> bool:
    """Decode the chunks that are one frame each and fit their share of the scratch, and mark the others undecided.

    Return False, having done nothing, if the slots are short or there is no scratch to speak of.
    """
    device, count, (address, share) = chunks._device, len(chunks), scratch_share(chunks, scratch)
    if not count or out.data.size <= count * PLANNED_NBYTES or share < PLAN_NBYTES:
        return False
    usual_blocks = min(_blocks_in(min(out.data.size // count, share // 2)), MAX_BLOCKS) * SPLITS_PER_BLOCK
    arguments = [*chunks._arguments(), *out._output_arguments(), address, share, usual_blocks]
    device.launch(Kernel(_DECODE, "zstd_list_blocks", 32, 32), count, arguments)
    device.launch(Kernel(_DECODE, "zstd_read_blocks", 128, 4), 2 * count * usual_blocks, arguments)
    device.launch(Kernel(_DECODE, "zstd_place_blocks", 32, 32), count, arguments)
    device.launch(Kernel(_DECODE, "zstd_copy_tiles", 256), count * COPIERS_PER_FRAME, arguments)
    device.launch(Kernel(_DECODE, "zstd_check_frames", 32), count, arguments)
    return True


def _blocks_in(nbytes: int) -> int:
    return -(-nbytes // MAX_BLOCK_NBYTES)
