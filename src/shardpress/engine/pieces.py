"""Cutting data where its content says, and hashing and copying the pieces, with the same results on every device.

`data` is a flat `uint8` array on the lane's device, and the tables are integer arrays on the host.

docs/format.md has the rules for cutting.
"""

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs import pieces as kernels
from shardpress.cuda.device import Array, HostBytes, address_of
from shardpress.engine.lane import Lane
from shardpress.errors import UsageError
from shardpress.native.steps import Numbers, codecs_library, for_each
from shardpress.sizes import KIB, MIB

MIN_PIECE_NBYTES = 32 * KIB
MAX_PIECE_NBYTES = 2 * MIB
LOOKBACK_NBYTES = MIN_PIECE_NBYTES + 32
"""Whether a position is a cut depends only on this many bytes before it."""
DIGEST_NBYTES = 32

_MAX_PARENT_BLOCKS = 4096
_TABLES, _SHORT_NBYTES = ("piece results", "pieces to hash", "pieces to copy"), 320 * KIB


def find_cuts(lane: Lane, data: Array) -> Numbers:
    """Return the candidates that have no other less than `MIN_PIECE_NBYTES` before them, in ascending order.

    A position from 32 to `len(data)` is a candidate if the gear hash of the 32 bytes before it is under 2**14.
    """
    if not data.size:
        return np.empty(0, np.int64)
    address = address_of(data)
    skew = address % kernels.VECTOR_NBYTES if lane.device.runs_kernels else 0
    count = -(-(skew + data.size) // kernels.TILE_NBYTES)
    tiles: NDArray[np.integer]
    if lane.device.runs_kernels:
        found, on_host = _buffers(lane, "piece results", 4 * count)
        lane.device.launch(kernels.FIND_CANDIDATES, count, [address, data.size, address_of(found)])
        lane.device.copy(on_host, found)
        lane.wait()
        tiles = on_host.view(np.uint32)
    else:
        tiles = for_each("find_candidates", count, address, data.size, library=codecs_library())
    # A tile is no longer than the least piece, so only its first candidate can be a cut, and only its last prevent one.
    [numbers] = (tiles != 0).nonzero()
    starts, both = numbers * kernels.TILE_NBYTES - skew, tiles[numbers]
    firsts, lasts = starts + (both & 0xFFFF), starts + (both >> 16)
    is_cut = np.ones(len(firsts), bool)
    is_cut[1:] = firsts[1:] - lasts[:-1] >= MIN_PIECE_NBYTES
    cuts: Numbers = firsts[is_cut]
    return cuts


def hash_pieces(lane: Lane, data: Array, starts: Numbers, sizes: Numbers) -> HostBytes:
    """Return a row for each piece, with its BLAKE3-256. A piece has 1 to `MAX_PIECE_NBYTES` bytes."""
    starts, sizes, count = np.asarray(starts, np.int64), np.asarray(sizes, np.int64), len(sizes)
    digests = np.empty((count, DIGEST_NBYTES), np.uint8)
    if not count:
        return digests
    if sizes.min() < 1 or sizes.max() > MAX_PIECE_NBYTES:
        raise UsageError(f"a piece to hash must have 1 to {MAX_PIECE_NBYTES} bytes")
    _check_inside(data, starts, sizes)
    if not lane.device.runs_kernels:
        for_each("hash_pieces", 1, address_of(data), count, starts, sizes, digests, library=codecs_library())
        return digests
    found, on_host = _buffers(lane, "piece results", digests.size)
    leaves, table = _upload(lane, "pieces to hash", kernels.LEAF_NBYTES, starts, sizes)
    nodes = lane.on_device("piece nodes", leaves * DIGEST_NBYTES)
    arguments = [address_of(data), data.size, *table, address_of(nodes), address_of(found)]
    lane.device.launch(kernels.HASH_LEAVES, leaves, arguments)
    lane.device.launch(kernels.HASH_PARENTS, min(count, _MAX_PARENT_BLOCKS), arguments)
    lane.device.copy(on_host, found)
    lane.wait()
    digests[:] = on_host.reshape(digests.shape)
    return digests


def copy_pieces(lane: Lane, data: Array, starts: Numbers, sizes: Numbers, out: Array, offsets: Numbers) -> None:
    """Queue a copy of each piece, of any size, to its offset in `out`. No target may overlap a piece or a target."""
    starts, sizes, offsets = (np.asarray(column, np.int64) for column in (starts, sizes, offsets))
    if not len(sizes):
        return
    if sizes.min() < 0:
        raise UsageError("a piece cannot have a negative size")
    _check_inside(data, starts, sizes)
    _check_inside(out, offsets, sizes)
    if not lane.device.runs_kernels:
        for_each("copy_chunk", len(sizes), offsets + address_of(out), starts + address_of(data), sizes)
        return
    if lane.is_downloading:  # the table of the last call may still be on the bus
        lane.wait()
    slices, table = _upload(lane, "pieces to copy", kernels.SLICE_NBYTES, starts, sizes, offsets)
    lane.device.launch(kernels.COPY_SLICES, slices, [address_of(data), data.size, *table, address_of(out)])
    lane.is_downloading = True  # this also makes the pool wait before it takes the lane back


def _check_inside(buffer: Array, starts: Numbers, sizes: Numbers) -> None:
    """Raise unless every piece lies in the buffer. The kernels and the C trust their tables."""
    if starts.shape != sizes.shape or starts.min() < 0 or (starts > buffer.size - sizes).any():
        raise UsageError(f"every piece must lie inside its buffer of {buffer.size} bytes")


def _buffers(lane: Lane, name: str, nbytes: int) -> tuple[Array, HostBytes]:
    """Return a buffer on the device, and a pinned one of exactly `nbytes`, which bounds a copy between them.

    Short ones are parts of one, since each allocation holds up every lane for milliseconds.
    """
    if nbytes > _SHORT_NBYTES:
        return lane.on_device(name, nbytes), lane.pinned(name, nbytes)[:nbytes]
    start, whole = _TABLES.index(name) * _SHORT_NBYTES, len(_TABLES) * _SHORT_NBYTES
    on_device, on_host = lane.on_device("piece tables", whole), lane.pinned("piece tables", whole)
    return on_device[start : start + nbytes], on_host[start : start + nbytes]


def _upload(
    lane: Lane, name: str, part_nbytes: int, starts: Numbers, sizes: Numbers, *more: Numbers
) -> tuple[int, list[int]]:
    """Queue a copy of the table. Return its number of parts, and Pieces of pieces.cuh with the addresses of `more`."""
    count, columns = len(sizes), 3 + len(more)
    on_device, on_host = _buffers(lane, name, 8 * count * columns)
    table = on_host.view(np.int64).reshape(columns, count)
    np.concatenate([starts, sizes, *more], out=table[1:].reshape(-1))
    parts = int(((sizes + (part_nbytes - 1)) // part_nbytes).cumsum(out=table[0])[-1])
    lane.device.copy(on_device, on_host)
    address = address_of(on_device)
    return parts, [count, parts, *range(address, address + table.nbytes, 8 * count)]
