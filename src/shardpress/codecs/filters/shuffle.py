"""The byte shuffle of Blosc and HDF5."""

from dataclasses import dataclass

from shardpress.codecs.filters.filter import Filter
from shardpress.cuda.device import HostBytes


@dataclass(frozen=True, kw_only=True)
class Shuffle(Filter):
    """The first byte of every item, then the second byte of every item, and so on."""

    name = "shuffle"

    def _apply_to_rows(self, source: HostBytes, target: HostBytes) -> None:
        split_planes(source, target, self._item.nbytes)

    def _undo_rows(self, source: HostBytes, target: HostBytes) -> None:
        join_planes(source, target, self._item.nbytes)


def split_planes(items: HostBytes, planes: HostBytes, item_nbytes: int) -> None:
    """Put each byte of the items in a plane of its own, along the last axis."""
    count = items.shape[-1] // item_nbytes
    for byte in range(item_nbytes):
        planes[..., byte * count : (byte + 1) * count] = items[..., byte::item_nbytes]


def join_planes(planes: HostBytes, items: HostBytes, item_nbytes: int) -> None:
    """Undo `split_planes` a plane at a time, since NumPy would transpose with the short axis in its inner loop."""
    count = items.shape[-1] // item_nbytes
    for byte in range(item_nbytes):
        items[..., byte::item_nbytes] = planes[..., byte * count : (byte + 1) * count]
