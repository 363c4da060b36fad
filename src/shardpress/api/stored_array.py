"""An array in a dataset, which is read when it is indexed."""

import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from shardpress.api.load import Load
from shardpress.arrays.indexing import parse_index
from shardpress.arrays.interchange import view_to_fill
from shardpress.arrays.layout import Layout
from shardpress.arrays.libraries import NUMPY, Blank, allocate, choose_library
from shardpress.arrays.pieces import pieces_of
from shardpress.arrays.view import Box, Shape, View, shape_of, whole
from shardpress.cuda.device import HOST, Device
from shardpress.cuda.discovery import device_named
from shardpress.engine.bounds import Bound
from shardpress.errors import UsageError
from shardpress.formats.dataset.entries import ARRAY, Entry, stated_bound
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.operations.load import NamedPiece

Wanted = Mapping[str, tuple["StoredArray", Any]]
"""Arrays by name, each with its `out` or None."""


@dataclass(frozen=True, repr=False, eq=False)
class StoredArray:
    """A lazy array. An index of integers, slices, `...` and `None` decodes only the chunks that it needs."""

    name: str
    _reader: DatasetReader
    _layout: Layout
    _entry: Entry
    _start: int
    """In the entry."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype

    @property
    def shape(self) -> Shape:
        return self._layout.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._layout.nbytes

    @property
    def error_bound(self) -> float | None:
        """How far a value may be from its original, if it was stored with `error_bound` or `range_error`."""
        return self._bound.error_bound

    @property
    def relative_error(self) -> float | None:
        """The same as a share of the value's magnitude, if it was stored with `relative_error`."""
        return self._bound.relative_error

    @cached_property
    def _bound(self) -> Bound:
        """A `.npy` file, or an array of an earlier release, states none. The recipe of its first shard has it."""
        if (stated := stated_bound(self._entry)) is not None:
            return stated
        if not (self.nbytes and self._reader.manifest.root.lossy) or self._entry.extents is not None:
            return Bound()
        return Bound.of_codec(self._reader.recipe_at(self._entry.offset + self._start).codec)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of no dimensions has no length")
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        result = self._read(index, HOST, choose_library(None, self._layout.library))
        has_ellipsis = any(key is Ellipsis for key in (index if isinstance(index, tuple) else [index]))
        is_scalar = isinstance(result, np.ndarray) and not (result.shape or has_ellipsis)
        return result[()] if is_scalar else result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise UsageError("a stored array cannot be read without a copy")
        return np.asarray(load_of(self._reader, {self.name: (self, None)}, "cpu", NUMPY).run()[self.name], dtype)

    def __repr__(self) -> str:
        return f"<StoredArray {self.name!r}: {self.dtype} of shape {self.shape}>"

    def _read(self, index: Any, device: Device, library: str, *, is_own_task: bool = False) -> Any:
        chosen, shape = parse_index(index, self.shape)
        with device.activate():
            blank = allocate(device, shape, self.dtype, "C", library)
        target = View.packed(device, blank.view.memory, shape_of(chosen), self.dtype)
        return Load(self._reader, self._pieces(chosen, target), blank.finish).run(is_own_task=is_own_task)

    @property
    def _tie(self) -> object:
        """Equal for arrays that were one in memory. Like hard links, they must also agree in their bytes' places."""
        entry = self._entry
        if entry.kind != ARRAY or not entry.link:
            return self
        return entry.link, entry.offset, tuple(entry.extents or ()), self._layout

    def _pieces(self, chosen: Box, target: View) -> Iterator[NamedPiece]:
        self._reader.manifest.check_tiles(self.name, self._layout)
        return (
            (self._entry, piece) for piece in pieces_of(self._layout, self._entry.offset + self._start, chosen, target)
        )


def load_of(
    reader: DatasetReader,
    wanted: Wanted,
    device: object,
    library: str | None,
    scalars: Container[str] = (),
    build: Callable[[dict[str, Any]], Any] = dict,
) -> Load[Any]:
    """Plan one pass over a dataset's shards. `scalars` stay on the host, and `build` arranges the arrays by name."""
    choose_library(library, None)
    place = None if device is None else device_named(device)
    # Tied arrays share one blank, unless each has its own `out`.
    keys = {name: array._tie if out is None and name not in scalars else name for name, (array, out) in wanted.items()}
    blanks: dict[object, Blank] = {}
    fills: dict[object, tuple[StoredArray, View]] = {}
    for name, (array, out) in wanted.items():
        if (key := keys[name]) not in blanks:
            blanks[key] = blank = _blank_for(array, out, *((None, NUMPY) if name in scalars else (place, library)))
            # Memory that is the `out` of several names is filled once, from the last, as by PyTorch's load_state_dict.
            fills[key if out is None else blank.view.identity] = array, blank.view

    def result() -> Any:
        arrays = {key: blank.finish() for key, blank in blanks.items()}
        return build({name: arrays[key] for name, key in keys.items()})

    return Load(reader, chain(*(array._pieces(whole(array.shape), view) for array, view in fills.values())), result)


def _blank_for(array: StoredArray, out: Any, place: Device | None, library: str | None) -> Blank:
    layout = array._layout
    if out is None:
        place = place or HOST
        with place.activate():
            return allocate(place, layout.shape, layout.dtype, layout.order, choose_library(library, layout.library))
    view = view_to_fill(out, layout.shape, layout.dtype, f"the out for {array.name!r}")
    if place not in (None, view.device):
        raise UsageError(f"the out for {array.name!r} is on {view.device.label}, but the device given is another")
    return Blank(view, lambda: out)
