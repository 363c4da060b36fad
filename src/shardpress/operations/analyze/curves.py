"""What each error bound makes of a sample of a float variable."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_DOWN, Context
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.arrays.interchange import view_of
from shardpress.arrays.tiling import even_lengths, tile_shape
from shardpress.arrays.view import Shape
from shardpress.codecs.containers.numeric_chunks import NumericChunks
from shardpress.codecs.grid import TILE_NBYTES, Grid
from shardpress.codecs.numeric.item_types import parse_item_type
from shardpress.codecs.primitives.extremes import Extremes, extremes_of
from shardpress.engine.bounds import Bound
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
from shardpress.errors import DeviceError
from shardpress.operations.analyze.round_trip import RoundTrip

RANGE_ERRORS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
SAMPLE_NBYTES = 12 * TILE_NBYTES
BOUND_DIGITS = Context(prec=3, rounding=ROUND_DOWN)  # so that a flag is short, and gives just what was measured


class Field(NamedTuple):
    """A float variable of one source."""

    source: str
    name: str
    """It is empty for a bare array."""
    values: Any
    """It has a `shape` and a `dtype`, and is read by a tuple of slices."""
    units: str | None = None
    fill_value: float | None = None
    has_lost: bool = False
    """Whether it was stored within a bound before."""

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.values.shape) * self.values.dtype.itemsize)


@dataclass(frozen=True)
class Point:
    range_error: float
    error_bound: float
    ratio: float
    max_error: float
    rms_error: float
    flags: list[str]


@dataclass(frozen=True)
class Curve:
    source: str
    """The first of the sources that have the variable. The shape is that one's too."""
    sources: int
    name: str
    dtype: str
    shape: list[int]
    units: str | None
    size: int
    sample_size: int
    least: float | None
    greatest: float | None
    """Both are of the sample, and None if it holds no data."""
    exact_ratio: float
    points: list[Point]
    """The loosest bound comes first. There are none if the sample has no range."""

    @property
    def title(self) -> str:
        return self.name or self.source


def curve_of(fields: Sequence[Field], stacks: list[NDArray[Any]], lane: Lane) -> Curve:
    """The fields are one variable, in each of the sources that have it, and the stacks are their sample."""
    first, dtype = fields[0], stacks[0].dtype
    trips = [RoundTrip(lane, stack.reshape(-1).view(np.uint8), 1) for stack in stacks]
    extremes = Extremes.joined(extremes_of(view_of(own), parse_item_type(dtype), first.fill_value) for own in stacks)
    nbytes, points = sum(stack.nbytes for stack in stacks), []
    for share in RANGE_ERRORS:
        if (most := Bound(range_error=share).within(extremes).error_bound) is not None:
            bound = float(BOUND_DIGITS.create_decimal(most))
            points.append(_point(first, share, bound or most, stacks, trips))
    exact_nbytes = min(
        sum(trip.encode(recipe)[0].stored_size for trip in trips)
        for recipe in (Recipe.from_options(name, TILE_NBYTES).with_items(dtype) for name in ("zstd", "bitpack"))
    )
    least, greatest = extremes if extremes.least <= extremes.greatest else (None, None)
    return Curve(
        source=first.source,
        sources=len(fields),
        name=first.name,
        dtype=dtype.name,
        shape=list(map(int, first.values.shape)),
        units=first.units,
        size=sum(field.nbytes for field in fields),
        sample_size=nbytes,
        least=least,
        greatest=greatest,
        exact_ratio=nbytes / exact_nbytes,
        points=points,
    )


def sample_of(fields: Sequence[Field]) -> list[NDArray[Any]]:
    """Read whole tiles, as a job cuts them, and stack those of each shape. They are the same ones in every run."""
    dtype = np.dtype(fields[0].values.dtype).newbyteorder("=")
    grids = [_cuts_of(field.values.shape, dtype) for field in fields]
    firsts = list(accumulate((math.prod(map(len, grid)) for grid in grids), initial=0))
    wanted = min(max(firsts[-1] * SAMPLE_NBYTES // sum(field.nbytes for field in fields), 1), firsts[-1])
    rng, tiles = np.random.default_rng(0), defaultdict[Shape, list[NDArray[Any]]](list)
    for start, stop in pairwise(firsts[-1] * part // wanted for part in range(wanted + 1)):
        number = int(rng.integers(start, stop))  # even steps could meet the same corner of each layer of tiles
        owner = int(np.searchsorted(firsts, number, "right")) - 1
        place = np.unravel_index(number - firsts[owner], tuple(map(len, grids[owner])))
        tile = np.asarray(fields[owner].values[tuple(map(list.__getitem__, grids[owner], place))], dtype)
        tiles[tuple(length for length in tile.shape if length > 1) or (1,)].append(tile)
    return [np.stack([tile.reshape(shape) for tile in own]).copy("C") for shape, own in tiles.items()]


def _cuts_of(shape: Shape, dtype: np.dtype[Any]) -> list[list[slice]]:
    lengths = map(even_lengths, shape, tile_shape(shape, TILE_NBYTES // dtype.itemsize))
    return [[slice(*ends) for ends in pairwise(accumulate(own, initial=0))] for own in lengths]


def _point(field: Field, share: float, bound: float, stacks: list[NDArray[Any]], trips: list[RoundTrip]) -> Point:
    stored_nbytes, largest, squares, count = 0, 0.0, 0.0, 0
    for stack, trip in zip(stacks, trips, strict=True):
        codec = Grid(dtype=stack.dtype, shape=stack.shape[1:], error_bound=bound, fill_value=field.fill_value)
        own_nbytes, decoded = trip.as_read(Recipe(codec, NumericChunks(), stack[0].nbytes))
        is_data = np.isfinite(values := stack.reshape(-1))
        is_data &= True if field.fill_value is None else values != field.fill_value
        # As shares of the bound, since the squares of the errors themselves could overflow.
        errors = np.abs(decoded.view(stack.dtype)[is_data].astype(np.float64) - values[is_data]) / bound
        if not (errors <= 1).all():
            raise DeviceError(f"{codec.name} broke the bound of {bound} on {trip.lane.device.label}")
        stored_nbytes, largest = stored_nbytes + own_nbytes, max(largest, float(errors.max(initial=0)))
        squares, count = squares + float(np.square(errors).sum()), count + errors.size
    flags = ["--error-bound", f"{field.name}={bound!r}" if field.name else repr(bound)]
    flags += ["--allow-second-loss"] * field.has_lost
    ratio = sum(stack.nbytes for stack in stacks) / stored_nbytes
    return Point(share, bound, ratio, largest * bound, math.sqrt(squares / count) * bound, flags)
