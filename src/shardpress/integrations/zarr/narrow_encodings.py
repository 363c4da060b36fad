"""Refusing an xarray `encoding` that would change the values.

An encoding outlives the values that it was made for, as after `concat`, and xarray casts to it without looking.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array
import numpy as np
import xarray
from dask.array.utils import meta_from_array
from xarray.coding.times import CFDatetimeCoder, CFTimedeltaCoder
from xarray.coding.variables import CFScaleOffsetCoder

from shardpress.arrays.interchange import is_dask_array
from shardpress.cuda.device import Array
from shardpress.errors import UsageError
from shardpress.formats.zarr.contents import refusals
from shardpress.integrations.chunked.unpacking import MARKERS, markers_in

PACKING = ("scale_factor", "add_offset")
NARROWING = ("dtype", "units", "_Unsigned", *PACKING, *MARKERS)
ADVICE = "change it, or call drop_encoding() first"
NO_TIME = np.iinfo(np.int64).min  # NaT, once xarray has made it a number


def checked(name: str, variable: Any, encoded: Any, advice: str = ADVICE) -> Any:
    """Check and return `encoded`, which xarray has made of `variable`. A Dask array is checked as it is computed."""
    added = {key: value for key, value in encoded.attrs.items() if key not in variable.attrs}
    narrowing = {key: variable.encoding[key] for key in NARROWING if key in variable.encoding}
    is_unchanged = encoded.dtype == variable.dtype and not markers_in(added) and not added.keys() & PACKING
    if not narrowing or is_unchanged or encoded.dtype.hasobject or "_Encoding" in added:
        return encoded
    check = _Check(name, narrowing, added, encoded.dtype, advice)
    if not (is_lazy := is_dask_array(encoded.data)):
        variable = variable.compute()
    elif check.is_time:
        in_units = variable.data.map_blocks(
            partial(check.units, variable.encoding), meta=meta_from_array(variable.data)
        )
        variable = variable.copy(data=in_units)
        encoded = xarray.backends.zarr.encode_zarr_variable(variable)
    wanted = CFScaleOffsetCoder().encode(_with_times_as_numbers(variable)).data
    arrays = variable.data, wanted, encoded.data
    if is_lazy:
        data = dask.array.map_blocks(check.values, *arrays, meta=meta_from_array(encoded.data))
    else:
        data = check.values(*arrays)
    return xarray.Variable(encoded.dims, data, encoded.attrs, encoded.encoding, fastpath=True)


def check_times_agree(name: str, variable: Any, encoded: Any, stored: Mapping[str, Any]) -> None:
    """Refuse times that would be read in other units than they were encoded in. `stored` is the array's attributes.

    xarray takes finer units for times that need them, and writes those numbers under the old units.
    """
    units, kept = encoded.attrs.get("units"), stored.get("units")
    if units is None:
        return
    if "units" in variable.attrs:  # the numbers are written as they are
        agrees = "units" not in variable.encoding or units == kept
    else:
        agrees = "units" in variable.encoding and _unit_of(units) == _unit_of(str(kept))
    if not agrees:
        held = f"is stored in {kept!r}" if "units" in variable.encoding else "is not stored as times"
        raise UsageError(
            f"the variable {name!r} {held}, and cannot hold times that need {units!r}; "
            "write the whole dataset again with those units in its encoding"
        )


def check_meanings_agree(name: str, given: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    """Refuse values whose attributes give them another meaning than the stored ones, which are those that stay."""
    for key in ("units", "calendar", "_Unsigned", *PACKING, *MARKERS):
        if key not in given or (key in ("units", "calendar") and key not in stored):
            continue
        own, kept = given[key], stored.get(key)
        if not np.array_equal(own, np.asarray(kept)) and np.array_equal(own, own):  # a marker of NaN changes no value
            raise UsageError(
                f"the variable {name!r} has {key}={own!r} where the store has {kept!r}; "
                "convert its values, or remove that attribute if they mean the same"
            )


def _with_times_as_numbers(variable: Any) -> Any:
    return CFTimedeltaCoder().encode(CFDatetimeCoder().encode(variable))


@dataclass(frozen=True)
class _Check:
    name: str
    encoding: dict[str, Any]
    added: dict[str, Any]
    """The attributes by which a reader will undo the encoding."""
    dtype: np.dtype[Any]
    advice: str

    @property
    def is_time(self) -> bool:
        return "units" in self.added

    def units(self, encoding: dict[str, Any], times: Array) -> Array:
        """Refuse times that are finer than their units. xarray changes those for times in memory, but cannot here."""
        if "units" in encoding:
            with refusals("xarray"):
                needed = _with_times_as_numbers(xarray.Variable("x", times.ravel(), encoding=encoding)).attrs["units"]
            if _unit_of(needed) != _unit_of(encoding["units"]):
                raise self._refusal(f"times that need {needed!r}")
        return times

    def values(self, given: Array, wanted: Array, stored: Array) -> Array:
        """Return `stored` if it reads back as `wanted`, which is `given` in the stored units."""
        with np.errstate(all="ignore"):
            stored = stored.astype(self.dtype, copy=False)  # xarray declares a dtype for lazy times, but gives another
            is_lost = self._is_lost(given, wanted, stored)
        if is_lost.any():
            raise self._refusal(f"the value {given.ravel()[int(is_lost.argmax())]}")
        return stored

    def _is_lost(self, given: Array, wanted: Array, stored: Array) -> Array:
        is_absent, reads_as_absent = self._is_absent(wanted), self._is_absent(stored)
        for marker in markers_in(self.added):
            reads_as_absent = reads_as_absent | (stored == np.asarray(marker).item())
        return (is_absent != reads_as_absent) | ~(is_absent | self._is_kept(given, wanted, stored))

    def _is_absent(self, values: Array) -> Array:
        return values == NO_TIME if self.is_time and values.dtype == np.int64 else values != values

    def _is_kept(self, given: Array, wanted: Array, stored: Array) -> Array:
        """Say which values are kept. Rounding to a narrower float, or to a step of the packing, was asked for."""
        kind = stored.dtype.kind
        if kind in "SU":
            return stored == wanted.astype(object).astype(kind)
        if kind == "f" and self.is_time:  # a time that was read from a float comes back to it this closely
            return np.isclose(stored, wanted, rtol=1e-12, atol=1e-9)
        if wanted.dtype.kind + kind in ("ff", "fc", "cc"):
            return np.isfinite(stored) == np.isfinite(given)
        if kind in "iu" and "_Unsigned" in self.added:
            stored = stored.astype(f"{'u' if self.added['_Unsigned'] == 'true' else 'i'}{stored.dtype.itemsize}")
        if self.added.keys() & PACKING:
            wanted = wanted.round()
        return (stored == wanted) & (stored.astype(wanted.dtype) == wanted)  # the first may round both sides alike

    def _refusal(self, what: str) -> UsageError:
        encoding = ", ".join(f"{key}={value}" for key, value in self.encoding.items())
        return UsageError(f"the encoding of the variable {self.name!r} ({encoding}) cannot hold {what}; {self.advice}")


def _unit_of(units: str) -> str:
    return units.split()[0].lower().removesuffix("s")
