"""`sparse24` in blobs and datasets, by name and through `auto`."""

import dask.array
import numpy as np
import pytest

import shardpress as sp
from shardpress.engine.auto.screening import Screen
from tests.support import sparse
from tests.support.files import python

SMALL_SHARDS = {"chunk_size": 4096, "shard_size": 16384}


def spoiled(array, *places):
    array = array.copy()
    for row, column in places:
        array[row, column : column + 3] = 5
    return array


@pytest.mark.parametrize("dtype", sparse.DTYPES, ids=str)
def test_matrices_keep_their_bits(dtype, tmp_path, device):
    tree = {
        "plain": sparse.matrix((3, 40, 100), dtype),
        "masked": sparse.masked((40, 100), dtype),
        "fortran": np.asfortranarray(sparse.matrix((41, 100), dtype)),
        "empty": np.zeros((0, 3), dtype),
        "step": np.int64(-1),
    }
    loaded = sp.compress(tree, tmp_path / "ds", codec="sparse24", device=device).load()
    for name, array in tree.items():
        for back in (loaded[name], sp.decode(sp.encode(array, "sparse24")) if name != "step" else array):
            assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_16_bit_matrices_shrink_to_56_5_percent(tmp_path):
    array = sparse.matrix((1024, 1024), np.float16)
    assert sp.encode(array, "sparse24").nbytes <= 0.565 * array.nbytes
    sp.compress(array, tmp_path / "ds", codec="sparse24")
    assert sum(path.stat().st_size for path in (tmp_path / "ds").rglob("*") if path.is_file()) <= 0.565 * array.nbytes


def test_the_error_names_the_first_crowded_group_whichever_shard_fails_first(tmp_path, device):
    sound = sparse.matrix((300, 128), np.float16)
    array = spoiled(sound, (70, 8), *((row, 0) for row in range(71, 300)))
    np.save(tmp_path / "w.npy", array)
    start = 128 + 2 * (70 * 128 + 8)
    lazy = dask.array.from_array(spoiled(sound, (170, 72)), chunks=(100, 64))
    for source, complaint in [
        ({"a": sound, "b": array, "c": array}, r"'b' is not 2:4 sparse: the group \[70, 8:12\]"),
        ({"lazy": lazy}, r"'lazy' is not 2:4 sparse: the group \[170, 72:76\]"),
        (tmp_path / "w.npy", rf"w.npy' is not 2:4 sparse: the group of float16 at bytes {start}:{start + 8}"),
    ]:
        with pytest.raises(sp.UsageError, match=complaint):
            sp.compress(source, tmp_path / "ds", codec="sparse24", device=device, **SMALL_SHARDS)
        assert not (tmp_path / "ds/manifest.json").exists()


def test_a_blob_names_it_too():
    array = spoiled(sparse.matrix((30, 16), np.float16), (7, 4))
    with pytest.raises(sp.UsageError, match=r"the group \[7, 4:8\] .*sparse24.prune"):
        sp.encode(array, "sparse24")
    with pytest.raises(sp.UsageError, match=r"the group \[116:120\]"):
        sp.encode(array.tobytes(), "sparse24", dtype="float16")
    with pytest.raises(sp.UsageError, match=r"the group \[0, \d+:\d+\]"):
        sp.encode(sparse.matrix((32, 32), np.int8).T, "sparse24")


@pytest.mark.parametrize(
    ("source", "options", "complaint"),
    [
        (np.zeros((4, 6), np.float16), {}, "multiple of 4 along the last axis"),
        (np.zeros((4, 4)), {}, "holds float64"),
        (np.zeros((4, 4), np.complex64), {}, "holds complex64"),
        (dask.array.zeros((4, 12), dtype="f2", chunks=6), {}, "rechunk"),
        (np.zeros((4, 4), np.float32), {"chunk_size": 1000}, "multiple of 16, the group size"),
        (np.zeros((4, 4), np.float16), {"filters": "shuffle"}, "filters go before a codec for bytes"),
    ],
)
def test_what_cannot_be_2_4_is_refused_at_the_call(tmp_path, source, options, complaint):
    with pytest.raises(sp.UsageError, match=complaint):
        sp.submit(source, tmp_path / "ds", codec="sparse24", **options)


def test_files_keep_their_headers(tmp_path, device):
    save_file = pytest.importorskip("safetensors.numpy").save_file
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/a.npy", sparse.matrix((100, 256), np.float32))
    save_file({"b": sparse.matrix((100, 256), np.float16)}, tmp_path / "data/b.safetensors")
    sparse.matrix(25_600, np.int8).tofile(tmp_path / "data/c.bin")
    (tmp_path / "data/empty").touch()
    assert sp.compress(tmp_path / "data", tmp_path / "ds", codec="sparse24", device=device).report.ratio > 1.7
    sp.decompress(tmp_path / "ds", tmp_path / "out")
    for path in (tmp_path / "data").iterdir():
        assert (tmp_path / "out/data" / path.name).read_bytes() == path.read_bytes()

    (tmp_path / "data/c.bin").write_bytes(bytes(5))
    with pytest.raises(sp.UsageError, match=r"whole groups of 4, and .*c.bin' has 5 bytes"):
        sp.compress(tmp_path / "data", tmp_path / "other", codec="sparse24")


def test_standard_input_names_the_group(tmp_path):
    data = spoiled(sparse.matrix((300, 128), np.int8), (200, 4)).tobytes()
    (tmp_path / "in").write_bytes(data)
    command = ["-m", "shardpress", "compress", "-", "-o", tmp_path / "ds", "--codec", "sparse24", "--dtype", "int8"]
    with (tmp_path / "in").open() as stdin:
        run = python(*command, "--chunk-size", 4096, "--shard-size", 16384, stdin=stdin)
    assert run.returncode == 2 and "at bytes 25604:25608" in run.stderr


@pytest.mark.parametrize("dtype", sparse.DTYPES, ids=str)
def test_auto_notices_the_pattern_even_in_bare_bytes(dtype):
    for array in (sparse.matrix((256, 512), dtype), sparse.masked((256, 512), dtype)):
        assert [name for name, _ in Screen(array.ravel().view("u1")).structures(None)] == ["sparse24"]
        for given in (array, array.tobytes()):
            blob = sp.encode(given, prefer="speed")
            assert sp.decode(blob).tobytes() == array.tobytes()
            assert sp.inspect(blob).codec.name == "sparse24" or array.itemsize == 1  # on which ans may be far denser
            assert sp.encode(given, "auto").size <= 1.01 * sp.encode(given, "zstd").size


def test_auto_is_not_misled_by_other_data_with_many_zeros():
    rng = np.random.default_rng(0)
    mostly_zeros = sparse.matrix(200_000, np.float16) * (rng.random(200_000) < 0.05)
    for data in (
        rng.integers(0, 1 << 16, 100_000, np.int32).tobytes(),
        np.zeros(200_000, np.float16),
        abs(mostly_zeros),
    ):
        assert sp.inspect(sp.encode(data, "auto")).codec.name != "sparse24"


def test_auto_bears_a_dense_chunk_that_its_sample_missed():
    array = spoiled(sparse.matrix((4096, 512), np.float16), (0, 0), (2000, 0), (4095, 508))
    blob = sp.encode(array, "auto")
    assert sp.inspect(blob).codec.name == "sparse24" and sp.decode(blob).tobytes() == array.tobytes()


def test_auto_parts_the_pruned_tensors_of_a_model_from_the_dense_ones(tmp_path, device):
    save_file = pytest.importorskip("safetensors.numpy").save_file
    makers = {"a": sparse.dense, "b": sparse.matrix, "c": sparse.dense, "d": sparse.matrix}
    model = {name: make((128, 256), np.float16, ord(name)) for name, make in makers.items()}
    save_file(model, tmp_path / "model.safetensors")
    for name, source in {"tree": model, "file": tmp_path / "model.safetensors"}.items():
        dataset = sp.compress(source, tmp_path / name, codec="auto", device=device)
        assert "sparse24" in [recipe["codec"]["name"] for recipe in dataset.info()["recipes"]]
        assert dataset.report.ratio > 2 / (0.57 + 0.95) and sp.verify(tmp_path / name).ok
