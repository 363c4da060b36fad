"""Matrices with 2:4 structured sparsity, as their values and positions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.arrays.layout import Layout
from shardpress.arrays.view import Shape, View
from shardpress.codecs.batch import Batch, Status
from shardpress.codecs.numeric.item_types import ItemType
from shardpress.codecs.numeric.structured import WINDOW_NBYTES, StructuredCodec
from shardpress.codecs.sparse24 import crowding
from shardpress.codecs.sparse24.crowding import GROUP_ITEMS
from shardpress.cuda.device import HOST, Array, FillAt
from shardpress.errors import RefusedDataError, UsageError

LEAST_ZERO_SHARE, LEAST_PLACE_SHARE = 0.1, 0.1


@dataclass(frozen=True, kw_only=True)
class Sparse24(StructuredCodec):
    """The codec for pruned weights: of every four items, at most two are not zero."""

    name = "sparse24"
    format_version = 1
    _threads = 256
    _group_items = GROUP_ITEMS
    _dtypes = crowding.DTYPES

    def _variant(self) -> str:
        return str(self._item.nbytes)

    def _encoder_arguments(self, chunks: Batch, scratch: Array) -> list[int]:
        return [self.strict]

    def _cpu_options(self) -> list[int]:
        return [self.strict]

    @classmethod
    def _recognises(cls, windows: bytes, item: ItemType) -> bool:
        """Most of the windows must be 2:4 and use all four places, as small integers in wide items do not."""
        if item.name not in cls._dtypes or not windows or windows.count(0) < LEAST_ZERO_SHARE * len(windows):
            return False
        filled = crowding.filled(np.frombuffer(windows, np.uint8), item, crowding.magnitude_mask(item))
        groups = filled.reshape(len(windows) // WINDOW_NBYTES, -1, GROUP_ITEMS)
        valid = groups[(groups.sum(2) <= GROUP_ITEMS // 2).all(1)]
        return 2 * len(valid) > len(groups) and bool(valid.mean((0, 1)).min() >= LEAST_PLACE_SHARE)

    def _check_array(self, layout: Layout, what: str) -> None:
        if not self.dtype or layout.dtype.kind == "c":
            crowding.matrix_item_of(layout.dtype, what)
        if not self.dtype or layout.dtype.itemsize == self._item.nbytes:
            crowding.check_whole_groups(layout.shape, what)
        if any(length % GROUP_ITEMS for length in layout.grid[-1][:-1]):
            raise UsageError(f"the blocks of {what} cut its groups of 4; rechunk its last axis to multiples of 4")

    def _check_statuses(self, statuses: NDArray[Any]) -> None:
        if Status.NOT_SPARSE in statuses:
            raise RefusedDataError("the data is not 2:4 sparse")

    def _explain_array(self, view: View, what: str, origin: Shape = ()) -> UsageError | None:
        item = self._item
        if view.dtype.itemsize != item.nbytes:  # its bytes stand for the codec's items, so those are counted
            with view.device.activate():
                items = (view.nbytes // item.nbytes,)
                view, origin = View.packed(view.device, view.flat_bytes(), items, np.dtype(f"u{item.nbytes}")), ()
        group = crowding.crowded_group(view, item, origin=origin) if view.shape else None
        return crowding.not_sparse(what, group) if group else None

    def _explain_bytes(self, part: range, fill_at: FillAt, what: str) -> UsageError | None:
        item, mask = self._item, crowding.magnitude_mask(self._item)
        position = crowding.first_crowded(HOST, len(part), lambda at, out: fill_at(part.start + at, out), item, mask)
        if position is None:
            return None
        start = part.start + position * item.nbytes
        return crowding.not_sparse(what, f"of {item.name} at bytes {start}:{start + GROUP_ITEMS * item.nbytes}")
