"""A dataset with every kind of variable, of which the tests append and rewrite parts."""

import numpy as np
import pytest
import xarray

QUIET = pytest.mark.filterwarnings(
    "ignore:The data type",
    "ignore:Consolidated metadata",
    "ignore:Object at .shardpress",
    "ignore:variable None has data in the form of a dask array",
)


def climate(seed, days=23, width=11):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(days, width)).astype("f4")
    values[rng.random(values.shape) < 0.1] = np.nan
    times = np.datetime64("2001-02-03", "ns") + np.arange(days) * np.timedelta64(1, "D")
    model_days = xarray.date_range("2000-02-25", periods=days, calendar="360_day", use_cftime=True)
    dataset = xarray.Dataset(
        {
            "wind": (("time", "x"), values, {"units": "m/s"}),
            "packed": (("time", "x"), values.astype("f8")),
            "turned": (("x", "time"), rng.integers(0, 3, (width, days)).astype(">i2")),
            "is_wet": (("time", "x"), values > 0),
            "seen": ("time", times + rng.integers(0, 24, days) * np.timedelta64(1, "h")),
            "code": ("time", rng.choice(["abc", "de", "ü"], days).astype("U3")),
            "notes": ("time", rng.choice(["", "größe", "long " * 9], days).astype(object)),
            "model_day": ("time", model_days.values),
            "mask": ("x", rng.integers(0, 9, width)),
            "version": ((), seed),
        },
        {"time": times, "x": np.arange(width) / 2, "height": ("x", np.arange(width, dtype="u2"))},
        {"title": "climate", f"seed {seed}": True},
    )
    dataset["packed"].encoding = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -999}
    dataset["seen"].encoding = {"units": "hours since 2000-01-01", "dtype": "i4"}
    dataset["model_day"].encoding = {"units": "days since 1990-01-01", "calendar": "360_day", "dtype": "i8"}
    return dataset


def small(start, stop, version=0):
    """Its values tell their place."""
    steps = np.arange(start, stop)
    grid = steps[:, None] * 10.0 + np.arange(3)
    return xarray.Dataset({"v": (("t", "x"), grid), "version": ((), version)}, {"t": steps}, {"version": version})


def opened(store, consolidated=True, **options):
    return xarray.open_zarr(store, chunks=None, consolidated=consolidated, **options).load()


def assert_stored_alike(ours, theirs, **options):
    """Compare the stored numbers and attributes, by both kinds of metadata."""
    expected = opened(theirs, decode_cf=False, **options)
    for consolidated in (True, False):
        found = opened(ours, consolidated, decode_cf=False, **options)
        xarray.testing.assert_identical(found, expected)
        assert [found[name].dtype for name in expected.variables] == [own.dtype for own in expected.variables.values()]
