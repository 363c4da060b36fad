"""Choosing the shapes of chunks, shards and Dask's blocks."""

import math
from collections.abc import Collection, Mapping, Sequence

from shardpress.arrays.tiling import tile_shape
from shardpress.arrays.view import Shape
from shardpress.errors import UsageError
from shardpress.formats.chunked.boxes import grown
from shardpress.sizes import GIB, MIB, whole_number

CHUNK_NBYTES = MIB
MIN_PART_NBYTES = 32 * MIB  # of a shard or a task
MAX_SHARD_NBYTES = 128 * MIB
MAX_BLOCK_NBYTES = 256 * MIB
MAX_WHOLE_SHARD_NBYTES = GIB  # a larger one is read as several blocks
MAX_LONE_CHUNK_NBYTES = 4 * MIB
WANTED_LONE_CHUNKS = 128
WANTED_PARTS = 32  # two for each lane of a GPU
WANTED_BLOCKS = 16  # one for each, since a launch that decodes lasts as long as its slowest chunk

Wish = tuple[int | None, ...]
"""A shape whose axes may be left open."""


def checked_shape(given: object, ndim: int, what: str) -> Wish:
    if given is None:
        return (None,) * ndim
    if not isinstance(given, Sequence) or isinstance(given, str) or len(given) != ndim:
        raise UsageError(f"{what} must give a length for each of the array's {ndim} axes, not {given!r}")
    lengths = tuple(None if length is None else whole_number(length, f"a length in {what}") for length in given)
    if 0 in lengths:
        raise UsageError(f"{what} must not have a length of 0")
    return lengths


def check_dimensions(given: object, dimensions: Collection[object], what: str) -> None:
    """Refuse lengths for xarray that do not go by the dimensions' names."""
    if not isinstance(given, Mapping | None) or set(given or ()) - set(dimensions):
        raise UsageError(f"{what} must map some of the dimensions {', '.join(map(str, dimensions))} to lengths")


def choose_shapes(
    shape: Shape,
    block: Shape,
    item_nbytes: int,
    chunks: Wish,
    shards: Wish,
    chunk_nbytes: int = CHUNK_NBYTES,
    is_tiled: bool = False,
) -> tuple[Shape, Shape]:
    """Return the shapes of chunks and of shards. Where it can, it makes them divide the source's blocks."""
    shape, block = (tuple(max(length, 1) for length in lengths) for lengths in (shape, block))
    block = grown(block, shape, MIN_PART_NBYTES // item_nbytes)
    extent = tuple(wish or min(size, length) for wish, size, length in zip(shards, block, shape, strict=True))
    fit = _tiled if is_tiled else _fitted
    chunk = fit(extent, chunk_nbytes // item_nbytes, chunks, [wish is not None for wish in shards])
    if any(wish and wish % size for wish, size in zip(shards, chunk, strict=True)):
        raise UsageError(f"shards of {shards} are not made of whole chunks of {chunk}")

    most = _part_nbytes(math.prod(shape) * item_nbytes, MAX_SHARD_NBYTES) // (math.prod(chunk) * item_nbytes)
    in_extent = tuple(-(-length // size) for length, size in zip(extent, chunk, strict=True))
    wishes = tuple(wish and wish // size for wish, size in zip(shards, chunk, strict=True))
    counts = _fitted(in_extent, most, wishes, [False] * len(shape))
    return chunk, tuple(count * size for count, size in zip(counts, chunk, strict=True))


def lone_chunk_nbytes(nbytes: int, longest: int) -> int:
    """The size of a chunk that is an object by itself. Each object costs time, so a large array gets long ones."""
    return max(min(nbytes // WANTED_LONE_CHUNKS // MIB * MIB, longest, MAX_LONE_CHUNK_NBYTES), CHUNK_NBYTES)


def task_shape(shape: Shape, block: Shape, shard: Shape, item_nbytes: int) -> Shape:
    """Whole shards that cover a block. Only small blocks share a task, since large ones may lie on different GPUs."""
    covering = tuple(size * max(-(-length // size), 1) for length, size in zip(block, shard, strict=True))
    return grown(covering, shape, MIN_PART_NBYTES // item_nbytes)


def block_shape(shape: Shape, chunk: Shape, shard: Shape, item_nbytes: int) -> Shape:
    """Return the shape of a Dask block to read. A GPU needs hundreds of chunks in each batch."""
    most = _part_nbytes(math.prod(shape) * item_nbytes, MAX_BLOCK_NBYTES, WANTED_BLOCKS) // item_nbytes
    if math.prod(shard) * item_nbytes > MAX_WHOLE_SHARD_NBYTES:
        return grown(chunk, shard, most)
    return grown(shard, shape, most)


def _part_nbytes(nbytes: int, most: int, parts: int = WANTED_PARTS) -> int:
    return min(max(nbytes // parts, MIN_PART_NBYTES), most)


def _fitted(extent: Shape, most: int, wishes: Wish, must_divide: list[bool]) -> Shape:
    """A shape of about `most` items. The last axes are kept whole, as their items lie together."""
    room, lengths = max(most // math.prod(filter(None, wishes)), 1), []
    for length, wish, is_strict in reversed(list(zip(extent, wishes, must_divide, strict=True))):
        lengths.append(wish or _share(length, room, is_strict))
        room = room if wish else max(room // lengths[-1], 1)
    return tuple(reversed(lengths))


def _tiled(extent: Shape, most: int, wishes: Wish, must_divide: list[bool]) -> Shape:
    """A shape of about `most` items that is near a cube, for a codec that predicts along every axis."""
    open_extent = tuple(1 if wish else length for length, wish in zip(extent, wishes, strict=True))
    room, lengths = max(most // math.prod(filter(None, wishes)), 1), []
    tile = tile_shape(open_extent, room)
    if 4 * math.prod(tile) < room:  # a chunk may span more axes than a tile does
        tile = tuple(map(min, grown(tile, open_extent, room), open_extent))
    for length, wish, size, is_strict in zip(extent, wishes, tile, must_divide, strict=True):
        divisor = max(own for own in _divisors_of(length) if 4 * own <= 5 * size)
        lengths.append(wish or (divisor if is_strict or 3 * divisor >= 2 * size else size))
    return tuple(lengths)


def _divisors_of(length: int) -> list[int]:
    small = [size for size in range(1, math.isqrt(length) + 1) if not length % size]
    return [*small, *(length // size for size in small)]


def _share(length: int, room: int, must_divide: bool) -> int:
    """A divisor of `length` near `room`, or else what cuts it evenly."""
    divisors = [size for size in _divisors_of(length) if 2 * size <= 3 * room]
    nearest = min(divisors, key=lambda size: max(size / room, room / size))
    return nearest if must_divide or 2 * nearest >= min(room, length) else grown((1,), (length,), room)[0]
