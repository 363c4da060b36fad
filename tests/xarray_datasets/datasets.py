"""Datasets like those of a climate model, and the ways to write and to read them."""

import numpy as np
import xarray as xr

FILL = -999.0
PACKING = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32767}
BOUND = "shardpress_error_bound"


def climate(start="2020-01-01", days=6, seed=0):
    rng, (lat, lon) = np.random.default_rng(seed), (np.linspace(-80.1, 80.1, 40), np.linspace(0.3, 350.3, 50))
    wave = np.sin(lat[:, None] / 20) * np.cos(lon / 30) + rng.normal(0, 0.01, (days, 40, 50))
    sst, time = (280 + 20 * wave).astype("f4"), xr.date_range(start, periods=days)
    sst[:, :10, :20] = np.nan
    dims = ("time", "lat", "lon")
    dataset = xr.Dataset(
        {
            "u": (dims, (30 * wave).astype("f4"), {"units": "m/s"}),
            "sst": (dims, sst, {"units": "K"}, {"_FillValue": np.float32(FILL)}),
            "p": (dims, 1e5 + 1e3 * wave),
            "count": (dims, rng.integers(0, 9, wave.shape, "i4")),
            "lat_bnds": (("lat", "two"), np.stack([lat - 1.03, lat + 1.03], 1)),
            "time_bnds": (("time", "two"), np.stack([time, time + np.timedelta64(1, "D")], 1)),
            "level": ((), 1.2345),
        },
        {
            "time": ("time", time, {"bounds": "time_bnds"}),
            "lat": ("lat", lat, {"bounds": "lat_bnds"}),
            "lon": lon,
            "height": (("lat", "lon"), np.cos(lat[:, None] * lon)),
        },
        {"title": "a run", "resolution": np.float32(0.25)},
    )
    dataset.time.encoding = {"units": f"hours since {start}", "dtype": "int32"}
    return dataset


def written(dataset, path="in.nc", **options):
    dataset.to_netcdf(path, engine="h5netcdf", **options)
    return path


def stock(path, **options):
    return xr.load_dataset(path, engine="zarr" if path.endswith(".zarr") else "h5netcdf", **options)


def ours(path="out.sp", **options):
    return xr.open_dataset(path, engine="shardpress", **options)


def assert_within(result, original, bounds):
    """Those variables are lossy within their bounds, which they state, and all the rest is identical."""
    xr.testing.assert_identical(result.drop_vars(bounds), original.drop_vars(bounds))
    for name, bound in bounds.items():
        old, new = original[name].values, result[name].values
        assert new.dtype == old.dtype and np.array_equal(np.isnan(old), np.isnan(new))
        assert bound / 4 < np.nanmax(np.abs(new.astype("f8") - old)) <= result[name].attrs[BOUND] <= bound * (1 + 1e-9)


def range_of(variable):
    return float(variable.max()) - float(variable.min())
