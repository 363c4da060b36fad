"""Which bytes of the stream a run of bytes is coded against. Where it has no such base, it is coded against zeros."""

from collections.abc import Iterable, Sequence

from shardpress.formats.dataset.entries import HOLE
from shardpress.formats.extents import Extent, within
from shardpress.formats.ranges import Ranges

Base = Sequence[Extent[int]]
"""Ranges of the run, in order, each with the offset in the stream at which its base starts."""


def base_from(numbers: Sequence[int]) -> Base:
    """Read a size and an offset for each part, as a shard's `base` and an entry's `extents` have them."""
    base, position = [], 0
    for size, offset in zip(numbers[::2], numbers[1::2], strict=True):
        base += [Extent(position, position + size, offset)] * (offset != HOLE)
        position += size
    return base


def numbers_of(base: Base, size: int) -> tuple[int, ...]:
    """Do the reverse, for a run of that size. Neighbours in the stream are joined."""
    numbers, position = list[int](), 0
    for start, end, offset in base:
        if start > position:
            numbers += [start - position, HOLE]
        if numbers and numbers[-1] != HOLE and numbers[-2] + numbers[-1] == offset:
            numbers[-2] += end - start
        else:
            numbers += [end - start, offset]
        position = end
    return (*numbers, size - position, HOLE) if position < size else tuple(numbers)


def moved(base: Base, span: range, to: int = 0) -> list[Extent[int]]:
    """Return the base of a part of the run, once that starts at `to`."""
    shift = to - span.start
    return [
        Extent((first := max(start, span.start)) + shift, min(end, span.stop) + shift, offset + first - start)
        for start, end, offset in (within(base, span.start, span.stop) if span else ())
    ]


def gathered(base: Base, spans: Iterable[range]) -> Base:
    """Return the base of parts of the run that are laid end to end."""
    joined, position = list[Extent[int]](), 0
    for span in spans:
        joined += moved(base, span, position)
        position += len(span)
    return joined


def without(base: Base, unwanted: Ranges) -> Base:
    """Leave those ranges of the run without a base."""
    kept = unwanted.gaps_in(range(base[-1].end if base else 0))
    return [part for span in kept for part in moved(base, span, span.start)]


def spans_under(base: Base) -> list[range]:
    """Return the ranges of the stream that it needs, in order. It runs for each batch, so it does without NumPy."""
    spans: list[range] = []
    for start, stop in sorted((offset, offset + end - start) for start, end, offset in base):
        joined = spans.pop() if spans and start <= spans[-1].stop else range(start, stop)
        spans.append(range(joined.start, max(joined.stop, stop)))
    return spans


def are_extents(numbers: object, size: int, end: int) -> bool:
    """Check stored sizes and offsets. They must cover `size` bytes, and lie before `end` in the stream."""
    if not (isinstance(numbers, list) and set(map(type, numbers)) == {int} and not len(numbers) % 2):
        return False
    sizes, offsets = numbers[::2], numbers[1::2]
    are_inside = (offset == HOLE or 0 <= offset <= end - own for own, offset in zip(sizes, offsets, strict=True))
    return min(sizes) > 0 and sum(sizes) == size and all(are_inside)
