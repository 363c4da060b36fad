"""The bounds of a write: which arrays get one, and what a stored array's bound allows."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from shardpress.api.array_bounds import absolute_bounds
from shardpress.codecs.codec import Codec
from shardpress.engine.bounds import Bound, Bounds
from shardpress.errors import UsageError, checked_flag
from shardpress.formats.zarr.numbers.settings import Settings, settings_of
from shardpress.formats.zarr.updates.changes import Change, Update
from shardpress.sources.marked_arrays import loss_of
from shardpress.sources.xarray import kinds
from shardpress.sources.xarray.bounds import BY_VARIABLE, Lossy, VariableBounds
from shardpress.sources.xarray.losses import Loss, refuse_second_loss, with_loss


@dataclass(frozen=True)
class Tolerance:
    options: VariableBounds
    client: Any
    """It measures the ranges of Dask arrays."""

    @classmethod
    def checked(cls, options: VariableBounds, codec: Codec, client: Any) -> Self:
        """A codec may bring a bound of its own."""
        checked_flag(options.allow_second_loss, "allow_second_loss")
        own: dict[str, Any] = Bound.of_codec(codec).to_dict()
        if own and (given := [name for name in BY_VARIABLE if getattr(options, name) is not None]):
            raise UsageError(f"the codec has a bound of its own, so give no {given[0]}")
        return cls(replace(options, **own), client)

    def of_array(self, data: Any) -> Bound:
        """Return what is asked for a bare array. A share of its range is left as it is."""
        own = self.options
        bounds = Bounds.checked(own.error_bound, own.relative_error, own.range_error, own.fill_value)
        bounds.refuse_names("a bare array")
        if bounds.given and not bounds:
            raise UsageError("fill_value is for data with an error bound; without one, all values are kept")
        if bounds and (data.dtype.kind != "f" or not 2 <= data.dtype.itemsize <= 8):
            raise UsageError(f"an error bound applies to real floats of 16 to 64 bits, not to {data.dtype}")
        return bounds.shared

    def for_new_array(self, source: Any, data: Any, attrs: Mapping[str, Any] | None) -> tuple[Bound, dict[str, Any]]:
        """Return a bare array's absolute or relative bound, and the attributes that record it."""
        attrs = loss_of(source).attrs | dict(attrs or {})
        if (bound := self.of_array(data)) and not self.options.allow_second_loss:
            refuse_second_loss(attrs, "the array")
        bound = absolute_bounds({"": source}, {"": bound}, self.client).get("", Bound())
        return bound, with_loss(attrs, bound.error_bound, bound.relative_error)

    def for_new_variables(self, dataset: Any, lossy: Mapping[Hashable, Lossy]) -> dict[str, Bound]:
        """Return their bounds, and give the dataset's variables the form in which they are stored."""
        arrays = {str(name): own.variable.data for name, own in lossy.items()}
        bounds = absolute_bounds(arrays, {str(name): _bound_in(own) for name, own in lossy.items()}, self.client)
        for name, bound in bounds.items():
            variable = lossy[name].variable.copy(deep=False, data=arrays[name])
            variable.attrs = with_loss(variable.attrs, bound.error_bound, bound.relative_error)
            variable.encoding = _without_other_markers(variable, bound.fill_value)
            dataset[name] = variable
        return bounds

    def check_change(self, update: Update, change: Change, asked: Bound, earlier: Loss, is_region: bool) -> None:
        """Refuse new items that a stored array cannot hold as it promises. `earlier` is what they have lost already.

        The array keeps its codec, and so its bound. An append raises the one in its attributes if it must.
        """
        settings, what = settings_of(change.array), change.what
        kept = _loss_by_codec(change.array)
        if settings and kept:
            _check_is_held(change, settings, asked)
            if not self.options.allow_second_loss:
                refuse_second_loss(earlier.attrs, what)
        elif asked:
            update.warnings.append(f"{what} is stored exactly, and stays so")
        recorded = Loss.recorded_in(change.array.attrs.asdict())
        needed = Loss(*map(max, recorded, earlier.then(kept)))
        if earlier and needed != recorded:
            if is_region:
                raise UsageError(
                    f"{what} has lost more than the store's attributes would admit, and a region cannot change those;"
                    " start from the original, or write the whole store again"
                )
            change.array.update_attributes(change.array.attrs.asdict() | needed.attrs)


def _bound_in(lossy: Lossy) -> Bound:
    return Bound(**{lossy.option: lossy.value}, fill_value=lossy.fill_value)


def asked_of_stored(lossy: Lossy | None) -> Bound:
    """A marker in the encoding asks for nothing, since xarray stores NaN as the stored array's marker."""
    if lossy is None:
        return Bound()
    is_masked = lossy.fill_value in kinds.fill_values_in(lossy.variable.encoding, lossy.variable.dtype)
    return _bound_in(lossy._replace(fill_value=None) if is_masked else lossy)


def with_stored_loss(attrs: Mapping[str, Any], array: Any) -> dict[str, Any]:
    """Add the bound of the codec of one of zarr's arrays to its attributes. Stock zarr records none there."""
    return _loss_by_codec(array).attrs | dict(attrs)


def _loss_by_codec(array: Any) -> Loss:
    settings = settings_of(array)
    return Loss(settings.error_bound or 0.0, settings.relative_error or 0.0) if settings else Loss()


def check_is_not_narrowed(given: np.dtype[Any], stored: np.dtype[Any], what: str) -> None:
    if given.kind == "f" and given.itemsize > stored.itemsize:
        raise UsageError(f"{what} is stored as {stored} within a bound, to which a cast would add; cast it first")


def _check_is_held(change: Change, stored: Settings, asked: Bound) -> None:
    """A share of a range asks for nothing here: the store keeps the absolute bound of its first write."""
    what, dtype = change.what, change.array.dtype
    check_is_not_narrowed(change.data.dtype, dtype, what)
    for option in ("error_bound", "relative_error"):
        if (wanted := getattr(asked, option)) and wanted < (getattr(stored, option) or np.inf):
            kind = "error_bound" if stored.error_bound else "relative_error"
            held = f"{kind}={getattr(stored, kind)}"
            raise UsageError(f"{what} keeps its stored {held}, which does not ensure {option}={wanted}")
    if asked.fill_value is not None and dtype.type(asked.fill_value) != dtype.type(stored.fill_value):
        raise UsageError(f"{what} keeps its stored fill value, {stored.fill_value}, and would round {asked.fill_value}")


def _without_other_markers(variable: Any, fill_value: float | None) -> dict[str, Any]:
    """xarray stores NaN as the encoding's marker. The codec would round any but its own, so then NaN stays NaN."""
    markers = set(kinds.fill_values_in(variable.encoding, variable.dtype))
    dropped = ("fill_value", "dtype", *(() if markers <= {fill_value} else kinds.MARKERS))
    return {key: value for key, value in variable.encoding.items() if key not in dropped}
