"""The ways in which HDF5 lays a dataset out, against h5py."""

import ctypes
import logging
import os
import pickle
import threading
import time
import zlib
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest

import shardpress as sp
from shardpress.formats.hdf5 import layout
from shardpress.integrations.chunked import readers
from shardpress.storage.local import LocalFileSystem
from tests.hdf5_files.files import CHUNKED, COMPRESSORS, assert_read_as_by_h5py, written
from tests.support import arrays
from tests.support.chunked import assert_same_bits
from tests.zarr_stores.stores import GRID


def made_with(settings, values=GRID, stored_type=None):
    """For what h5py's own `create_dataset` cannot ask for."""
    with h5py.File("a.h5", "w") as file:
        stored_type = stored_type or h5py.h5t.py_create(values.dtype)
        h5py.h5d.create(file.id, b"v", stored_type, h5py.h5s.create_simple(values.shape), settings)
        file["v"][...] = values
    return "a.h5"


def chunked_settings():
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_chunk(CHUNKED["chunks"])
    return settings


def test_h5py_decodes_nothing_on_our_route(device, monkeypatch):
    path = written(GRID, **CHUNKED, compression="gzip", shuffle=True, fletcher32=True)
    monkeypatch.delattr(h5py.Dataset, "__getitem__")
    lazy = pickle.loads(pickle.dumps(found := sp.from_hdf5(path, "v", device=device)))
    assert_same_bits(loaded := lazy.compute(), GRID)
    assert type(loaded) is type(lazy._meta) and not found.report.warnings
    assert_same_bits(found.direct[5, ::-3], GRID[5, ::-3])


def test_each_chunk_may_skip_any_of_the_filters(device):
    with h5py.File(written(GRID, **CHUNKED, compression="gzip", shuffle=True), "r+") as file:
        for mask, row in [(1, 0), (2, 8), (3, 16), (3, 24)]:
            items = GRID[row : row + 8, 16:32].copy()
            data = (items if mask & 1 else items.view("u1").reshape(-1, 4).T).tobytes()
            file["v"].id.write_direct_chunk((row, 16), data if mask & 2 else zlib.compress(data), mask)
    assert_same_bits(assert_read_as_by_h5py("a.h5", "v", device).compute(), GRID)


@pytest.mark.parametrize("filter_", ["set_shuffle", "set_deflate", "set_fletcher32"])
def test_edge_chunks_that_are_not_filtered(device, filter_):
    settings = chunked_settings()
    getattr(settings, filter_)()
    assert ctypes.PyDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(settings.id), 2) == 0
    assert_same_bits(assert_read_as_by_h5py(made_with(settings), "v", device).compute(), GRID)


def test_a_dataset_that_shrank_and_grew_again(device):
    with h5py.File(written(GRID, **CHUNKED, maxshape=(None, None), fillvalue=-3, compression="gzip"), "r+") as file:
        file["v"].resize((11, 20))
        file["v"].resize((60, 45))
    assert_read_as_by_h5py("a.h5", "v", device)


@pytest.mark.parametrize("shape", [(1001,), (37, 50), (3, 7, 101), (5, 1, 3)])
@pytest.mark.parametrize("user_block", [0, 512])
def test_contiguous_data_is_read_in_slabs(device, shape, user_block, monkeypatch):
    monkeypatch.setattr(layout, "SLAB_NBYTES", 300)
    with h5py.File("a.h5", "w", userblock_size=user_block) as file:
        file["v"] = arrays.noise(shape, ">i4")
    assert_read_as_by_h5py("a.h5", "v", device)
    assert_read_as_by_h5py("a.h5", "v", device, index=np.s_[2:,])


@pytest.mark.parametrize("compressor", ["deflate", "bitshuffle lz4"])
@pytest.mark.parametrize("dtype", ["?", "S7", "u1,<f8,(3,)>i2", h5py.enum_dtype({"no": 0, "yes": 1}, "i2")])
def test_items_that_are_no_numbers(dtype, compressor):
    values = arrays.noise((37, 50, np.dtype(dtype).itemsize), "u1") % 2
    assert_read_as_by_h5py(
        written(values.view(dtype)[..., 0], **CHUNKED, shuffle=True, **COMPRESSORS[compressor]), "v", "cpu"
    )


def twenty_bits():
    stored = h5py.h5t.STD_I32LE.copy()
    stored.set_precision(20)
    return made_with(chunked_settings(), GRID % 1000 - 500, stored)


def virtual():
    whole = h5py.VirtualLayout(GRID.shape, GRID.dtype)
    whole[...] = h5py.VirtualSource(written(GRID, "b.h5"), "v", GRID.shape)
    with h5py.File("a.h5", "w") as file:
        file.create_virtual_dataset("v", whole)


def linked():
    with h5py.File("a.h5", "w") as file:
        file["v"] = h5py.ExternalLink(written(GRID, "b.h5", **CHUNKED), "v")


def inner_axis_unlimited():
    with h5py.File("a.h5", "w", libver="latest") as file:
        file.create_dataset("v", data=GRID, maxshape=(37, None), **CHUNKED)


BY_H5PY = {
    "filters are 'lzf'": lambda: written(GRID, compression="lzf"),
    "filters are 'scaleoffset', 'deflate'": lambda: written(GRID, scaleoffset=0, compression="gzip"),
    "filters are 'blosc'": lambda: written(GRID, **hdf5plugin.Blosc("blosclz")),
    "must convert its type": twenty_bits,
    "virtual": virtual,
    "stored in other files": lambda: written(GRID, external=[("raw", 0, GRID.nbytes)]),
    "lies in another file": linked,
    "scalar": lambda: written(np.float32(2.5)),
    "empty": lambda: written(GRID[:0]),
    "never been written": lambda: written(None, shape=(4, 5), dtype="i2", fillvalue=9),
    "items are arrays": lambda: written(None, shape=(4,), dtype="(2,3)i2", chunks=(2,)),
    "blocks are under 8 bytes": lambda: written(GRID, **hdf5plugin.LZ4(nbytes=7)),
    "inner axis": inner_axis_unlimited,
}


@pytest.mark.parametrize("reason", BY_H5PY)
def test_h5py_reads_the_rest_and_the_report_says_why(device, reason, caplog):
    BY_H5PY[reason]()
    with caplog.at_level(logging.WARNING, "shardpress"):
        report = assert_read_as_by_h5py("a.h5", "v", device, "h5py").report
    assert reason in report.routes["v"].reason
    assert caplog.messages == report.warnings and (reason in caplog.text) == (device == "gpu")


def test_text_of_any_length_stays_on_the_host():
    path = written(["a", "größe"], dtype=h5py.string_dtype())
    assert sp.from_hdf5(path, "v").compute().tolist() == [b"a", "größe".encode()]
    with pytest.raises(sp.UsageError, match="CuPy has no dtype"):
        sp.from_hdf5(path, "v", device="gpu")


def test_scalars_that_are_python_objects():
    with h5py.File("a.h5", "w") as file:
        file["text"] = "abc"
        file.create_dataset("row", (), h5py.vlen_dtype("i4"))[()] = np.arange(3)
    for _ in range(20):
        np.full(8, 255, "u1")  # the next small array gets this memory, which is no valid reference
        assert sp.from_hdf5("a.h5", "text").compute()[()] == b"abc"
        assert sp.from_hdf5("a.h5", "row").direct[...][()].tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", [np.longdouble, np.clongdouble])
def test_long_doubles_stay_on_the_host(dtype):
    path = written(values := GRID.astype(dtype) / 3, **CHUNKED, compression="gzip", shuffle=True)
    assert np.array_equal(sp.from_hdf5(path, "v").compute(), values)
    with pytest.raises(sp.UsageError, match="CuPy has no dtype"):
        sp.from_hdf5(path, "v", device="gpu")


def test_a_slice_reads_only_its_chunks_and_neighbours_take_one_request(monkeypatch):
    lazy, asked, opened = sp.from_hdf5(written(GRID, **CHUNKED), "v"), [], LocalFileSystem.open
    with opened(LocalFileSystem("a.h5"), "a.h5") as file:
        kind, fill_at = type(file), type(file).fill_at
    monkeypatch.setattr(kind, "fill_at", lambda *given: asked.append(len(given[2])) or fill_at(*given))
    assert_same_bits(lazy[9:12, 20:40].compute(), GRID[9:12, 20:40])
    assert asked == [2 * 8 * 16 * GRID.itemsize]


def test_long_steps_read_no_chunks_between_them(device):
    step, values = 400_000, GRID[:3, :3]
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("v", (10**6, 10**6), "i4", chunks=(100, 100))
        for (row, column), value in np.ndenumerate(values):
            dataset[row * step, column * step + 5] = value
    lazy = sp.from_hdf5("a.h5", "v", device=device, chunks=-1)
    assert_same_bits(lazy.direct[2 * step :: -step, 5::step], values[::-1])
    assert_same_bits(lazy[::step, 5::step].compute(), values)


@pytest.mark.parametrize("settings", [{}, {"chunks": (2, 3)}, {"chunks": (1, 50), "compression": "gzip"}])
def test_steps_of_any_length(device, settings, monkeypatch):
    monkeypatch.setattr(layout, "SLAB_NBYTES", 300)
    monkeypatch.setattr(readers, "LEAST_SKIPPED_NBYTES", {device: 1})
    lazy = sp.from_hdf5(written(GRID, **settings), "v", device=device)
    for index in (np.s_[::7, ::13], np.s_[30:2:-9, 3:], np.s_[1::2, ::-20], np.s_[5:5:9, ::9], np.s_[4::90, 7]):
        assert_same_bits(lazy.direct[index], GRID[index])
        assert_same_bits(lazy[index].compute(), GRID[index])


def test_a_file_that_this_process_is_writing():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("v", data=GRID, **CHUNKED, compression="gzip")
        held = file["v"]
        held[3] = 5
        assert_same_bits(sp.from_hdf5("a.h5", "v").compute(), held[...])


def test_a_direct_read_inside_a_walk_of_h5py_for_which_another_thread_waits():
    lazy, found = sp.from_hdf5(written(GRID, **CHUNKED), "v"), []
    other = threading.Thread(target=lambda: found.append(lazy.direct[...]))

    def read(name):
        other.start()
        time.sleep(0.2)
        return sp.from_hdf5("a.h5", name).direct[...]

    with h5py.File("a.h5") as file:
        assert_same_bits(file.visit(read), GRID)
    other.join()
    assert_same_bits(found[0], GRID)


@pytest.mark.parametrize("settings", [{}, CHUNKED | {"compression": "gzip"}, {"compression": "lzf"}])
def test_a_url(device, s3, settings):
    url = f"{s3.url}/a.h5"
    s3.files.put_file(written(GRID, **settings), url)
    assert_same_bits(sp.from_hdf5(url, "v", device=device, storage_options=s3.options).compute(), GRID)


@pytest.mark.parametrize("settings", [{}, CHUNKED, {"compression": "lzf"}])
def test_a_file_that_changes_is_not_misread(settings):
    lazy = sp.from_hdf5(written(GRID, **settings), "v")
    lazy.compute()
    os.replace(written(GRID + 1, "b.h5", **settings), "a.h5")
    with pytest.raises(sp.StorageError, match="has changed since it was opened"):
        lazy.compute()
    os.remove("a.h5")
    with pytest.raises(sp.StorageError, match="deleted"):
        lazy.compute()


def test_a_file_that_is_in_use_is_not_called_damaged():
    with h5py.File("a.h5", "w", libver="latest") as file:
        file["v"] = GRID
        file.flush()
        Path("being_written.h5").write_bytes(Path("a.h5").read_bytes())
    with pytest.raises(sp.StorageError, match="already open"):
        sp.from_hdf5("being_written.h5", "v")
    with h5py.File("a.h5", locking=False), pytest.raises(sp.StorageError, match="locking"):
        sp.from_hdf5("a.h5", "v")


def test_refusals():
    with h5py.File("a.h5", "w") as file:
        file["group/v"], file["none"], file["dangling"] = GRID, h5py.Empty("f4"), h5py.ExternalLink("gone.h5", "v")
        h5py.h5d.create(file.id, b"time", h5py.h5t.UNIX_D32LE, h5py.h5s.create_simple(GRID.shape))
        settings = chunked_settings()
        settings.set_filter(511, h5py.h5z.FLAG_OPTIONAL)
        h5py.h5d.create(file.id, b"odd", h5py.h5t.STD_I32LE, h5py.h5s.create_simple(GRID.shape), settings)
    Path("classic.nc").write_bytes(b"CDF\x01" + bytes(28))
    Path("empty.h5").touch()
    for path, name, kind, cause in [
        ("a.h5", "w", sp.EntryNotFoundError, "no dataset 'w'; at its top it has 'dangling'"),
        ("a.h5", "dangling", sp.EntryNotFoundError, "link to 'gone.h5'"),
        ("a.h5", "group", sp.UsageError, "is a group, which holds 'v'"),
        ("a.h5", "/", sp.UsageError, "is a group"),
        ("a.h5", "time", sp.UnsupportedError, "No NumPy equivalent"),
        ("a.h5", "none", sp.UsageError, "holds no array"),
        ("a.h5", 3, sp.UsageError, "is a string"),
        ("a.h5", "odd", sp.UnsupportedError, "needs the filter 511"),
        ("classic.nc", "v", sp.UsageError, "classic netCDF"),
        ("empty.h5", "v", sp.UsageError, "no HDF5 file"),
        ("absent.h5", "v", sp.StorageError, "does not exist"),
        (".", "v", sp.StorageError, "is not a file"),
    ]:
        with pytest.raises(kind, match=cause):
            sp.from_hdf5(path, name)
