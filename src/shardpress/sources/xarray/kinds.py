"""What the CF conventions make of a variable, whether xarray has decoded it or not."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from shardpress.cuda.device import is_on_gpu

MARKERS = ("_FillValue", "missing_value", "MissingValue")  # the last is HDF-EOS's
SCALING = ("scale_factor", "add_offset")
PACKING = (*SCALING, *MARKERS[:2], "_Unsigned", "dtype")
ROUNDING = ("least_significant_digit", "significant_digits", "quantize_mode")
VALID = ("valid_min", "valid_max", "valid_range")
NAMING_COORDINATES = ("coordinates", "bounds", "climatology")
PLACES = frozenset(["lat", "latitude", "lon", "long", "longitude", "nav_lat", "nav_lon", "xlat", "xlong", "time"])
UNITS_OF_PLACES = tuple(f"degree{s}{way}" for s in ("", "s") for way in ("_north", "_east", "_n", "_e", "n", "e"))
INTEGERS, TIMES = "holds integers", "holds times"
GEOLOCATION = "Geolocation Fields"  # the group of an HDF-EOS swath's coordinates


def setting(variable: Any, key: str) -> Any:
    """Return an attribute, which decoding may have moved into the encoding."""
    return variable.attrs.get(key, variable.encoding.get(key))


def is_packed(variable: Any) -> bool:
    return any(setting(variable, key) is not None for key in SCALING)


def coordinates_of(datasets: Iterable[Any]) -> set[Hashable]:
    """Return the names that any group uses for coordinates or cell bounds. A group may name those of another."""
    names = set[Hashable]()
    for dataset in datasets:
        for holder in (dataset, *dataset.variables.values()):
            listed = (setting(holder, key) for key in NAMING_COORDINATES)
            names.update(path.rpartition("/")[2] for text in listed if isinstance(text, str) for path in text.split())
    return names


def looks_like_coordinate(group: str, name: Hashable, variable: Any) -> bool:
    """Whether it seems to say where or when, although the file does not declare it a coordinate."""
    standard_name, units = (str(setting(variable, key)).lower() for key in ("standard_name", "units"))
    is_named_so = not PLACES.isdisjoint([str(name).lower(), standard_name])
    return is_named_so or units in UNITS_OF_PLACES or "axis" in variable.attrs or group.endswith(GEOLOCATION)


def why_exact(variable: Any) -> str | None:
    """Say why no bound can apply to a data variable, if that is so."""
    dtype, stored = variable.dtype, np.dtype(variable.encoding.get("dtype", variable.dtype))
    is_duration = str(variable.attrs.get("dtype", "")).startswith("timedelta64")
    if dtype.kind in "mM" or is_duration or " since " in str(variable.attrs.get("units")):
        return TIMES
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        return f"holds {dtype}"
    if {dtype.kind, stored.kind} & set("iu") and not is_packed(variable):
        return INTEGERS
    return None if variable.ndim else "is a lone number"


def plain_numbers_in(dataset: Any) -> list[Hashable]:
    """List the data variables that hold integers or floats along some axes, and no times. They may lie on a GPU."""
    coordinates = coordinates_of([dataset])
    variables = dataset.data_vars.variables.items()
    return [
        name for name, own in variables if name not in coordinates and own.ndim and why_exact(own) in (None, INTEGERS)
    ]


def fill_values_in(settings: Any, dtype: np.dtype[Any]) -> list[float]:
    """Return the finite numbers that stand for none, as the type holds them."""
    given = [np.ravel(settings[key]) for key in MARKERS if key in settings]
    with np.errstate(over="ignore"):
        values = [value for own in given if own.dtype.kind in "iuf" for value in own.astype(dtype).tolist()]
    return [value for value in dict.fromkeys(values) if np.isfinite(value)]


def as_floats(variable: Any) -> Any:
    """Return a variable in the form that takes a bound. It stays lazy, and no writer will round it again."""
    floats = variable.copy(deep=False)
    floats.encoding = {key: value for key, value in floats.encoding.items() if key not in ROUNDING}
    if not is_packed(floats):
        if np.dtype(floats.encoding.get("dtype", floats.dtype)).itemsize < floats.dtype.itemsize:
            del floats.encoding["dtype"]
        return floats
    if not floats.attrs.keys().isdisjoint(SCALING):
        from xarray.conventions import decode_cf_variable

        on_host = floats.copy(deep=False, data=floats.data.get()) if is_on_gpu(floats._data) else floats
        floats = decode_cf_variable("", on_host, decode_times=False, decode_timedelta=False)
    packing, stored = floats.encoding, np.dtype(floats.encoding.get("dtype", floats.dtype))
    scale, offset = np.ravel(packing.get("scale_factor", 1))[0], np.ravel(packing.get("add_offset", 0))[0]
    for key in VALID:  # readers mask by these, so they must be in the units of what is stored
        if key in floats.attrs and (limits := np.asarray(floats.attrs[key])).dtype.kind in "iu":
            meant = limits.astype(f"u{stored.itemsize}") if str(packing.get("_Unsigned")) == "true" else limits
            floats.attrs[key] = (meant.astype(floats.dtype) * scale + offset).astype(floats.dtype)[()]
    floats.encoding = {key: value for key, value in packing.items() if key not in PACKING}
    return floats
