"""pandas, PyArrow, Dask, h5py and Zarr, each in the way that its users would call it."""

from pathlib import Path

import fsspec
import numpy as np
import pytest

import shardpress as sp

pd = pytest.importorskip("pandas")
pq = pytest.importorskip("pyarrow.parquet")
dd = pytest.importorskip("dask.dataframe")

TABLE = pd.DataFrame({"id": np.arange(6000), "value": np.arange(6000) / 8, "part": np.arange(6000) // 2000})


def assert_is_table(found):
    pd.testing.assert_frame_equal(found.astype(TABLE.dtypes).sort_values("id", ignore_index=True), TABLE)


def csv_files(table):
    return {f"{part}.csv": own.to_csv(index=False).encode() for part, own in table.groupby("part")}


def test_csv(stored):
    stored(csv_files(TABLE), snapshot="one")
    assert pd.read_csv("shardpress://t/0.csv::t.sp").equals(TABLE[:2000])
    first = dd.read_csv("shardpress://t/*.csv::t.sp", blocksize=9000)
    assert first.npartitions > 3 and first._name == dd.read_csv("shardpress://t/*.csv::t.sp", blocksize=9000)._name
    stored(csv_files(TABLE.assign(value=1.0)), snapshot="two")
    assert_is_table(first.compute())
    assert dd.read_csv("shardpress://t/*.csv::t.sp", blocksize=9000).value.sum().compute() == 6000
    assert_is_table(dd.read_csv("shardpress://t/*.csv::t.sp", storage_options={"at": "one"}).compute())


@pytest.mark.parametrize("has_metadata", [False, True])
def test_parquet(has_metadata, stored):
    from pyarrow import dataset

    def store(table, snapshot):
        dd.from_pandas(table, 2).to_parquet("t", partition_on=["part"], write_metadata_file=has_metadata)
        return stored({}, snapshot=snapshot)

    fs = store(TABLE, "one")
    assert_is_table(pd.read_parquet("shardpress://t::t.sp"))
    assert_is_table(pq.read_table("t", filesystem=fs).to_pandas())
    assert_is_table(dataset.dataset("t", filesystem=fs, partitioning="hive").to_table().to_pandas())
    assert_is_table((first := dd.read_parquet("shardpress://t::t.sp")).compute())
    assert len(pd.read_parquet("shardpress://t/part=0/part.0.parquet::t.sp", columns=["id"])) == 2000
    assert len(dd.read_parquet("shardpress://t/*/*.parquet::t.sp", filters=[("id", "<", 10)]).compute()) == 10
    store(TABLE.assign(value=1.0), "two")
    second = dd.read_parquet("shardpress://t::t.sp")
    assert second._name != first._name and second.value.sum().compute() == 6000
    with pytest.raises(PermissionError, match="read-only"):
        TABLE.to_parquet("shardpress://t/new.parquet::t.sp")


@pytest.mark.parametrize("top", ["", "/", ".", "./"])
def test_pyarrow_finds_every_file_however_the_top_is_spelt(top):
    from pyarrow import dataset

    names = ["0.parquet", "a_1.parquet", "day.parquet"]  # without their first letters, two would look hidden
    for name, (_, own) in zip(names, TABLE.groupby("part"), strict=True):
        own.to_parquet(name, index=False)
    sp.compress(names, "t.sp", device="cpu")
    fs = fsspec.filesystem("shardpress", fo="t.sp")
    assert_is_table(dataset.dataset(top, filesystem=fs).to_table().to_pandas())


def test_a_url_is_never_read_from_another_dataset(stored):
    fs = stored(csv_files(TABLE))
    sp.compress("t", "other.sp", device="cpu")
    urls = [f"shardpress://t/{part}.csv::t.sp" for part in range(3)]
    assert_is_table(dd.read_csv(urls).compute())
    assert fs.cat(urls[0]) == fs.cat("t/0.csv")
    mixed = [urls[0], "shardpress://t/1.csv::other.sp"]
    for read in (dd.read_csv, dd.read_parquet, lambda urls: fsspec.open_files([f"simplecache::{url}" for url in urls])):
        with pytest.raises(sp.UsageError, match="several datasets"):
            read(mixed)
    for read in (fs.cat, fs.open, fs.exists, fs.glob):
        with pytest.raises(sp.UsageError, match="another dataset"):
            read(mixed[1])


def test_the_workers_of_a_cluster_see_the_clients_snapshot(stored):
    import distributed

    stored(csv_files(TABLE), snapshot="one")
    table = dd.read_csv("shardpress://t/*.csv::t.sp")
    stored(csv_files(TABLE.assign(value=1.0)), snapshot="two")
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        assert_is_table(client.compute(table).result())


def test_hdf5(stored):
    h5py, array = pytest.importorskip("h5py"), np.arange(400_000).reshape(400, 1000)
    Path("t").mkdir()
    with h5py.File("t/a.h5", "w") as file:
        file.create_dataset("chunked", data=array, chunks=(50, 100), compression="gzip")
        file["contiguous"] = array
    stored({})
    with fsspec.open("shardpress://t/a.h5::t.sp") as opened, h5py.File(opened) as file:
        assert np.array_equal(file["chunked"][::3, 5], array[::3, 5])
        assert np.array_equal(file["contiguous"], array)


def test_zarr(stored):
    zarr = pytest.importorskip("zarr")
    zarr.create_array("t/a.zarr", shape=(90,), chunks=(10,), shards=(30,), dtype="i4")[:50] = 7
    stored({})
    assert zarr.open_array("shardpress://t/a.zarr::t.sp", mode="r")[45:].tolist() == [7] * 5 + [0] * 40
