"""Which parts of a shard stand for the whole."""

import hashlib
from collections.abc import Iterable

from shardpress.cuda.device import Array, FillAt


def spread(total: int, count: int) -> list[int]:
    """One number from each of `count` equal parts of `range(total)`, or all of them if there are no more.

    Its place in the part is a fixed scramble, since even steps would meet the same place in every period of the data.
    """
    if total <= count:
        return list(range(total))
    parts = (range(total * part // count, total * (part + 1) // count) for part in range(count))
    return [part[_scramble(number) % len(part)] for number, part in enumerate(parts)]


def segments(nbytes: int, segment_nbytes: int, count: int) -> list[range]:
    """Pick `count` ranges of the bytes, in order. Each starts at a multiple of its size; the last may be short."""
    starts = range(0, nbytes, segment_nbytes)
    return [range(starts[at], min(starts[at] + segment_nbytes, nbytes)) for at in spread(len(starts), count)]


def gather(parts: Iterable[range], fill_at: FillAt, buffer: Array) -> None:
    """Lay the parts end to end. Neighbours take one read."""
    reads: list[range] = []
    for part in parts:
        start = reads.pop().start if reads and reads[-1].stop == part.start else part.start
        reads.append(range(start, part.stop))
    position = 0
    for read in reads:
        fill_at(read.start, buffer[position : position + len(read)])
        position += len(read)


def _scramble(number: int) -> int:
    return int.from_bytes(hashlib.blake2s(b"%d" % number, digest_size=8).digest(), "little")
