"""What stock zarr writes, as we read it."""

import logging
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec, ZstdCodec

import shardpress as sp
from shardpress.cuda.device import HOST
from shardpress.formats.zarr.shard_reader import ShardReader
from shardpress.integrations.chunked import placement
from shardpress.storage.local import LocalFileSystem
from tests.support import arrays, files
from tests.zarr_stores.stores import GRID, load, on_host, set_index_entry, stock_store

SHARDED = {"chunks": (8, 16), "shards": (16, 32)}


def sharding(**settings):
    codec = ShardingCodec(chunk_shape=(8, 16), **{"codecs": [BytesCodec(), ZstdCodec()]} | settings)
    return {"chunks": (16, 32), "serializer": codec, "compressors": None}


OURS = {
    "defaults": {},
    "unsharded": {"chunks": (8, 16)},
    "sharded": SHARDED,
    "gzip": SHARDED | {"compressors": [GzipCodec(), Crc32cCodec()]},
    "own checksum": {"chunks": (20, 20), "compressors": ZstdCodec(level=19, checksum=True)},
    "blosc": SHARDED | {"compressors": [BloscCodec(cname="lz4"), Crc32cCodec()]},
    "index at start": sharding(index_location="start"),
    "bare index": sharding(index_codecs=[BytesCodec()]),
    "big-endian": SHARDED | {"serializer": BytesCodec(endian="big")},
    "dots": {"chunks": (20, 20), "chunk_key_encoding": {"name": "default", "separator": "."}},
    "v2 keys": {"chunks": (20, 20), "chunk_key_encoding": {"name": "v2", "separator": "."}},
    "Zarr v2": {"zarr_format": 2},
    "transposed": {"chunks": (8, 16), "filters": [TransposeCodec(order=(1, 0))]},
    "uncompressed": SHARDED | {"compressors": None},
}
STOCKS = {
    "codecs are bz2": {"zarr_format": 2, "compressors": numcodecs.BZ2()},
    "Blosc codec is blosclz": {"compressors": BloscCodec(cname="blosclz")},
    "codecs are bytes, gzip, zstd": {"compressors": [GzipCodec(), ZstdCodec()]},
    "codecs are sharding_indexed": sharding(codecs=[ShardingCodec(chunk_shape=(4, 16))]),
}


@pytest.mark.parametrize("kind", OURS)
def test_our_route_reads_stock_stores(device, kind, monkeypatch):
    stock_store("a", GRID, **OURS[kind])
    monkeypatch.delattr(zarr.Array, "__getitem__")
    lazy = sp.from_zarr("a", device=device)
    assert lazy.report.to_dict()["routes"] == {"": {"decoder": device, "reason": None, "cpu_up_to": 0}}
    assert not lazy.report.warnings
    loaded = lazy.compute()
    assert type(loaded) is type(lazy._meta) and loaded.dtype == lazy.dtype
    assert loaded.dtype.isnative or (device, kind) == ("cpu", "big-endian")
    assert np.array_equal(on_host(loaded), GRID)


@pytest.mark.parametrize("kind", ["sharded", "big-endian"])
def test_the_cpu_decodes_short_reads_unless_a_decoder_is_named(device, kind, monkeypatch):
    stock_store("a", GRID, **OURS[kind])
    two_chunks, used, decode = 2 * 8 * 16 * GRID.itemsize, set(), ShardReader._decode
    monkeypatch.setattr(placement, "SHORT_READ_NBYTES", two_chunks)
    monkeypatch.setattr(ShardReader, "_decode", lambda *given: used.add(given[1].device) or decode(*given))

    def read(rows, **options):
        used.clear()
        lazy = sp.from_zarr("a", device=device, **options)
        loaded, route = lazy[:rows, :16].compute(), lazy.report.routes[""]
        assert type(loaded) is type(lazy._meta) and loaded.dtype == lazy.dtype
        assert np.array_equal(on_host(loaded), GRID[:rows, :16])
        return "cpu" if used == {HOST} else "gpu", route.decoder, route.cpu_up_to

    assert read(16) == ("cpu", device, two_chunks * (device == "gpu")) and read(17)[0] == device
    assert read(16, decoder=device) == (device, device, 0) and read(17, decoder="cpu") == ("cpu", "cpu", 0)
    monkeypatch.setattr(placement, "SHORT_READ_NBYTES", 2 * GRID.nbytes)
    assert read(17) == ("cpu", "cpu", 0)


@pytest.mark.parametrize("settings", [SHARDED, STOCKS["codecs are bz2"]])
def test_direct_reads_index_as_numpy_does(device, settings):
    lazy = sp.from_zarr(stock_store("a", GRID, **settings), device=device)
    for index in np.s_[3, (-1, 2), (slice(9, 2, -3), None), (..., slice(1, 9, 4)), 5:5]:
        found = lazy.direct[index]
        assert type(found) is type(lazy._meta) and np.array_equal(on_host(found), GRID[index])
    with pytest.raises(IndexError):
        lazy.direct[len(GRID)]


@pytest.mark.parametrize(("decoder", "problem"), [("gpu", "give device='gpu' too"), ("zarr", "one of auto, gpu, cpu")])
def test_a_wrong_decoder(decoder, problem):
    with pytest.raises(sp.UsageError, match=problem):
        sp.from_zarr(stock_store("a", GRID), decoder=decoder)


@pytest.mark.parametrize("reason", STOCKS)
def test_stock_zarr_reads_the_rest_and_the_report_says_why(device, reason, caplog):
    with caplog.at_level(logging.WARNING, "shardpress"):
        lazy = sp.from_zarr(stock_store("a", GRID, **STOCKS[reason]), device=device, chunks=(20, None))
    assert np.array_equal(on_host(lazy.compute()), GRID)
    route = lazy.report.routes[""]
    assert route.decoder == "zarr" and reason in route.reason
    assert caplog.messages == lazy.report.warnings and (reason in caplog.text) == (device == "gpu")


@pytest.mark.parametrize("compressor", [numcodecs.Zstd(), numcodecs.LZ4(), numcodecs.Zlib(), numcodecs.GZip()])
def test_our_cpu_decodes_streams_that_are_too_long_for_the_kernels(device, compressor):
    store = stock_store("a", GRID, zarr_format=2, chunks=(2100, 2100), compressors=compressor)
    lazy = sp.from_zarr(store, device=device)
    assert np.array_equal(on_host(lazy.compute()), GRID) and lazy.report.routes[""].decoder == "cpu"
    assert ["streams are over" in warning for warning in lazy.report.warnings] == [True] * (device == "gpu")


def test_text_of_any_length_is_read_by_stock_zarr_and_never_to_the_gpu():
    text = np.array(["a", "größe", ""], np.dtypes.StringDType())
    assert load(stock_store("a", text)).tolist() == text.tolist()
    with pytest.raises(sp.UsageError, match="CuPy has no dtype"):
        sp.from_zarr("a", device="gpu")


@pytest.mark.parametrize("kind", ["unsharded", "sharded", "blosc", "big-endian"])
def test_absent_chunks_hold_the_fill_value(device, kind):
    stored = zarr.create_array("a", shape=GRID.shape, dtype="c8", fill_value=1.5 - 2j, **OURS[kind])
    assert (load("a", device) == 1.5 - 2j).all()
    stored[3:12, 20:40] = GRID[3:12, 20:40]
    assert np.array_equal(load("a", device), stored[...])


def test_any_blocks_and_slices(device):
    stock_store("a", GRID, **SHARDED)
    assert np.array_equal(load("a", device, chunks=((3, 0, 34), 27)), GRID)
    lazy, take = sp.from_zarr("a", device=device), np.s_
    for index in (take[5], take[-1, 7], take[30:2:-3, 1::17], take[4:4], take[None, 2:9:2, -1], take[:, [3, 1]]):
        assert np.array_equal(on_host(lazy[index].compute()), GRID[index])


def test_a_slice_decodes_only_its_chunks(monkeypatch):
    decode, boxes = ShardReader._decode, []
    monkeypatch.setattr(ShardReader, "_decode", lambda *arguments: boxes.append(arguments[2]) or decode(*arguments))
    lazy = sp.from_zarr(stock_store("a", GRID, **SHARDED), device="cpu")
    assert np.array_equal(lazy[9:12, 33:40].compute(), GRID[9:12, 33:40])
    assert boxes == [(range(1, 2), range(2, 3))]


def test_every_flipped_byte_of_a_shard_is_noticed(device):
    sp.to_zarr(GRID[:2, :6], "a", chunks=(1, 6), device="cpu")
    [[block]] = sp.from_zarr("a", device=device).to_delayed()
    for offset in range(0, Path("a/c/0/0").stat().st_size, 3):
        files.flip(Path("a/c/0/0"), offset, offset % 8)
        with pytest.raises(sp.DamageError, match=r"a/c/0/0' is damaged: (its index|chunk \([01], 0\)) fails its check"):
            block.compute(scheduler="sync")
        files.flip(Path("a/c/0/0"), offset, offset % 8)


@pytest.mark.parametrize(
    ("offset", "size", "problem"),
    [
        (0, 1 << 40, "impossible entry"),
        (1 << 63, 9, "impossible entry"),
        ((1 << 64) - 1, 9, "impossible entry"),
        (5, 0, "impossible entry"),
        (1 << 40, 9, "shorter than its index says"),
        (1, 40, r"chunk \(3, 2\) .* does not decode"),
    ],
)
def test_a_false_index_is_damage(device, offset, size, problem):
    set_index_entry(f"{stock_store('a', GRID, **SHARDED)}/c/1/1", 4, 2, offset, size)
    with pytest.raises(sp.DamageError, match=f"a/c/1/1' is damaged: .*{problem}"):
        load("a", device)


@pytest.mark.parametrize("kind", ["unsharded", "sharded", "index at start"])
def test_objects_of_the_wrong_length_are_damage(device, kind):
    path = Path(stock_store("a", GRID, **OURS[kind]), "c/1/0")
    sound, short, long = path.read_bytes(), *(numcodecs.Zstd().encode(bytes(size)) for size in (511, 513))
    for data in (b"", sound[:3], sound[:-1], short, long, bytes(5000)):
        path.write_bytes(data)
        with pytest.raises(sp.DamageError, match="a/c/1/0' is damaged"):
            load("a", device)


def test_damage_on_stock_zarrs_route_and_in_metadata_is_named_too():
    Path(
        stock_store("a", GRID, zarr_format=2, compressors=numcodecs.Blosc("blosclz"), chunks=GRID.shape), "0.0"
    ).write_bytes(b"noise")
    with pytest.raises(sp.DamageError, match=r"zarr cannot read '.*/a'"):
        load("a")
    Path(stock_store("b", GRID), "zarr.json").write_text("{")
    with pytest.raises(sp.DamageError, match=r"zarr cannot read '.*/b'"):
        sp.from_zarr("b")
    with pytest.raises(sp.StorageError, match="no Zarr array or group"):
        sp.from_zarr("absent")
    assert not Path("absent").exists()


def test_an_array_that_has_gone_is_not_read_as_fill_values():
    lazy = sp.from_zarr(stock_store("a", GRID, chunks=(8, 16)))
    sp.to_zarr(GRID[:8, :16], "a", overwrite=True, device="cpu")
    with pytest.raises(sp.StorageError, match="has been replaced"):
        lazy[20:].compute()
    shutil.rmtree("a")
    with pytest.raises(sp.StorageError, match="has been deleted"):
        lazy.compute()


@pytest.mark.parametrize(("dtype", "chunks"), [("q", (4, 2)), ("f8", (2, 4))])
def test_an_array_that_is_rewritten_otherwise_is_not_misread(dtype, chunks):
    square = np.arange(16).reshape(4, 4)
    sp.to_zarr(square, "a", chunks=(2, 4), shards=(4, 4), device="cpu")
    lazy = sp.from_zarr(zarr.open_array("a"))
    sp.to_zarr(square.astype(dtype), "a", chunks=chunks, shards=(4, 4), overwrite=True, device="cpu")
    with pytest.raises(sp.StorageError, match="has been replaced"):
        lazy.compute()


@pytest.mark.parametrize("options", [{"chunks": (1, 2, 3)}, {"chunks": "big"}, {"device": "auto"}])
def test_bad_options_are_refused(options):
    with pytest.raises(sp.UsageError, match=next(iter(options))):
        sp.from_zarr(stock_store("a", GRID), **options)


def test_a_lone_item_and_no_items(device):
    for name in ("0-d", "zero-size"):
        array = arrays.AWKWARD[name] + 2
        stock_store(name, array, chunks=(4,) * array.ndim)
        assert arrays.bits_of(load(name, device)) == arrays.bits_of(array)


@pytest.mark.parametrize("change", ["cut", "replaced", "deleted"])
def test_a_chunk_that_changes_after_its_size_was_looked_up(change, monkeypatch, quick_retries):
    values, changes = arrays.noise((2, 4096), "u1"), [change]
    array = zarr.create_array("a", data=values, chunks=(1, 4096))  # with no checksums
    lazy, read_spans = sp.from_zarr("a"), LocalFileSystem.read_spans

    def look_up_then_change(*arguments):
        files = read_spans(*arguments)
        if changes and changes.pop() == "cut":
            os.truncate("a/c/1/0", 3600)
        elif change != "cut" and values[1].std():
            array[1] = values[1] = 7 * (change == "replaced")
        return files

    monkeypatch.setattr(LocalFileSystem, "read_spans", look_up_then_change)
    with pytest.raises(sp.DamageError, match="a/c/1/0") if change == "cut" else nullcontext():
        assert np.array_equal(lazy.compute(), values)
