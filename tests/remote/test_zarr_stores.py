"""Zarr stores behind file systems that are not asynchronous."""

import os
import pickle
import shutil

import fsspec
import numpy as np
import pytest

import shardpress as sp
from tests.remote.modes import modes_below
from tests.remote.servers import PASSWORD
from tests.remote.test_servers import server  # noqa: F401

zarr = pytest.importorskip("zarr")
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
VALUES = np.random.default_rng(0).integers(0, 1 << 30, (64, 8192), "<i4")
SHARDED = {"chunks": (2, 8192), "shards": (8, 8192), "device": "cpu"}


def load(store, **options):
    return sp.from_zarr(store, device="cpu", **options).compute(num_workers=4)


def pack(kind, folder):
    """An archive of a store that stock zarr wrote, with many chunks."""
    zarr.create_array("z", shape=VALUES.shape, dtype=VALUES.dtype, chunks=(1, 8192), compressors=None)[...] = VALUES
    return shutil.make_archive("a", kind, base_dir=folder)


@pytest.mark.parametrize("kind", ["tar", "zip"])
@pytest.mark.parametrize("way", ["url", "chained url", "store"])
def test_a_store_in_an_archive(kind, way):
    archive = pack(kind, "z")
    if way == "url":
        found = load(f"{kind}://z", storage_options={"fo": archive})
    elif way == "chained url":
        found = load(f"{kind}://z::file://{archive}")
    else:
        mapper = fsspec.filesystem(kind, fo=archive).get_mapper("z")
        found = load(zarr.storage.FsspecStore.from_mapper(mapper, read_only=True))
    assert np.array_equal(found, VALUES)


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_an_archive_may_be_the_store_and_is_never_written(kind):
    sp.to_zarr(VALUES, "z", **SHARDED)
    options = {"fo": shutil.make_archive("a", kind, root_dir="z")}
    assert np.array_equal(load(f"{kind}://", storage_options=options), VALUES)
    with pytest.raises(sp.UsageError, match="read-only"):
        sp.to_zarr(VALUES, f"{kind}://new", storage_options=options | {"mode": "w"})
    assert np.array_equal(load(f"{kind}://", storage_options=options), VALUES)


@pytest.mark.long
def test_a_store_is_written_replaced_and_read_on_a_server(server):  # noqa: F811
    url = f"{server.url}/new/z[1]"
    sp.to_zarr(VALUES, url, **SHARDED, **server.on)
    assert np.array_equal(zarr.open_array("new/z[1]")[...], VALUES)
    sp.to_zarr(VALUES[:20] + 1, url, overwrite=True, **SHARDED, **server.on)
    lazy = pickle.loads(pickle.dumps(sp.from_zarr(url, device="cpu", **server.on)))
    assert np.array_equal(lazy.compute(), VALUES[:20] + 1) and np.array_equal(lazy[9:11].compute(), VALUES[9:11] + 1)
    assert len(server.sessions) == 1


def test_a_group_on_a_server_is_replaced_and_stays_private(server):  # noqa: F811
    xarray = pytest.importorskip("xarray")
    old, new = (xarray.Dataset({name: ("x", np.arange(4.0))}) for name in "ab")
    os.umask(0o077)
    sp.to_zarr(old, url := f"{server.url}/z", device="cpu", **server.on)
    os.umask(0o022)
    sp.to_zarr(new, url, overwrite=True, device="cpu", **server.on)
    assert xarray.open_zarr("z").identical(new) and modes_below("z") == {0o600, 0o700}
    assert sorted(os.listdir("z")) == ["b", "zarr.json"]
    assert np.array_equal(load(url, path="b", **server.on), new["b"])


def test_a_store_on_a_server_takes_appends_and_regions_of_whole_shards(server):  # noqa: F811
    url, options = f"{server.url}/z", {"device": "cpu", **server.on}
    sp.to_zarr(VALUES[:11] + 1, url, **SHARDED, **server.on)
    sp.to_zarr(VALUES[11:], url, append_dim=0, **options)
    with pytest.raises(sp.UsageError, match="neither locks nor conditional writes"):
        sp.to_zarr(VALUES[:11], url, region=slice(11), **options)
    sp.to_zarr(VALUES[:16], url, region=slice(16), **options)
    assert np.array_equal(zarr.open_array("z")[...], VALUES)
    assert sorted(os.listdir("z")) == ["c", "shardpress-whole.json", "zarr.json"]


@pytest.mark.parametrize("server", ["ftp"], indirect=True)
def test_a_chunk_that_is_refused_is_not_read_as_the_fill_value(server):  # noqa: F811
    pack("tar", "z")
    lazy = sp.from_zarr(f"{server.url}/z", device="cpu", **server.on)
    server.sessions[0].authorizer.override_perm("user", os.path.abspath("z/c"), "el", recursive=True)
    with pytest.raises(sp.StorageError, match="cannot read") as failure:
        lazy.compute()
    assert PASSWORD not in str(failure.value)
