"""Differences between neighbours."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.filters.filter import Filter
from shardpress.cuda.device import HostBytes


@dataclass(frozen=True, kw_only=True)
class Delta(Filter):
    """Each item less the one before it, as integers that wrap round. Floats count as their bits."""

    name = "delta"

    def _apply_to_rows(self, source: HostBytes, target: HostBytes) -> None:
        items, differences = self._integers(source), self._integers(target)
        differences[:, 0] = items[:, 0]
        np.subtract(items[:, 1:], items[:, :-1], out=differences[:, 1:])

    def _undo_rows(self, source: HostBytes, target: HostBytes) -> None:
        sum_nbytes = max(self._item.nbytes, 2)  # NumPy sums single bytes at a third of the speed
        np.cumsum(self._integers(source), axis=1, dtype=f"u{sum_nbytes}", out=self._integers(target))

    def _integers(self, rows: HostBytes) -> NDArray[Any]:
        return rows.view(f"{'>' if self._item.is_big_endian else '<'}u{self._item.nbytes}")
