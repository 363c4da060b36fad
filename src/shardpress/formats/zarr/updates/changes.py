"""What an update is to write. Zarr and xarray work that out on an overlay of the store, which leaves it as it is."""

import json
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import zarr

from shardpress.arrays.view import Box, Shape, shape_of
from shardpress.errors import ReplacedError, StorageError, UsageError
from shardpress.formats.zarr.contents import Options, refusals
from shardpress.formats.zarr.hierarchy import METADATA
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.whole_arrays import WHOLE, WholeArray, mark_of, whole_arrays
from shardpress.storage.paths import joined
from shardpress.storage.zarr.overlay_store import OverlayStore


@dataclass(frozen=True)
class Change:
    """New items for a box of one array."""

    name: str
    """Where the array lies below the place of the update. It is empty if that is the array itself."""
    what: str
    data: Any
    """A Dask array, a `View`, or a NumPy array of strings that have no fixed size."""
    box: Box
    array: Any
    """Zarr's array, as it will be."""
    old_shape: Shape | None
    """None if the array is new."""
    whole: WholeArray | None

    @property
    def is_hidden(self) -> bool:
        """Tell whether the items lie outside the stored shape, where no reader sees them before the commit."""
        return self.old_shape is None or any(map(operator.ge, (axis.start for axis in self.box), self.old_shape))

    @property
    def document(self) -> str:
        return joined(self.name, document_of(self.array))


@dataclass
class Update:
    location: Location
    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.overlay = OverlayStore(self.location.store)
        self._found: dict[str, tuple[Shape, WholeArray | None]] = {}
        self._documents: dict[str, bytes | None] = {}

    def open(self, kind: type) -> Any:
        """Return zarr's array or group at that place, by its own metadata, since the consolidated may be stale."""
        location, shown = self.location, self.location.objects.shown()
        with location.stock_errors():
            node = zarr.open(self.overlay, path=location.path, mode="r+", zarr_format=stored_format(location))
            if isinstance(node, zarr.Group):
                node = zarr.open_group(self.overlay, path=location.path, mode="r+", use_consolidated=False)
        if not isinstance(node, kind):
            held, wanted = ("a group", "an xarray dataset") if kind is zarr.Array else ("an array", "a bare array")
            raise UsageError(f"{shown!r} is {held}, which takes {wanted}; name another place with path=")
        return node

    def note(self, arrays: Mapping[str, Any]) -> None:
        """Note the stored arrays that may change, by their names, before any is resized."""
        objects = self.location.objects
        wholes = whole_arrays(objects, arrays)
        for name, array in arrays.items():
            self._found[name] = tuple(array.shape), wholes.get(name)
            key = joined(name, document_of(array))
            self._documents[key] = objects.read(key)

    def add(self, name: str, what: str, data: Any, box: Box, array: Any) -> None:
        old_shape, whole = self._found.get(name, (None, None))
        self.changes.append(Change(name, what, data, box, array, old_shape, whole))
        is_whole = whole.is_current if whole else old_shape is None and array.metadata.zarr_format == 3
        if is_whole and old_shape != tuple(array.shape):
            self.overlay.written[joined(array.path, WHOLE)] = mark_of(array)

    def warn_of_unused(self, what: str, array: Any, chunks: Any, shards: Any) -> None:
        """Warn if the call asks for other shapes than a stored array has. A length of None asks for nothing."""
        for option, wish, stored in (("chunks", chunks, array.chunks), ("shards", shards, array.shards)):
            if isinstance(wish, bool):
                is_met = wish == bool(stored)
            else:
                pairs = zip(wish or (), stored or [None] * array.ndim, strict=False)
                is_met = all(length in (None, size) for length, size in pairs)
            if not is_met and array.ndim:
                self.warnings.append(f"{what} keeps its stored {option}, which are {stored}")

    def check_is_as_found(self) -> None:
        """Refuse if another writer has replaced or resized one of the arrays since they were noted."""
        objects = self.location.objects
        for key, then in self._documents.items():
            if (now := objects.read(key)) != then and _without_attributes(now) != _without_attributes(then):
                raise ReplacedError(
                    f"{objects.shown(key)!r} was changed by another writer during this write; "
                    "an append or an overwrite must have the store to itself"
                )


def document_of(array: Any) -> str:
    return METADATA if array.metadata.zarr_format == 3 else ".zarray"


def stored_format(location: Location) -> Any:
    """Return the Zarr format of the array or group at that place, or refuse if there is none."""
    for name, zarr_format in ((METADATA, 3), (".zarray", 2), (".zgroup", 2)):
        if location.objects.read(name) is not None:
            return zarr_format
    raise StorageError(
        f"{location.objects.shown()!r} holds no Zarr array or group; write it first without append_dim and region"
    )


def _without_attributes(document: bytes | None) -> str | None:
    return json.dumps(json.loads(document) | {"attributes": None}, sort_keys=True) if document else None


def array_update(data: Any, options: Options, append_dim: object, region: object, location: Location) -> Update:
    """Describe an append to a bare array, or a write to a region of it. `data` is as `checked_data` returns it."""
    update, what, shape = Update(location), "the array", tuple(map(int, data.shape))
    array = update.open(zarr.Array)
    update.note({"": array})
    if append_dim is None:
        box = box_of(region, array.shape)
    else:
        axis = _axis_of(append_dim, array)
        added = range(array.shape[axis], array.shape[axis] + (shape[axis] if len(shape) == array.ndim else 0))
        box = tuple(added if own == axis else range(length) for own, length in enumerate(array.shape))
    if shape_of(box) != shape:
        where = "a region of the shape" if append_dim is None else f"the axis {append_dim!r} of the stored shape"
        raise UsageError(
            f"an array of the shape {shape} does not fit {where} {shape_of(box) if append_dim is None else array.shape}"
        )
    if append_dim is not None:
        with refusals("zarr"):
            array.resize(tuple(axis.stop for axis in box))
            if options.attrs:
                array = array.update_attributes(array.attrs.asdict() | dict(options.attrs))
    update.warn_of_unused(what, array, *options.wishes(array.ndim))
    update.add("", what, data, box, array)
    return update


def _axis_of(append_dim: Any, array: Any) -> int:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    if isinstance(append_dim, str) and append_dim in names:
        return list(names).index(append_dim)
    is_number = hasattr(append_dim, "__index__") and not isinstance(append_dim, bool)
    if not is_number or not -array.ndim <= append_dim < array.ndim:
        raise UsageError(f"append_dim must be one of the stored array's {array.ndim} axes, not {append_dim!r}")
    return int(append_dim % array.ndim)


def box_of(region: object, shape: Shape) -> Box:
    """Return the items that slices choose. Further axes are taken whole, as NumPy takes them."""
    slices = (region,) if isinstance(region, slice) else region
    if not isinstance(slices, tuple | list) or len(slices) > len(shape):
        raise UsageError(f"region must be a tuple of up to {len(shape)} slices, not {region!r}")
    return tuple(map(indices_of, (*slices, *[slice(None)] * (len(shape) - len(slices))), shape))


def indices_of(part: Any, length: int) -> range:
    is_run = isinstance(part, slice) and part.step in (None, 1)
    if is_run and all(end is None or hasattr(end, "__index__") for end in (part.start, part.stop)):
        return range(length)[slice(part.start, part.stop)]
    raise UsageError(f"a region is made of slices of whole numbers without a step, not {part!r}")
