"""Where the chunks of a dataset lie in its file. A process asks h5py once, when it first reads the dataset."""

from array import array
from collections import OrderedDict
from typing import Any, NamedTuple

import h5py
import numpy as np

from shardpress.errors import DamageError
from shardpress.formats.hdf5.file import Hdf5File
from shardpress.formats.hdf5.layout import Layout
from shardpress.native.steps import Numbers

KEPT_CHUNKS, KEPT_DATASETS = 1 << 22, 1024


class Addresses(NamedTuple):
    numbers: Numbers
    """The stored chunks' places in the grid, in C order, rising."""
    offsets: Numbers
    sizes: Numbers
    masks: Numbers

    def among(self, wanted: Numbers) -> "Addresses":
        """Return those of the wanted chunks that are stored, numbered by their places in `wanted`."""
        rows = np.minimum(self.numbers.searchsorted(wanted), len(self.numbers) - 1)
        [found] = (self.numbers[rows] == wanted).nonzero() if len(self.numbers) else [wanted[:0]]
        return Addresses(found, *(column[rows[found]] for column in self[1:]))


class KeptAddresses:
    def __init__(self) -> None:
        self._kept = OrderedDict[object, Addresses]()

    def of(self, file: Hdf5File, name: str, layout: Layout, token: str) -> Addresses:
        """Return where a dataset's chunks lie.

        They are looked up once for each `token`, which stands for one opening.
        """
        if (found := self._kept.get(token)) is not None:
            return found
        with h5py.h5p.phil:  # h5py's own lock, since the caller may hold it, and so deadlock with a second one
            if (found := self._kept.get(token)) is None:
                with file.opened(f"{name!r} in ") as opened:
                    self._kept[token] = found = _listed(opened[name], layout, f"{name!r} in {file.shown!r}")
            while len(self._kept) > 1 and self._is_full():
                self._kept.popitem(last=False)
        return found

    def _is_full(self) -> bool:
        return len(self._kept) > KEPT_DATASETS or sum(len(own.numbers) for own in self._kept.values()) > KEPT_CHUNKS


def _listed(dataset: Any, layout: Layout, what: str) -> Addresses:
    cells = array("Q")
    dataset.id.chunk_iter(
        lambda chunk: cells.extend((chunk.byte_offset, chunk.size, chunk.filter_mask, *chunk.chunk_offset))
    )
    table = np.array(cells, np.uint64).view(np.int64).reshape(-1, 3 + len(layout.chunk)).T
    places, rests = np.divmod(table[3:], np.array(layout.chunk)[:, None])
    is_inside = (places < np.array(layout.grid)[:, None]).all(0)  # as HDF5 ignores the others
    numbers = np.ravel_multi_index(tuple(np.maximum(places[:, is_inside], 0)), layout.grid)
    order = np.argsort(numbers)
    if rests.any() or (table < 0).any() or not np.diff(numbers[order]).all():
        raise DamageError(f"{what} is damaged: its index of chunks is not valid")
    if layout.has_plain_edges:
        table[2, (table[3:].T + layout.chunk > layout.shape).any(1)] = (1 << len(layout.pipeline)) - 1
    return Addresses(numbers[order], *table[:3, is_inside][:, order])


KEPT_ADDRESSES = KeptAddresses()
