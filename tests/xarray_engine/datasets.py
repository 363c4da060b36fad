"""Datasets as the stock engines write them, and comparing ours with theirs."""

import warnings

import numpy as np
import xarray as xr

STOCK = {"netcdf": "h5netcdf", "zarr2": "zarr", "zarr3": "zarr"}
GRID, CHUNK = ("time", "y", "x"), (2, 5, 6)


def weather(first_day=0):
    random = np.random.default_rng(first_day)
    field = random.normal(20, 3, (12, 10, 12)).round(1)
    holes = np.where(random.random(field.shape) < 0.1, np.nan, field)
    days = np.datetime64("2020-01-01", "ns") + (first_day + np.arange(12)) * np.timedelta64(1, "D")
    packing = {"scale_factor": np.float32(0.1), "add_offset": np.float32(5)}
    variables = {
        "plain": (GRID, field.astype("f4"), {"units": "K"}),
        "packed": (GRID, holes, {}, {"dtype": "i2", "_FillValue": -999, **packing}),
        "masked": (GRID, holes, {}, {"_FillValue": 1e20}),
        "unsigned": (GRID, holes, {}, {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1, "scale_factor": 0.125}),
        "count": ("x", np.arange(240, 252, dtype="u1"), {}, {"dtype": "i1", "_Unsigned": "true"}),
        "is_warm": (GRID, field > 20),
        "constant": ((), 9.81),
        "seen": ("time", days + np.timedelta64(3, "h")),
        "lag": ("time", days - days[0]),
        "name": ("y", [f"row {'é' * row}" for row in range(10)]),
        "code": ("y", np.array([b"ab" * (row % 3) for row in range(10)]), {}, {"dtype": "S1"}),
    }
    coords = {"time": days, "x": np.arange(12.0), "height": 2.0, "area": (("y", "x"), np.arange(120.0).reshape(10, 12))}
    return xr.Dataset(variables, coords, {"title": "weather"})


def written(dataset, kind, path="weather", **options):
    dataset = dataset.copy()
    for variable in dataset.variables.values():
        if variable.dims == GRID:
            variable.encoding |= {"chunksizes": CHUNK, "zlib": True} if kind == "netcdf" else {"chunks": CHUNK}
    with warnings.catch_warnings(action="ignore"):  # of what Zarr 3 has not specified
        if kind == "netcdf":
            dataset.to_netcdf(path, engine="netcdf4", **options)
        else:
            dataset.to_zarr(path, zarr_format=int(kind[-1]), **options)
    return path


def ours(source, **options):
    return xr.open_dataset(source, engine="shardpress", **options)


def assert_same(opened, stock):
    """The types are compared before the values are read too."""
    assert dtypes_of(opened) == dtypes_of(stock)
    opened, stock = opened.compute().as_numpy(), stock.compute().as_numpy()
    assert dtypes_of(opened) == dtypes_of(stock)
    xr.testing.assert_identical(opened, stock)


def dtypes_of(dataset):
    return {name: variable.dtype for name, variable in dataset.variables.items()}


def names_on_gpu(dataset):
    return {name for name, variable in dataset.compute().variables.items() if not isinstance(variable.data, np.ndarray)}
