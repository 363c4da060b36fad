"""Floats within an absolute bound are stored tile after tile."""

import hashlib
import itertools
import json
import math
import struct
from pathlib import Path

import dask.array as da
import fsspec
import numpy as np
import pytest

import shardpress as sp
from shardpress.api import dask_arrays
from shardpress.arrays.tiled_view import TiledView
from shardpress.arrays.tiling import Tiling, even_lengths, tile_shape
from shardpress.codecs.grid import Grid, packed_shapes
from shardpress.engine import pipeline
from shardpress.operations import load
from tests.support.arrays import bits_of, fetched, field, moved_to
from tests.support.forgery import Forgery

BOUND = 0.01
SMALL = {"error_bound": BOUND, "chunk_size": 1024, "shard_size": 8192}
CUBE = field(13 * 17 * 22).reshape(13, 17, 22)
ARRAYS = {
    "C": CUBE,
    "Fortran": np.asfortranarray(CUBE),
    "strided": CUBE.transpose(1, 0, 2)[::-1, 1:, ::2],
    "big-endian": CUBE.astype(">f8"),
    "unaligned": np.frombuffer(b"\0" + CUBE.tobytes(), "<f4", offset=1).reshape(26, -1),
    "vectors": field(4096).reshape(64, 64),
    "broadcast": np.broadcast_to(CUBE[0, :, :1], (9, 17, 30)),
    "row": CUBE.ravel(),
    "ones": CUBE.reshape(1, 13, 1, 17, 1, 22, 1),
    "five axes": field(2 * 3 * 4 * 5 * 6, "<f8").reshape(2, 3, 4, 5, 6),
    "one tile": CUBE[:3, :4, :5],
    "one item": CUBE[:1, :1, :1],
    "empty": CUBE[:, :0],
}


def is_close(loaded, original, bound=BOUND):
    is_alike = (loaded.shape, loaded.dtype) == (original.shape, original.dtype)
    return is_alike and np.abs(loaded.astype("f8") - original).max(initial=0) <= bound


def boxes_of(shape, tile):
    """As the format page has it."""
    parts = (np.array_split(np.arange(length), -(-length // most)) for length, most in zip(shape, tile, strict=True))
    return [np.ix_(*indices) for indices in itertools.product(*parts)]


def random_index(rng, shape):
    def key(length):
        first, last = sorted(rng.integers(0, length, 2).tolist())
        keys = [first, slice(None), slice(first, last + 1), slice(last, None, -2), slice(first, None, 9)]
        return keys[rng.integers(len(keys))]

    return tuple(map(key, shape))


@pytest.fixture
def decoded(monkeypatch):
    """The sizes of the chunks that are decoded."""
    sizes, decode = [], pipeline.decode

    def counting(lane, recipe, chunks, *arguments, **options):
        sizes.extend(chunks.columns[0].tolist())
        return decode(lane, recipe, chunks, *arguments, **options)

    monkeypatch.setattr(pipeline, "decode", counting)
    return sizes


@pytest.fixture
def encoded(monkeypatch):
    """The size and the packed shape of each chunk that `grid` is given."""
    seen, encode = [], Grid._encode

    def noting(self, chunks, out, scratch):
        shapes = [int(packed_shapes(self.shape))] * len(chunks) if self.shape else self._shapes.tolist()
        seen.extend(zip(chunks.sizes.tolist(), shapes, strict=True))
        encode(self, chunks, out, scratch)

    monkeypatch.setattr(Grid, "_encode", noting)
    return seen


def test_a_tile_fits_and_has_no_slivers():
    rng = np.random.default_rng(0)
    for _ in range(500):
        shape, most = tuple(rng.choice([1, 2, 3, 7, 64, 65, 721, 9000], rng.integers(1, 7)).tolist()), 1 << 18
        tile, real = tile_shape(shape, most), sum(length > 1 for length in shape)
        assert math.prod(tile) <= most
        assert sum(length > 1 for length in tile) <= 4
        if real <= 4:
            assert tile == shape if math.prod(shape) <= most else math.prod(tile) > most / 4


@pytest.mark.parametrize(
    ("shape", "tile"),
    [
        ((240, 721, 1440), (60, 66, 60)),  # rows of whole 16-byte words
        ((9, 4, 37, 721, 1440), (1, 4, 37, 41, 40)),
        ((1000, 1000, 2, 2, 2, 2), (250, 250, 1, 1, 2, 2)),
    ],
)
def test_the_tile_of_a_shape(shape, tile):
    assert tile_shape(shape, 1 << 18) == tile


@pytest.mark.parametrize("name", [name for name in ARRAYS if name != "empty"])
def test_tiles_are_gathered_and_scattered(backend, name):
    array = ARRAYS[name]
    tiling = Tiling(array.shape, tile_shape(array.shape, 256))
    expected = b"".join(array[box].tobytes() for box in boxes_of(array.shape, tiling.tile))
    with backend.activate():
        source, buffer = TiledView(moved_to(backend, array), tiling), backend.empty(array.nbytes)
        middle = int(source.starts[len(source.starts) // 2])
        source.pack(0, buffer[:middle])
        source.pack(middle, buffer[middle:])
        assert backend.to_host(buffer).tobytes() == expected
        blank = np.zeros([2 * length for length in array.shape], array.dtype)[(slice(None, None, -2),) * array.ndim]
        for target in (moved_to(backend, blank), moved_to(backend, np.zeros(array.shape, array.dtype))):
            TiledView(target, tiling).unpack(0, buffer)
            assert bits_of(fetched(target)) == bits_of(array)


@pytest.mark.parametrize("name", ARRAYS)
def test_a_blob_of_tiles(name):
    array = ARRAYS[name]
    blob = sp.encode(array, error_bound=BOUND, chunk_size=1024)
    assert sp.inspect(blob).codec.name == "grid"
    assert (sp.inspect(blob).tile is None) == (array.nbytes <= 1024)
    assert is_close(restored := sp.decode(blob), array)
    assert restored.flags.f_contiguous or name != "Fortran"
    out = np.zeros((*array.shape, 2), array.dtype)[..., 0]
    assert bits_of(sp.decode(blob, out=out)) == bits_of(restored)


def test_the_encoder_is_told_each_tiles_shape(encoded):
    tile = sp.inspect(sp.encode(CUBE, error_bound=BOUND, chunk_size=1024)).tile
    expected = [(CUBE[box].nbytes, packed_shapes(CUBE[box].shape)) for box in boxes_of(CUBE.shape, tile)]
    assert encoded == expected
    encoded.clear()
    sp.compress({"a": CUBE, "b": CUBE[0, :5, None, :7]}, "d.sp", **SMALL, device="cpu")
    assert sorted(encoded) == sorted([*expected, (140, packed_shapes((5, 7)))])


@pytest.mark.parametrize(
    ("array", "options", "codec"),
    [
        (CUBE, {"range_error": 0.01}, "grid"),
        (CUBE, {"error_bound": 1, "codec": "grid"}, "grid"),
        (CUBE, {"error_bound": 1, "codec": "bitpack"}, "bitpack"),
        (CUBE, {"relative_error": 0.01}, "bitpack"),
        (CUBE.astype("f2"), {"error_bound": 1}, "bitpack"),
        (CUBE.astype("f2"), {"error_bound": 1, "codec": "grid"}, "grid"),
        (CUBE, {"codec": Grid(error_bound=1, shape=(2, 17, 22)), "chunk_size": 2992}, "grid"),
    ],
)
def test_which_codec_a_bound_gets(array, options, codec):
    assert sp.inspect(blob := sp.encode(array, **options)).codec.name == codec
    assert is_close(sp.decode(blob), array, 1)
    dataset = sp.compress(array, "d.sp", **options, device="cpu")
    assert dataset.report.codec == codec
    assert is_close(dataset.load(), array, 1)


def resealed(blob, **changes):
    data = blob.tobytes()
    end = 16 + struct.unpack_from("<I", data, 8)[0]
    table_end = end + 16 * struct.unpack_from("<I", data, 12)[0]
    header = json.dumps(json.loads(data[16:end]) | changes).encode()
    body = data[:8] + struct.pack("<I", len(header)) + data[12:16] + header + data[end:table_end]
    return body + hashlib.sha256(body).digest() + data[table_end + 32 :]


def test_a_small_blob_has_a_short_header():
    blob = sp.encode(CUBE, range_error=1e-3)
    header_nbytes = struct.unpack_from("<I", blob, 8)[0]
    assert 16 + header_nbytes + 16 + 32 <= 130
    bound = sp.inspect(blob).codec.error_bound
    assert json.loads(blob[16 : 16 + header_nbytes].tobytes()) == {"version": 2, "grid": ["<f4", [13, 17, 22], bound]}
    info = sp.inspect(sp.encode(CUBE.T, error_bound=0.5, fill_value=-7, chunk_size=4096))
    assert (info.version, info.order, info.chunk_size) == (2, "F", 4096)
    assert info.codec == Grid(dtype="f32", error_bound=0.5, fill_value=-7)
    with pytest.raises(sp.UnsupportedError, match="version 9 of the codec"):
        sp.decode(resealed(blob, grid=["<f4", [13, 17, 22], 1, {"codec_version": 9}]))


@pytest.mark.parametrize(
    "facts",
    [
        7,
        [],
        [[], [13, 17, 22], 1],
        ["<i4", [13, 17, 22], 1],
        ["<f4", [13, 17, 23], 1],
        ["<f4", [13, 17, 22], "1"],
        ["<f4", [13, 17, 22], 1, []],
        ["<f4", [13, 17, 22], 1, {"chunk_size": 8}],
        *(["<f4", [13, 17, 22], 1, {"tile": tile}] for tile in ([1, 1, 1], [0, 1, 1], [13, 17], [1 << 62] * 3, None)),
    ],
)
def test_a_wrong_short_header_is_damage(facts):
    with pytest.raises(sp.DamageError):
        sp.decode(resealed(sp.encode(CUBE, error_bound=1), grid=facts))


def test_a_dataset_of_tiles():
    dataset = sp.compress(ARRAYS, "d.sp", **SMALL, device="cpu")
    loaded = dataset.load()
    sp.verify("d.sp", device="cpu")
    sp.decompress("d.sp", "out", device="cpu")
    files = fsspec.filesystem("shardpress", fo="d.sp", skip_instance_cache=True)
    for name, array in ARRAYS.items():
        assert is_close(loaded[name], array)
        assert bits_of(np.load(f"out/{name}.npy")) == bits_of(loaded[name])
        plain = loaded[name].tobytes("A")
        assert dataset.read(name) == files.cat_file(name) == plain
        assert dataset.read(name, 333, 1001) == files.cat_file(name, 333, 1334) == plain[333:1334]
        with dataset.open(name) as file, files.open(name) as other:
            assert b"".join(iter(lambda: file.read(777), b"")) == other.read() == plain


def test_tiles_on_a_device(place):
    arrays = {name: ARRAYS[name] for name in ("C", "strided", "one tile")}
    moved = {name: moved_to(place, array) for name, array in arrays.items()}
    dataset = sp.compress(moved, "d.sp", **SMALL)
    out = {name: moved_to(place, np.zeros_like(array)) for name, array in arrays.items()}
    dataset.load(out=out)
    for name, array in arrays.items():
        assert is_close(fetched(out[name]), array)
        assert bits_of(fetched(out[name])) == bits_of(dataset.load(name))


@pytest.mark.parametrize("name", ["C", "Fortran", "row", "ones", "five axes"])
def test_a_slice_decodes_only_its_own_tiles(name, decoded):
    dataset, rng = sp.compress(ARRAYS[name], "d.sp", **SMALL, device="cpu"), np.random.default_rng(0)
    whole, tile_of = dataset.load(), np.empty(ARRAYS[name].shape, int)
    for number, box in enumerate(boxes_of(whole.shape, dataset.entry("data").array["tile"])):
        tile_of[box] = number
    for _ in range(40):
        decoded.clear()
        index = random_index(rng, whole.shape)
        assert bits_of(dataset["data"][index]) == bits_of(whole[index])
        assert len(decoded) == np.unique(tile_of[index]).size


def test_tasks_are_cut_between_tiles(monkeypatch, decoded):
    dataset = sp.compress(CUBE, "d.sp", **SMALL, device="cpu")
    monkeypatch.setattr(load, "MIN_TASK_NBYTES", 1500)
    monkeypatch.setattr(load, "MAX_TASK_NBYTES", 1500)
    assert is_close(dataset.load(), CUBE)
    assert sum(decoded) == CUBE.nbytes


def test_dask_blocks_have_tiles_of_their_own(monkeypatch):
    source = {"cut": da.from_array(CUBE, ((9, 0, 4), (17,), (1, 15, 6))), "whole": CUBE}
    dataset = sp.compress(source, "d.sp", **SMALL, device="cpu")
    assert is_close(loaded := dataset.load("cut"), CUBE)
    assert np.array_equal(dataset["cut"][3:11, ::-3, 5:], loaded[3:11, ::-3, 5:])
    assert dataset.read("cut") == loaded.tobytes()
    monkeypatch.setattr(dask_arrays, "LARGEST_DASK_BLOCK_NBYTES", 3000)
    for name in source:
        lazy = dataset.to_dask(name)
        assert lazy.npartitions > 4
        layout = dataset[name]._layout
        for own, blocks, most in zip(lazy.chunks, layout.grid, layout.tile, strict=True):
            tiles = [length for block in blocks for length in even_lengths(block, most)]
            assert {*np.cumsum(own)} <= {*np.cumsum(tiles)}
        assert np.array_equal(lazy.compute(), dataset.load(name))


def test_small_arrays_share_a_shard():
    arrays = {f"a{number}": CUBE[: 5 + number % 5, : 6 + number % 7, : 9 + number % 11] for number in range(200)}
    dataset = sp.compress(arrays, "d.sp", error_bound=BOUND, device="cpu")
    assert (dataset.report.codec, dataset.report.shards) == ("grid", 1)
    assert all(is_close(loaded, arrays[name]) for name, loaded in dataset.load().items())


def test_tiny_tiles_leave_their_arrays_to_bitpack():
    qubits = field(1 << 12).reshape((2,) * 12)
    for source in (qubits, da.from_array(qubits), {f"a{number}": CUBE[0, 0, :3] + number for number in range(99)}):
        default, packed = (
            sp.compress(source, "d.sp", codec=codec, error_bound=BOUND, overwrite=True, device="cpu").report
            for codec in (None, "bitpack")
        )
        assert (default.codec, default.stored_size) == ("bitpack", packed.stored_size)
    assert sp.encode(qubits, error_bound=BOUND).size == sp.encode(qubits, "bitpack", error_bound=BOUND).size
    assert is_close(sp.decode(sp.encode(qubits, "grid", error_bound=BOUND)), qubits)


def test_more_tiles_than_stored_bytes_are_refused_before_they_are_listed():
    sp.compress(np.zeros((600, 600), "f4"), "d.sp", error_bound=BOUND, device="cpu")
    forgery = Forgery(Path("d.sp"))
    forgery.entries["array"]["data"]["tile"] = [1, 1]
    forgery.store()
    dataset = sp.open("d.sp")
    for read in (dataset.load, lambda: dataset.read("data"), lambda: sp.decompress("d.sp", "out", device="cpu")):
        with pytest.raises(sp.DamageError, match="more tiles"):
            read()


def test_tiles_outlast_appends_snapshots_erasing_and_lost_indexes():
    first = {"a": CUBE[:5], "gone": CUBE[5:9], "z": CUBE[9:].T}
    options = SMALL | {"shard_size": "1MiB", "device": "cpu"}
    before = sp.compress(first, "d.sp", snapshot="one", **options).load()
    sp.compress({"more": CUBE}, "d.sp", append=True, **options | {"error_bound": 0.5})
    assert np.array_equal(sp.compress(first, "d.sp", snapshot="exact", device="cpu").load("z"), first["z"])
    sp.forget("d.sp", "exact", erase=True, device="cpu")
    assert sp.remove("d.sp", "gone", device="cpu").rewritten_shards == 1
    indexes = {path: path.read_bytes() for path in Path("d.sp").rglob("*.idx")}
    for path in indexes:
        path.unlink()
    assert len(sp.repair("d.sp", device="cpu").repaired) == len(indexes) > 1
    assert indexes == {path: path.read_bytes() for path in indexes}
    after = sp.open("d.sp").load()
    assert all(bits_of(after[name]) == bits_of(before[name]) for name in "az")
    assert is_close(after["more"], CUBE, 0.5)


@pytest.mark.parametrize(
    ("name", "chunk_size", "shape"),
    [
        ("C", 4000, (2, 17, 22)),
        ("C", 1024, (11, 22)),
        ("Fortran", 4000, (4, 17, 13)),
        ("ones", None, (2803, 17, 22)),
        ("five axes", 4000, (4, 4, 5, 6)),
        ("row", 4000, None),
    ],
)
def test_a_npy_file_is_cut_into_whole_planes_or_rows(name, chunk_size, shape):
    np.save("a.npy", ARRAYS[name])
    options = SMALL | {"chunk_size": chunk_size, "shard_size": chunk_size and 8192}
    dataset = sp.compress("a.npy", "d.sp", **options, device="cpu")
    [codec] = [own["codec"] for own in dataset.info()["recipes"] if own["codec"]["name"] == "grid"]
    assert codec["options"]["shape"] == shape
    assert is_close(dataset.load("a.npy"), ARRAYS[name])
    sp.verify("d.sp", against="a.npy", device="cpu")
    for path in Path("d.sp").rglob("*.idx"):
        path.unlink()
    assert sp.repair("d.sp", device="cpu").ok


def test_each_file_has_its_own_range():
    arrays = {"a.npy": CUBE, "b.npy": np.where(CUBE > 0, 1e20, CUBE.astype("f8") / 100), "flat.npy": np.full(9000, 0.1)}
    for name, array in arrays.items():
        np.save(name, array)
    CUBE.tofile("raw.f32")
    dataset = sp.compress(list(arrays), "d.sp", range_error=0.01, device="cpu")
    for name, array in arrays.items():
        bound = 0.01 * np.ptp(array[array < 1e20].astype("f8"))
        assert (dataset[name].error_bound or 0) == pytest.approx(bound)
        assert is_close(dataset.load(name), array, bound)
    sp.verify("d.sp", against=list(arrays), device="cpu")
    assert sp.compress(list(arrays), "d.sp", range_error=0.01, device="cpu").report.was_done

    raw = sp.compress("raw.f32", "r.sp", range_error=0.01, raw=True, dtype="f32", device="cpu")
    assert (raw.report.codec, raw.report.error_bound) == ("bitpack", dataset["a.npy"].error_bound)
    assert is_close(np.frombuffer(raw.read("raw.f32"), "<f4"), CUBE.ravel(), raw.report.error_bound)
    assert not sp.compress(list(arrays), "d.sp", range_error=0.02, overwrite=True, device="cpu").report.was_done


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(300, 721, 500), (256, 512, 512), (9, 37, 181, 360), (40_000_000,)])
def test_large_arrays_on_a_gpu(shape):
    import cupy

    array = cupy.sin(cupy.arange(math.prod(shape), dtype="f8") / 999).astype("f4").reshape(shape)
    for own in (array, array.T, array[..., ::2]):
        for _ in range(3):  # the third is recorded
            restored = sp.decode(blob := sp.encode(own, error_bound=BOUND))
            assert float(abs(restored.astype("f8") - own).max()) <= BOUND
    assert np.array_equal(sp.decode(blob.get()), restored.get())
    dataset = sp.compress(array, "d.sp", error_bound=BOUND)
    assert float(abs(dataset.load(device="gpu").astype("f8") - array).max()) <= BOUND
