"""What we write, as stock zarr sees it."""

import gzip
import json
import struct
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
import zstandard

import shardpress as sp
from shardpress.engine import pipeline
from shardpress.engine.devices import EXECUTORS
from shardpress.errors import DeviceMemoryError
from shardpress.formats.zarr import shapes
from tests.emulator import Emulator
from tests.support import arrays, files
from tests.support.lanes import use_executor
from tests.zarr_stores.stores import GRID, load, load_as_one_block, with_crc

pytestmark = pytest.mark.filterwarnings("ignore:The data type")
STORABLE = [name for name in arrays.AWKWARD if name not in ("bfloat16", "fp8")]


@pytest.mark.parametrize(("codec", "decompress"), [("zstd", zstandard.decompress), ("gzip", gzip.decompress)])
def test_stock_zarr_opens_what_we_write(device, codec, decompress):
    options = {"chunks": (8, 16), "shards": (16, 32), "attrs": {"units": "m"}}
    report = sp.to_zarr(GRID, "a", codec=codec, level=2, device=device, **options)
    stored = zarr.open_array("a")
    assert np.array_equal(stored[...], GRID)
    assert (stored.chunks, stored.shards, dict(stored.attrs)) == tuple(options.values())
    assert [codec.to_dict()["name"] for codec in stored.compressors] == [codec, "crc32c"]

    shard = Path("a/c/0/0").read_bytes()
    offset, size = struct.unpack_from("<2Q", shard, len(shard) - 68 + 16)
    assert shard[offset : offset + size] == with_crc(payload := shard[offset : offset + size - 4])
    assert decompress(payload) == GRID[:8, 16:32].tobytes()

    sizes = [path.stat().st_size for path in Path("a").rglob("*") if path.is_file()]
    assert (report.size, report.stored_size, report.shards) == (GRID.nbytes, sum(sizes), len(sizes) - 2)
    assert report.devices == [EXECUTORS.get(device).device.label]
    assert json.loads(json.dumps(report.to_dict()))["ratio"] == GRID.nbytes / sum(sizes)


def test_an_array_that_stock_zarr_enlarges_shows_the_fill_value(device):
    sp.to_zarr(GRID, "a", chunks=(8, 16), shards=(16, 32), device=device)
    (stored := zarr.open_array("a")).resize((48, 64))
    assert np.array_equal(stored[...], np.pad(GRID, ((0, 11), (0, 14))))


@pytest.mark.parametrize("name", STORABLE)
def test_awkward_arrays_come_back_bit_for_bit(name):
    array = arrays.AWKWARD[name]
    sp.to_zarr(array, "a", chunks=[max(length // 2 - 1, 1) for length in array.shape], device="cpu")
    assert arrays.bits_of(load_as_one_block("a")) == arrays.bits_of(array)
    lazy = sp.from_zarr("a", chunks=tuple(length // 3 + 1 for length in array.shape))
    assert (lazy.report.routes[""].decoder, lazy.dtype) == ("cpu", array.dtype)
    assert array.dtype.names or arrays.bits_of(lazy.compute()) == arrays.bits_of(array)
    by_stock = zarr.open_array("a")[...]
    for field in ("when", "id", "größe") if array.dtype.names else [...]:
        assert by_stock[field].astype(array[field].dtype).tobytes() == array[field].tobytes()


@pytest.mark.parametrize("name", ["transposed", "reversed", "broadcast", "0-d", "big-endian", "records", "bytes"])
def test_an_array_on_the_device_is_compressed_there(backend, name):
    array = arrays.AWKWARD[name]
    chunks = [length // 2 + 1 for length in array.shape]
    report = sp.to_zarr(arrays.moved_to(backend, array), "a", chunks=chunks)
    assert report.devices == [backend.label] or not backend.runs_kernels
    assert arrays.bits_of(load_as_one_block("a")) == arrays.bits_of(array)


@pytest.mark.parametrize("blocks", [((5, 0, 20, 1, 11), (49, 1)), (37, 7), (37, 50)])
def test_blocks_that_straddle_shards_give_a_correct_store(device, blocks, monkeypatch):
    monkeypatch.setattr(shapes, "MIN_PART_NBYTES", 1)  # so that there are many tasks
    report = sp.to_zarr(da.from_array(GRID, chunks=blocks), "a", chunks=(8, 16), shards=(16, 32), device=device)
    assert np.array_equal(zarr.open_array("a")[...], GRID) and report.shards == 6


def test_the_bytes_do_not_depend_on_blocks_or_batches(device):
    """On the emulator, a shard is larger than a batch, and that than the pinned buffer."""
    array = np.repeat(arrays.steps(1500, "<i4"), 100).reshape(300, 500)
    array[:130] = arrays.noise((130, 500), "<i4")
    options = {"chunks": (30, 100), "shards": (300, 500), "level": 1, "device": device}
    sp.to_zarr(array, "a", **options)
    sp.to_zarr(da.from_array(array, chunks=(70, 300)), "b", **options)
    assert Path("a/c/0/0").read_bytes() == Path("b/c/0/0").read_bytes()
    assert np.array_equal(zarr.open_array("a")[...], array) and np.array_equal(load("a", device), array)


class LateCopies(Emulator):
    """Like a stream's, its copies may happen at any time until something needs them. It picks the last."""

    def __init__(self):
        super().__init__()
        self.queued = []

    def record(self, enqueue):
        return enqueue

    def copy(self, target, source):
        self.queued.append((target, source))

    def wait(self):
        while self.queued:
            super().copy(*self.queued.pop(0))

    def launch(self, *arguments):
        self.wait()
        super().launch(*arguments)

    def array_in(self, *arguments):
        self.wait()
        return super().array_in(*arguments)


@pytest.mark.emulator
def test_the_pinned_buffer_is_not_touched_while_it_is_on_the_bus(monkeypatch):
    array = arrays.noise((60, 256), "<i4")
    use_executor(monkeypatch, LateCopies(), lanes=1, batch_nbytes=8192)
    sp.to_zarr(array, "a", chunks=(1, 256), shards=(7, 256), level=1, device="gpu")
    assert np.array_equal(zarr.open_array("a")[...], array) and np.array_equal(load("a", "gpu"), array)


def test_a_device_that_runs_out_of_memory_goes_on_with_smaller_batches(device, monkeypatch, quick_retries):
    encode, calls = pipeline.encode, []
    EXECUTORS.get(device)  # its self-test encodes too

    def failing_once(*arguments, **options):
        calls.append(None)
        if len(calls) == 1:
            raise DeviceMemoryError("the GPU is out of memory")
        return encode(*arguments, **options)

    monkeypatch.setattr(pipeline, "encode", failing_once)
    monkeypatch.setattr("shardpress.engine.lane_pool.SHRUNK_SECONDS", 0)
    sp.to_zarr(GRID, "a", device=device)
    assert len(calls) == 2 and np.array_equal(zarr.open_array("a")[...], GRID)


@pytest.mark.parametrize(
    ("shape", "block", "chunk", "shard"),
    [
        ((8192, 512, 512), (256, 512, 512), (1, 512, 512), (128, 512, 512)),
        ((3650, 721, 1440), (50, 721, 1440), (1, 103, 1440), (25, 721, 1440)),
        ((40_000, 40_000), (5000, 5000), (50, 5000), (5000, 5000)),
        ((10**9,), (10**5,), (259_375,), (8_300_000,)),
        ((100_000_007,), (100_000_007,), (261_781,), (8_376_992,)),
        ((3, 0), (3, 0), (3, 1), (3, 1)),
    ],
)
def test_default_chunks_hold_about_a_megabyte_and_follow_the_blocks(shape, block, chunk, shard):
    open_axes = (None,) * len(shape)
    assert shapes.choose_shapes(shape, block, 4, open_axes, open_axes) == (chunk, shard)


def lying(block, dtype):
    return da.ones(4, chunks=4).map_blocks(lambda _: block, dtype=dtype, meta=np.empty(0, dtype))


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (np.array([{}]), {}, "Python objects"),
        (da.from_array(np.array(["a"], object), chunks=1), {}, "Python objects"),
        (np.ma.masked_less(GRID, 5), {}, "masked"),
        (da.ma.masked_less(da.from_array(GRID), 5), {}, "masked"),
        (lying(np.ma.masked_all(4), "f8"), {}, "masked"),
        (lying(np.ones(4, "i8"), "f8"), {}, "declares a block"),
        (lying(np.ones(3), "f8"), {}, "declares a block"),
        (da.arange(9)[da.arange(9) > 2], {}, "unknown chunk sizes"),
        (arrays.AWKWARD["bfloat16"], {}, "no type for bfloat16"),
        (np.ones(2, np.longdouble), {}, "no type for float128"),
        ([1, 2], {}, "not an array"),
        (GRID, {"codec": "lz4"}, "written with zstd, gzip, ans"),
        (GRID, {"level": 22}, "level"),
        (GRID, {"chunks": (4,)}, "2 axes"),
        (GRID, {"chunks": (4, 0)}, "length of 0"),
        (GRID, {"chunks": (4, 4), "shards": (6, 8)}, "whole chunks"),
        (GRID, {"chunks": (4096, 4096)}, "at most 16 MiB"),
        (GRID, {"attrs": {"a": object()}}, "zarr cannot store"),
        (GRID, {"path": "../b"}, "not a path within"),
        (GRID, {"device": "tpu"}, "device must be"),
        (GRID, {"storage_options": {"anon": True}}, "only for a store that is given as a URL"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name(array, options, cause):
    with pytest.raises(sp.UsageError, match=cause):
        sp.to_zarr(array, "new/a", **{"device": "cpu"} | options)
    assert not Path("new").exists()


def test_importing_needs_no_zarr_and_calling_says_which_extra_does():
    script = """import sys, shardpress as sp
assert not {"zarr", "xarray", "dask", "cupy"} & sys.modules.keys()
sys.modules["zarr"] = None
sp.from_zarr("a")"""
    assert "UsageError: Zarr stores need the package zarr" in files.python("-c", script).stderr


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_single_block_over_4_gib(device):
    rows = np.arange(4200, dtype="<u4")
    block = np.broadcast_to(rows[:, None], (4200, 1 << 18))
    array = da.empty(block.shape, dtype="<u4", chunks=-1).map_blocks(lambda _: block, meta=rows[:0, None])
    sp.to_zarr(array, "a", device=device)
    assert (zarr.open_array("a")[4199] == 4199).all()
    loaded = load_as_one_block("a", device)
    assert loaded.min(axis=1).tolist() == loaded.max(axis=1).tolist() == rows.tolist()


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize(("dtype", "codec", "mib"), [("S8", "zstd", 4), ("S8", "gzip", 1), ("u8", "zstd", 1)])
def test_only_strings_get_long_frames(dtype, codec, mib):
    array = np.arange(1 << 20, dtype="u8").view(dtype)
    sp.to_zarr(array, "a", codec=codec, level=1, device="cpu")
    assert zarr.open_array("a").chunks == (mib << 17,) and np.array_equal(zarr.open_array("a")[:], array)
