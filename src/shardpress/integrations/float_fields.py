"""Finding the float variables of netCDF, HDF5, Zarr and `.npy` sources, for `analyze`. No values are read here."""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardpress.cuda.discovery import is_installed
from shardpress.display import one_line, some_of
from shardpress.engine.context import JobContext
from shardpress.errors import CancelledError, ShardpressError, UsageError
from shardpress.operations.analyze.curves import Field
from shardpress.sizes import MIB, format_size
from shardpress.sources import npy
from shardpress.sources.files import Source, SourceReader
from shardpress.sources.marked_arrays import loss_of
from shardpress.sources.signatures import SIGNATURES
from shardpress.sources.xarray import kinds
from shardpress.sources.xarray.bounds import VariableBounds, path_of
from shardpress.sources.xarray.losses import Loss

MOST_SOURCES, MOST_VARIABLES = 16, 12
MOST_FETCHED_NBYTES = 256 * MIB
SUFFIXES = (npy.SUFFIX, ".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf", ".hdf5", ".he5")
ZARR_DOCUMENTS = ("zarr.json", ".zgroup", ".zarray")
MAGICS = (*SIGNATURES["HDF5"][1], *SIGNATURES["netCDF"][1])


@dataclass(frozen=True)
class FieldFinder:
    names: Sequence[str]
    """Those of the variables that are asked for. Without any, the largest are taken."""
    storage_options: Mapping[str, Any] | None
    held: ExitStack
    """It closes the files."""

    def __call__(self, files: Sequence[Source], context: JobContext) -> list[list[Field]]:
        """Return each variable as its fields, one for each source that has it."""
        places = _places_among(files)
        if len(places) > MOST_SOURCES:
            context.warn(f"error bounds were tried on {MOST_SOURCES} of the {len(places):,} sources")
            places = [places[len(places) * part // MOST_SOURCES] for part in range(MOST_SOURCES)]
        variables: dict[object, list[Field]] = {}
        for place in places:
            try:
                found = list(self._in_store(place) if isinstance(place, str) else self._in_file(place))
            except CancelledError:
                raise
            except (ShardpressError, OSError, ValueError) as error:  # the codecs can still be tried on its bytes
                shown = place if isinstance(place, str) else place.path
                context.warn(f"no error bounds were tried on {shown!r}: {one_line(error)}")
                continue
            for field in found:
                if field.nbytes:
                    variables.setdefault((field.name or field.source, field.values.dtype.name), []).append(field)
        return self._chosen(list(variables.values()), context)

    def _chosen(self, variables: list[list[Field]], context: JobContext) -> list[list[Field]]:
        known = [fields[0].name for fields in variables]
        for name in self.names:
            if not any(_is_called(own, name) for own in known):
                there = some_of(list(filter(None, known))) or "none"
                raise UsageError(f"there is no variable {name!r} that takes a bound; those that do are {there}")
        if self.names:
            return [own for own in variables if any(_is_called(own[0].name, name) for name in self.names)]
        variables.sort(key=lambda fields: -sum(field.nbytes for field in fields))
        if left := [fields[0].name or fields[0].source for fields in variables[MOST_VARIABLES:]]:
            context.warn(f"no error bounds were tried on the smaller {some_of(left)}; name them with --variable")
        return variables[:MOST_VARIABLES]

    def _in_file(self, source: Source) -> Iterator[Field]:
        head = _read(source, 0, min(source.size, npy.MAX_HEADER_NBYTES)).tobytes()
        if head.startswith(MAGICS):
            yield from self._in_groups(source.path)
        elif (header := npy.parse_header(head)) and _takes_bound(layout := header.layout):
            if source.size < header.offset + layout.nbytes:
                raise UsageError("it is shorter than its header says")
            if not source.remote:
                data = np.memmap(source.path, np.uint8, "r")[header.offset :][: layout.nbytes]
            elif layout.nbytes <= MOST_FETCHED_NBYTES:
                data = _read(source, header.offset, layout.nbytes)
            else:
                raise UsageError(f"a .npy file of over {format_size(MOST_FETCHED_NBYTES)} must be a local one for that")
            yield Field(source.path, "", data.view(layout.dtype).reshape(layout.in_c_order().shape))

    def _in_store(self, place: str) -> Iterator[Field]:
        from shardpress.integrations.zarr import from_zarr, require_zarr

        require_zarr()
        import zarr

        from shardpress.formats.zarr.locations import Location

        location = Location.of(place, None, self.storage_options, writes=False)
        with location.stock_errors():
            node = zarr.open(location.store, path=location.path, mode="r")
        if isinstance(node, zarr.Group):
            yield from self._in_groups(place)
        elif _takes_bound(node):
            values = from_zarr(place, storage_options=self.storage_options)
            fill_value = float(node.fill_value) if node.fill_value and np.isfinite(node.fill_value) else None
            yield Field(place, "", values, None, fill_value, bool(loss_of(values)))

    def _in_groups(self, place: str) -> Iterator[Field]:
        """A variable that is asked for by name may be one that a bound for all would leave alone."""
        if not is_installed("xarray"):
            raise UsageError(
                "its variables need the package xarray; install shardpress with the hdf5 or the zarr extra"
            )
        from shardpress.integrations.xarray.opening import datasets_in

        decoding = {"decode_times": False, "decode_timedelta": False}
        keywords = {"storage_options": self.storage_options}
        groups = {path.strip("/"): own for path, own in datasets_in(place, decoding, keywords, with_inner=True).items()}
        coordinates = kinds.coordinates_of(groups.values())
        for dataset in groups.values():
            self.held.callback(dataset.close)
        wanted = {
            f"/{path_of(group, name)}": 1.0
            for group, dataset in groups.items()
            for name, variable in dataset.data_vars.variables.items()
            if name not in coordinates and not kinds.why_exact(variable)
            if self.names or not kinds.looks_like_coordinate(group, name, variable)
        }
        chosen = VariableBounds(error_bound=wanted, allow_second_loss=True).lossy_among(groups)
        for (group, name), lossy in chosen.items():
            # A plain name would also mean the variables of that name in the other groups.
            is_shared = not group and any(name in own.variables for own in groups.values() if own is not groups[""])
            attrs, path = lossy.variable.attrs, "/" * is_shared + path_of(group, name)
            units = attrs.get("units", attrs.get("Units"))
            has_lost = bool(Loss.recorded_in(attrs))
            yield Field(
                place, path, lossy.variable, units if isinstance(units, str) else None, lossy.fill_value, has_lost
            )


def _places_among(files: Sequence[Source]) -> list[str | Source]:
    """List the outermost Zarr stores, and the other files that may hold arrays. A few are looked at, however named."""
    folders = {
        posixpath.dirname(file.path) or os.curdir for file in files if os.path.basename(file.path) in ZARR_DOCUMENTS
    }
    stores: list[str] = []
    for folder in sorted(folders, key=lambda folder: folder.split("/")):
        stores += [] if stores and folder.startswith(f"{stores[-1]}/") else [folder]
    return [
        *stores,
        *(file for file in files if file.suffix in SUFFIXES or (len(files) <= MOST_SOURCES and not stores)),
    ]


def _is_called(path: str, name: str) -> bool:
    return bool(path) and (name.removeprefix("/") == path.removeprefix("/") or name == posixpath.basename(path))


def _takes_bound(array: Any) -> bool:
    return bool(array.dtype.kind == "f" and array.dtype.itemsize <= 8 and array.shape)


def _read(source: Source, offset: int, nbytes: int) -> Any:
    with SourceReader() as reader:
        reader.read([(source, offset, data := np.empty(nbytes, np.uint8))])
        reader.finish()
    return data
