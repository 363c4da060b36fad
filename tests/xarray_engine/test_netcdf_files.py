"""What only netCDF and HDF5 have."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

import shardpress as sp
from tests.xarray_engine.datasets import assert_same, dtypes_of, names_on_gpu, ours, weather, written


@pytest.fixture
def odd_file():
    with netCDF4.Dataset("odd.nc", "w") as file:
        for name, length in {"record": None, "x": 4, "y": 3, "none": None}.items():
            file.createDimension(name, length)
        file.createVariable("long", "f4", ("record", "x"), zlib=True)[:9] = np.arange(36).reshape(9, 4)
        file.createVariable("short", "i2", ("record", "x"), zlib=True, fill_value=-5)[:3] = np.arange(12).reshape(3, 4)
        file.createVariable("default_fill", "i4", ("record",))[:2] = [1, 2]
        file.createVariable("unwritten", "f8", ("record", "y"))
        file.createVariable("words", str, ("record",))[:2] = np.array(["one", "twö"], object)
        file.createVariable("word", str, ())[...] = np.array("alone", object)
        file.createVariable("empty", "f4", ("none", "x"))
        file.createVariable("y", "i4", ("x",))[:] = [4, 3, 2, 1]  # has a dimension's name, but is not its coordinate
        file.createVariable("big", ">f8", ("x",), endian="big", zlib=True, fill_value=2.0)[:] = [1, 2, 3, 4]
        file.createVariable("big_plain", ">i2", ("x",), endian="big")[:] = [1, 2, 3, 4]
        sky = file.createEnumType("u1", "sky_type", {"clear": 0, "cloudy": 1, "unknown": 255})
        file.createVariable("sky", sky, ("x",), fill_value=255)[:3] = np.array([0, 1, 0], "u1")
        several = file.createVariable("several", "i2", ("x",))
        several[:], several.missing_value = [1, 2, 3, 4], np.array([1, 3], "i2")
        signed = file.createVariable("signed", "u1", ("x",), fill_value=254)
        signed[:], signed._Unsigned = [1, 200, 254, 255], "false"
        file.createGroup("inner").createVariable("below", "f4", ("record",))[:4] = [1, 2, 3, 4]
    return "odd.nc"


@pytest.mark.filterwarnings("ignore:.*multiple fill values")
@pytest.mark.parametrize("options", [{}, {"chunks": {"record": 2}}, {"decode_cf": False}, {"group": "inner"}], ids=str)
def test_odd_variables_equal_the_netcdf4_engines(odd_file, options, device):
    dataset = ours(odd_file, device=device, **options)
    with xr.open_dataset(odd_file, engine="netcdf4", **options | {"chunks": None}) as stock:
        stock.load()
        assert_same(dataset.isel(record=[8, 0, 2]), stock.isel(record=[8, 0, 2]))
        assert_same(dataset, stock)
        assert dataset.encoding["unlimited_dims"] == stock.encoding["unlimited_dims"]


def test_plain_hdf5_gets_phony_dimensions_and_h5py_reads_other_filters(device):
    with h5py.File("plain.h5", "w") as file:
        file["first/contiguous"] = np.arange(5)
        file.create_dataset("second/lzf", data=np.arange(600.0).reshape(20, 30), compression="lzf")
    for naming in ("sort", "access"):
        dataset = ours("plain.h5", group="second", phony_dims=naming, device=device)
        assert_same(dataset, xr.open_dataset("plain.h5", engine="h5netcdf", group="second", phony_dims=naming))
    report = dataset.encoding["report"]
    assert (report.routes["lzf"].decoder, len(report.warnings)) == ("h5py", device == "gpu")


def test_a_variable_that_xarray_cannot_hold_is_named_and_can_be_dropped():
    with h5py.File("plain.h5", "w") as file:
        file["numbers"] = np.arange(5)
        file.create_dataset("triples", (5,), "(3,)f4")
    with pytest.raises(sp.UnsupportedError, match=r"'triples'.*drop_variables"):
        ours("plain.h5")
    assert ours("plain.h5", drop_variables="triples").numbers.values.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("chunks", [None, {}])
def test_a_classic_file_is_read_by_a_stock_engine(chunks, device):
    weather().to_netcdf("classic.nc", format="NETCDF3_64BIT", engine="netcdf4")
    with ours("classic.nc", device=device, chunks=chunks) as dataset:
        assert_same(dataset, xr.load_dataset("classic.nc"))
        assert ("packed" in names_on_gpu(dataset)) == (device == "gpu")
        assert dataset.encoding["report"].routes["packed"].decoder == "xarray"


@pytest.mark.parametrize("chunks", [None, {}])
def test_a_damaged_chunk_is_named_when_it_is_read(chunks, device):
    path = written(weather(), "netcdf")
    with h5py.File(path) as file:
        chunk = file["packed"].id.get_chunk_info_by_coord((4, 5, 0))
    with open(path, "r+b") as file:
        file.seek(chunk.byte_offset + chunk.size // 2)
        file.write(b"damage")
    dataset = ours(path, device=device, chunks=chunks)
    assert dataset.plain.compute().shape == (12, 10, 12)
    with pytest.raises(sp.DamageError, match=r"'packed' in .*weather.* the chunk at \(4, 5, 0\)"):
        dataset.packed.compute()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("nc4uvt.nc", {"engine": "netcdf4"}),
        ("pop.nc", {"engine": "netcdf4"}),
        ("aura.he5", {"engine": "h5netcdf", "phony_dims": "sort"}),
    ],
)
def test_real_files_equal_the_stock_engines(name, options, test_data):
    path = test_data / "samples" / name
    groups, stock = xr.open_groups(path, engine="shardpress"), xr.open_groups(path, **options)
    assert groups.keys() == stock.keys()
    for group, dataset in groups.items():
        assert dtypes_of(dataset) == dtypes_of(stock[group])
        xr.testing.assert_identical(dataset, stock[group])
