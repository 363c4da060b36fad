"""An xarray dataset as an append to a group, or as a region of it. xarray encodes each variable as the store has it."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray
import zarr

from shardpress.engine.bounds import Bound
from shardpress.errors import UsageError
from shardpress.formats.zarr.contents import Options, checked_data, refusals
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.numbers.settings import Settings, settings_of
from shardpress.formats.zarr.updates.changes import Update, box_of, indices_of
from shardpress.integrations.zarr.lossy_arrays import Tolerance, asked_of_stored, check_is_not_narrowed
from shardpress.integrations.zarr.narrow_encodings import check_meanings_agree, check_times_agree, checked
from shardpress.integrations.zarr.xarray_writing import as_dataset, choose_storage, lengths_for
from shardpress.sources.xarray.bounds import Lossy
from shardpress.sources.xarray.kinds import as_floats
from shardpress.sources.xarray.losses import Loss, refuse_second_loss

AUTO = "auto"
COORDINATES = "coordinates"  # the attribute that lists them
ADVICE = "it is the store's, so write the whole dataset again with a wider one"
ONLY_IN_VERSION_3 = ("compressors", "compressor", "shards")


class _StoredGroup(xarray.backends.ZarrStore):  # type: ignore[misc]
    def encode(self, variables: dict[str, Any], attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        for name, variable in variables.items():
            # xarray gives stored floats a `_FillValue` of NaN, and then finds that at odds with a `missing_value`.
            marker = variable.encoding.get("_FillValue")
            if name in self.array_keys() and "missing_value" in variable.encoding and marker != marker:
                variable.encoding = variable.encoding | {"_FillValue": None}
        encoded, attributes = super().encode(variables, attributes)
        for name, variable in variables.items():
            if name in self.array_keys():
                stored = self.open_store_variable(name).attrs
                check_times_agree(name, variable, encoded[name], stored)
                check_meanings_agree(name, variable.attrs, stored)
                encoded[name] = checked(name, variable, encoded[name], ADVICE)
            else:
                encoded[name] = checked(name, variable, encoded[name])
        return encoded, attributes

    def set_attributes(self, attributes: dict[str, Any]) -> None:
        """Add to the group's attributes. xarray would drop those that the new dataset lacks."""
        stored = self.zarr_group.attrs.asdict()
        merged = stored | attributes
        if all(isinstance(own.get(COORDINATES), str) for own in (stored, attributes)):
            merged[COORDINATES] = " ".join(sorted({*stored[COORDINATES].split(), *attributes[COORDINATES].split()}))
        super().set_attributes(merged)


class _Collector:
    """Takes the place of the writer to which xarray gives each encoded variable, its Zarr array and its slices."""

    def __init__(self, update: Update, fixed: Collection[str]) -> None:
        """`fixed` names the stored coordinates that label both the old items and the new, and so must stay."""
        self._update, self._fixed = update, fixed

    def add(self, source: Any, target: Any, region: tuple[slice, ...]) -> None:
        if target.basename in self._fixed:
            self._check_is_stored(source, target)
            return
        what = f"the variable {target.basename!r}"
        data = np.asarray(source) if source.dtype.hasobject else checked_data(source, what)
        self._update.add(target.basename, what, data, box_of(region, target.shape), target)

    def _check_is_stored(self, source: Any, target: Any) -> None:
        name, given = target.basename, xarray.DataArray(source).to_numpy()
        with self._update.location.stock_errors(name):
            stored = target[...]
        if not np.array_equal(given, stored, equal_nan=given.dtype.kind in "fc"):
            raise UsageError(
                f"the coordinate {name!r} differs from the stored one, which labels the stored items; align the "
                f"dataset with the store, or call drop_vars({name!r}) if the stored values suit it too"
            )


def readable_dataset(given: Any, options: Options) -> Any:
    """Return a dataset of our own whose arrays any thread may read, since the caller's stream is waited for here."""
    dataset = as_dataset(given, options)
    for name, variable in dataset.variables.items():
        if variable.chunks is None and name not in dataset.xindexes:
            variable.data = data = variable.data
            if hasattr(data, "__cuda_array_interface__"):
                checked_data(data, f"the variable {name!r}")
    return dataset


def dataset_update(
    dataset: Any, options: Options, tolerance: Tolerance, append_dim: Any, region: Any, location: Location
) -> Update:
    update, dataset = Update(location), dataset.copy()
    zarr_format = update.open(zarr.Group).metadata.zarr_format
    slices: dict[Hashable, slice] = {}
    with location.stock_errors():
        group = _StoredGroup.open_group(
            update.overlay,
            mode="a" if region is None else "r+",
            group=location.path or None,
            append_dim=append_dim,
            write_region=None if region is None else slices,
            safe_chunks=False,
            zarr_format=zarr_format,
        )
    arrays = dict(group.arrays())
    try:
        dimensions = {name: group.open_store_variable(name).dims for name in arrays}
    except KeyError:
        raise UsageError(f"{location.objects.shown()!r} has arrays without names for their dimensions") from None
    # Only the stored array tells whether a loss would be a second one.
    lossy = replace(tolerance.options, allow_second_loss=True).lossy_in(dataset)
    if region is not None:
        slices |= _slices_of(region, dataset, group, location)
        dataset = dataset.drop_vars(list(dataset.indexes))  # which xarray never changes in a region
        if new := [name for name in dataset.variables if name not in arrays]:
            raise UsageError(f"the store has no variable {new[0]!r}, and a region cannot add one")
    elif not any(append_dim in names for names in dimensions.values()) or append_dim not in dataset.dims:
        raise UsageError(f"append_dim must be a dimension of both the store and the dataset, not {append_dim!r}")
    update.note({name: arrays[name] for name in dataset.variables if name in arrays})
    bounds = _apply_bounds(dataset, arrays, lossy, tolerance)
    for name, variable in dataset.variables.items():
        if name in arrays:
            update.warn_of_unused(f"the variable {name!r}", arrays[name], *lengths_for(dimensions[name], options))
            continue
        if isinstance(choose_storage(name, variable, options, bounds), Settings) and zarr_format == 2:
            raise UsageError(f"a Zarr v2 group takes none of our codecs, which the new variable {name!r} would need")
        for key in ONLY_IN_VERSION_3 if zarr_format == 2 else ():
            variable.encoding.pop(key, None)
    shared = [name for name in dataset.coords if name in arrays and append_dim not in dimensions[name]]
    with refusals("xarray"):
        dataset.dump_to_store(group, writer=_Collector(update, shared if region is None else ()))
    for change in update.changes:
        if change.name in arrays:
            asked = asked_of_stored(lossy.get(change.name))
            earlier = Loss.recorded_in(dataset.variables[change.name].attrs)
            tolerance.check_change(update, change, asked, earlier, region is not None)
    if region is None:
        shapes = {name: array.shape for name, array in arrays.items()}
        shapes |= {change.name: change.array.shape for change in update.changes}
        _check_lengths({name: variable.dims for name, variable in dataset.variables.items()} | dimensions, shapes)
    return update


def _apply_bounds(
    dataset: Any, arrays: Mapping[str, Any], lossy: Mapping[Hashable, Lossy], tolerance: Tolerance
) -> dict[str, Bound]:
    """Return the bounds of the new variables. Those that are stored within a bound become floats, as they are there."""
    new = {name: own for name, own in lossy.items() if name not in arrays}
    for name, own in () if tolerance.options.allow_second_loss else new.items():
        refuse_second_loss(own.variable.attrs, f"the variable {name!r}")
    for name in arrays.keys() & dataset.data_vars.keys():
        if (settings := settings_of(arrays[name])) and settings.is_lossy:
            dataset[name] = floats = as_floats(dataset.variables[name])
            check_is_not_narrowed(floats.dtype, arrays[name].dtype, f"the variable {name!r}")
    return tolerance.for_new_variables(dataset, new)


def _check_lengths(dimensions: Mapping[str, tuple[Hashable, ...]], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse an append after which xarray could not open the group. It makes such a one itself without a word."""
    first: dict[Hashable, tuple[str, int]] = {}
    for name, shape in sorted(shapes.items()):
        for dimension, length in zip(dimensions[name], shape, strict=True):
            other, its = first.setdefault(dimension, (name, length))
            if its != length:
                raise UsageError(
                    f"the append would leave {other!r} with a length of {its} along {dimension!r}, and {name!r} with "
                    f"{length}; it must extend every stored variable that has the dimension, and can add no such one"
                )


def _slices_of(region: Any, dataset: Any, group: Any, location: Location) -> dict[Hashable, slice]:
    region = dict.fromkeys(dataset.dims, AUTO) if isinstance(region, str) and region == AUTO else region
    if not isinstance(region, Mapping) or set(region) - set(dataset.dims):
        names = ", ".join(map(str, dataset.dims))
        raise UsageError(f"region must be {AUTO!r}, or map some of the dimensions {names} to slices, not {region!r}")
    apart = [name for name, variable in dataset.variables.items() if not set(region) & set(variable.dims)]
    if region and apart:
        raise UsageError(f"some variables have none of the region's dimensions; call drop_vars({apart!r}) first")
    slices = {
        dimension: _located(dimension, dataset, group, location) if isinstance(part, str) and part == AUTO else part
        for dimension, part in region.items()
    }
    for part in slices.values():
        indices_of(part, 0)
    return slices


def _located(dimension: Hashable, dataset: Any, group: Any, location: Location) -> slice:
    """Find the dataset's coordinate in the stored one. A dimension that has none starts at 0."""
    if dimension not in dataset.variables:
        return slice(0, dataset.sizes[dimension])
    refusal = f"the region of {dimension!r} cannot be found"
    if dimension not in group.array_keys():
        raise UsageError(f"{refusal}, since the store has no such coordinate")
    with location.stock_errors(str(dimension)):
        stored = xarray.decode_cf(xarray.Dataset({dimension: group.open_store_variable(dimension)})).indexes[dimension]
    if not stored.is_unique:
        raise UsageError(f"{refusal}, since the stored coordinate has a value twice")
    found = stored.get_indexer(dataset[dimension].data)
    if (found < 0).any():
        raise UsageError(f"{refusal}, since the store lacks the value {dataset[dimension].data[found.argmin()]}")
    if (np.diff(found) != 1).any():
        raise UsageError(f"{refusal}, since its values do not follow each other in the store")
    return slice(int(found[0]), int(found[-1]) + 1) if found.size else slice(0, 0)
