"""Our codecs for numbers in the hands of stock zarr and xarray, which find them by their entry points."""

import json
import struct
import tomllib
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import zarr
from zarr.codecs import ShardingCodec, TransposeCodec

import shardpress as sp
from shardpress.formats.zarr.numbers.settings import NUMBER_CODECS
from tests.support.files import REPOSITORY, python
from tests.zarr_stores.numbers.fields import FILL, assert_within, field, with_holes
from tests.zarr_stores.stores import load, stock_store, with_crc

FRESH_PROCESS = """
import sys, numpy as np, xarray as xr, zarr
zarr.create_array({}, shape=(1,), dtype="f4")[:] = 1
assert "shardpress" not in sys.modules
np.save("read.npy", zarr.open_array("ours/t")[...])
assert not {"distributed", "shardpress.api", "shardpress.engine"} & set(sys.modules)
dataset = xr.open_zarr("ours")
dataset.to_zarr("copy")
(dataset + 1).to_zarr("ours", append_dim="time", align_chunks=True)
"""


def ours(name, **configuration):
    return {"serializer": {"name": f"shardpress.{name}", "configuration": configuration}, "compressors": None}


def test_every_codec_has_its_entry_point():
    points = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["entry-points"]["zarr.codecs"]
    assert sorted(points) == sorted(f"shardpress.{name}" for name in NUMBER_CODECS)


def test_a_process_that_never_imports_shardpress_reads_copies_and_appends():
    xr = pytest.importorskip("xarray")
    values = field((7, 40, 50))
    sp.to_zarr(xr.Dataset({"t": (("time", "y", "x"), values)}), "ours", error_bound=0.05, chunks={"time": 5})
    run = python("-c", FRESH_PROCESS, cwd=Path.cwd())
    assert not run.returncode, run.stderr
    assert_within(read := np.load("read.npy"), values, 0.05)
    assert np.array_equal(load("copy", path="t"), read)
    assert np.array_equal(load("ours", path="t"), np.concatenate([read, read + 1]))


@pytest.mark.parametrize("name", ["ans", "bitpack", "cascaded", "grid"])
@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "<i4", ">i8", "f2", ">f4", "<f8", "M8[s]"])
def test_exact_codecs_keep_every_bit(name, dtype):
    values = (field((37, 50)) * 3).astype("i8" if dtype[0] == "M" or "u" in dtype else "f8").astype(dtype)
    stock_store("store", values, chunks=(8, 16), shards=(16, 32), **ours(name))
    for found in (zarr.open_array("store")[...], load("store")):
        assert found.astype(dtype).tobytes() == values.tobytes()
    assert sp.from_zarr("store").report.routes[""].decoder == "cpu"


@pytest.mark.parametrize("name", NUMBER_CODECS)
@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((), ()),
        ((1,), (1,)),
        ((0, 3), (2, 2)),
        ((3, 4, 1, 5, 6, 7), (2, 3, 1, 5, 4, 7)),
        ((3, 700, 1001), (3, 700, 1100)),
    ],
)
def test_chunks_may_have_any_shape_and_size(name, shape, chunks):
    values, bound = field(shape), {"error_bound": 0.01} if name in ("grid", "bitpack") else {}
    stock_store("store", values, chunks=chunks, **ours(name, **bound))
    assert_within(found := zarr.open_array("store")[...], values, bound.get("error_bound", 0))
    assert np.array_equal(load("store"), found)


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"shards": (32, 32)},
        {"compressors": "auto"},
        {"filters": [TransposeCodec(order=(1, 0))]},
        {"config": {"write_empty_chunks": False, "order": "F"}},
    ],
)
@pytest.mark.parametrize("loss", [{"error_bound": 0.013}, {"relative_error": 0.001}])
def test_rewriting_parts_of_chunks_never_moves_the_rest(more, loss, device):
    values, rng = with_holes(field((37, 50))), np.random.default_rng(0)
    stock_store("store", values, chunks=(16, 16), fill_value=FILL, **ours("grid", **loss) | more)
    array = zarr.open_array("store")
    for turn in range(6):
        before, (row, column) = array[...], rng.integers(0, 30, 2)
        part = slice(row, row + 5), slice(column, column + 9)
        values[part] = field((5, 9), seed=turn)
        if turn % 2:
            array[part] = values[part]
        else:
            sp.to_zarr(values[part], "store", region=part, device=device)
        before[part] = (after := array[...])[part]
        assert np.array_equal(before, after, equal_nan=True)
        assert_within(after, values, loss.get("error_bound") or 0.001 * abs(values), FILL)
    assert not np.array_equal(after, values, equal_nan=True)


@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed`")
def test_a_shard_that_zarr_rewrites_whole_does_not_drift():
    serializer = ShardingCodec(chunk_shape=(8, 8), codecs=[ours("grid", error_bound=0.1)["serializer"]])
    array = zarr.open_array(stock_store("store", field((16, 16)), chunks=(16, 16), serializer=serializer))
    before = array[1:]
    array[0] = 3
    assert np.array_equal(array[1:], before)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_fixed_rounding_changes_nothing_the_second_time(dtype):
    rng, limits = np.random.default_rng(1), np.finfo(dtype)
    for bound in np.exp2(rng.uniform(-20, 0, 40)).tolist():
        with np.errstate(over="ignore"):  # a slow sweep through the sizes at which the step nears one ulp
            values = (bound * np.exp2(np.linspace(limits.nmant - 6, limits.nmant + 2, 20_000))).astype(dtype)
        array = zarr.open_array(stock_store({}, values, **ours("bitpack", error_bound=bound)))
        array[...] = once = array[...]
        assert_within(once, values, bound)
        assert np.array_equal(array[...], once)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_grid_holds_the_values_of_bitpack_in_less_room(dtype):
    y, x = np.mgrid[:200, :300] / 40
    values, stored = np.where(x + y < 2, np.nan, np.sin(x) * np.cos(y)).astype(dtype), {}
    for name in ("grid", "bitpack"):
        serializer = {"name": f"shardpress.{name}", "configuration": {"error_bound": 1e-3}}
        stored[name] = zarr.create_array(name, data=values, serializer=serializer, compressors=None)
    assert stored["grid"][:].tobytes() == stored["bitpack"][:].tobytes()
    assert stored["grid"].nbytes_stored() < 0.8 * stored["bitpack"].nbytes_stored()


def test_chunks_that_round_to_zero_or_hold_only_the_fill_value_read_back():
    values = np.concatenate([np.full(64, 1e-4, "f4"), np.zeros(64, "f4")])
    stock_store("store", values, chunks=(64,), config={"write_empty_chunks": False}, **ours("grid", error_bound=0.1))
    assert not Path("store/c/1").exists()
    assert_within(load("store"), values, 0.1)


@pytest.mark.parametrize("name", NUMBER_CODECS)
def test_any_changed_byte_is_noticed(name):
    stock_store("store", field((6, 8)), **ours(name))
    chunk = Path("store/c/0/0")
    good = chunk.read_bytes()
    changed = [good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :] for at in range(0, len(good), 7)]
    for data in [*changed, good[:-1], good[:3], good + b"\0", with_crc(b""), with_crc(good[:-5])]:
        chunk.write_bytes(data)
        for read in (lambda: zarr.open_array("store")[...], lambda: load("store")):
            with pytest.raises(sp.DamageError):
                read()


def test_a_chunk_that_claims_more_than_its_shape_allocates_nothing_for_it():
    stock_store("large", np.ones(1 << 20, "f4"), chunks=(1 << 20,), **ours("cascaded"))
    array = zarr.open_array(stock_store("small", np.ones(8, "f4"), **ours("cascaded")))
    Path("small/c/0").write_bytes(Path("large/c/0").read_bytes())
    tracemalloc.start()
    with pytest.raises(sp.DamageError, match="does not decode to its size"):
        array[...]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize("size", [0, 1, 2**32 - 1])
def test_a_long_chunk_with_a_false_table_is_damage(size):
    array = zarr.open_array(stock_store("store", np.ones(5 << 20, "u1"), chunks=(5 << 20,), **ours("bitpack")))
    chunk = Path("store/c/0")
    chunk.write_bytes(with_crc(struct.pack("<I", size) + chunk.read_bytes()[4:-4]))
    with pytest.raises(sp.DamageError):
        array[...]


@pytest.mark.parametrize(
    ("dtype", "settings", "message"),
    [
        ("i4", ours("grid", error_bound=0.1), "applies to floats"),
        ("c8", ours("bitpack"), "not for complex64"),
        ("f8", ours("sparse24"), "not float64"),
        ("f4", ours("ans", error_bound=0.1), "no option 'error_bound'"),
        ("f4", ours("grid", bound=0.1), "no option 'bound'"),
        ("f4", ours("grid", error_bound=-1), "positive"),
        ("f4", ours("grid", range_error=0.1), "takes no range_error"),
        ("f4", ours("bitpack", error_bound=0.1, rounding="predicted"), "only grid"),
        ("f4", ours("grid", error_bound=0.1, fill_value=3) | {"fill_value": 4}, "cannot be another"),
    ],
)
def test_settings_that_do_not_fit_are_refused(dtype, settings, message):
    with pytest.raises(sp.UsageError, match=message):
        zarr.create_array({}, shape=(4,), dtype=dtype, **settings)


def test_a_later_version_is_not_misread():
    document = Path(stock_store("store", field((4,)), **ours("grid")), "zarr.json")
    metadata = json.loads(document.read_text())
    metadata["codecs"][0]["configuration"]["version"] = 99
    document.write_text(json.dumps(metadata))
    for read in (zarr.open_array, sp.from_zarr):
        with pytest.raises(sp.UnsupportedError, match="version 99"):
            read("store")
