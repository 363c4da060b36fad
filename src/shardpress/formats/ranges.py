"""Sets of byte ranges, as one column of bounds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from shardpress.native.steps import Numbers


@dataclass(frozen=True, eq=False)
class Ranges:
    bounds: Numbers = field(default_factory=lambda: np.zeros(0, np.int64))
    """Rising strictly: the first range's start and stop, then the second's, and so on."""

    @classmethod
    def covering(cls, starts: Numbers, stops: Numbers) -> Self:
        """Join ranges that come in any order, and may touch or overlap."""
        order = np.argsort(starts, kind="stable")
        order = order[starts[order] < stops[order]]
        starts, reach = starts[order], np.maximum.accumulate(stops[order])
        has_gap = starts[1:] > reach[:-1]
        firsts, lasts = np.append(starts[:1], starts[1:][has_gap]), np.append(reach[:-1][has_gap], reach[-1:])
        return cls(np.stack([firsts, lasts], 1).ravel())

    @classmethod
    def of(cls, ranges: Iterable[range]) -> Self:
        return cls.covering(*np.array([(part.start, part.stop) for part in ranges], np.int64).reshape(-1, 2).T)

    @classmethod
    def union(cls, *sets: "Ranges") -> Self:
        return cls.covering(*np.concatenate([cls().bounds, *(own.bounds for own in sets)]).reshape(-1, 2).T)

    @staticmethod
    def points_of(*columns: Numbers) -> Numbers:
        """Return their distinct numbers in order. `np.union1d` would import `numpy.ma`, which a short job notices."""
        points = np.sort(np.concatenate(columns))
        distinct: Numbers = points[np.append(True, points[1:] != points[:-1])[: len(points)]]
        return distinct

    def __iter__(self) -> Iterator[range]:
        return map(range, self.bounds[::2].tolist(), self.bounds[1::2].tolist())

    def __bool__(self) -> bool:
        return bool(self.bounds.size)

    def __sub__(self, other: "Ranges") -> "Ranges":
        points = self.points_of(self.bounds, other.bounds)
        is_inside = self.bounds.searchsorted(points, "right") & 1 > other.bounds.searchsorted(points, "right") & 1
        return Ranges(points[np.diff(is_inside, prepend=False)])

    def __and__(self, other: "Ranges") -> "Ranges":
        return self - (self - other)

    @property
    def nbytes(self) -> int:
        return int(self._totals[-1])

    def gaps_in(self, span: range) -> "Ranges":
        """Return the parts of `span` that are not in the set."""
        first, stop = self.bounds.searchsorted([span.start, span.stop]).tolist()
        return Ranges.of([span]) - Ranges(self.bounds[first - first % 2 : stop + stop % 2])

    def nbytes_before(self, points: Numbers) -> Numbers:
        passed = self.bounds.searchsorted(points, "right")
        inside = (points - self.bounds[passed - 1]) * (passed & 1) if self else 0
        return np.asarray(self._totals[passed // 2] + inside)

    def nbytes_in(self, starts: Numbers, sizes: Numbers) -> Numbers:
        return self.nbytes_before(starts + sizes) - self.nbytes_before(starts)

    @cached_property
    def _totals(self) -> Numbers:
        return np.append(0, np.cumsum(self.bounds[1::2] - self.bounds[::2]))
