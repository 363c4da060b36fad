"""Arrays as sources and results."""

import gc
import json
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
import zstandard

import shardpress as sp
from shardpress.cuda.device import HOST
from shardpress.engine.lane import Lane
from tests.emulator import Emulator
from tests.support import files
from tests.support.arrays import AWKWARD, GRID, SMALL, bits_of, fetched, field, moved_to, noise, sizes_by_dtype, steps
from tests.support.lanes import use_executor
from tests.support.processes import wait_until


@pytest.mark.parametrize("codec", ["lz4", "auto"])
def test_awkward_arrays_keep_their_dtype_shape_and_bits(place, codec):
    sources = {name: moved_to(place, array) for name, array in AWKWARD.items()}
    dataset = sp.compress(sources, "ds", codec=codec, device="cpu" if place is HOST else "auto", chunk_size=1024)
    assert dataset.report.devices == [place.label] and dataset.names == sorted(AWKWARD)
    on_host = sp.open("ds").load()
    out = {
        name: moved_to(place, np.zeros((2, *array.shape), array.dtype)[1, ...].T.T) for name, array in AWKWARD.items()
    }
    out["C"] = moved_to(place, np.zeros((12, 30, 20), "f4")[:, ::-2])
    assert dataset.load(out=out)["C"] is out["C"]
    for name, array in AWKWARD.items():
        assert bits_of(on_host[name]) == bits_of(fetched(out[name])) == bits_of(array), name
    assert on_host["Fortran"].flags.f_contiguous and on_host["broadcast"].flags.writeable


@pytest.mark.parametrize("array", AWKWARD.values(), ids=AWKWARD)
def test_awkward_arrays_in_blobs(place, array):
    blob = place.to_host(sp.encode(moved_to(place, array), "lz4", chunk_size=1024))
    out = moved_to(place, np.zeros(array.shape, array.dtype))
    sp.decode(moved_to(place, blob), out=out)
    assert bits_of(sp.decode(blob)) == bits_of(fetched(out)) == bits_of(array)


@pytest.mark.parametrize("codec", ["lz4", "auto"])
def test_only_records_pass_through_the_host(place, monkeypatch, codec):
    if place is HOST:
        pytest.skip("the CPU has no bus")
    array, copied, copy = np.zeros(1 << 14), [], type(place).copy

    def note_copy(device, target, source):
        if any(getattr(side, "base", None) is not None and is_pinned(side) for side in (target, source)):
            copied.append(min(target.nbytes, source.nbytes))
        copy(device, target, source)

    def is_pinned(side):
        return isinstance(side, np.ndarray) and any(np.may_share_memory(side, buffer) for buffer in staging)

    def note_staging(lane, name, nbytes, pinned=Lane.pinned):
        buffer = pinned(lane, name, nbytes)
        staging.extend([buffer] * (name == "staging"))
        return buffer

    staging = []
    if not isinstance(place, Emulator):  # lanes that earlier tests used would replay their graphs, unseen
        use_executor(monkeypatch, place, lanes=2, batch_nbytes=1 << 20)
    monkeypatch.setattr(Lane, "pinned", note_staging)
    sp.compress(moved_to(place, np.ones(1)), "warm")  # the engine's self-test
    monkeypatch.setattr(type(place), "copy", note_copy)
    dataset = sp.compress(moved_to(place, array), "ds", codec=codec, chunk_size=2048)
    out = dataset.load(out=moved_to(place, np.ones(array.shape)))
    assert 0 < sum(copied) <= 2 * dataset.report.stored_size < array.nbytes / 10
    assert not fetched(out).any()


def test_a_lone_array_is_named_data_and_stock_zstd_reads_it():
    dataset = sp.compress(GRID, "ds", codec="zstd", entry_attrs={"data": {"unit": "K"}}, **SMALL)
    assert dataset.names == list(dataset) == ["data"] and dataset.entry("data").attrs == {"unit": "K"}
    assert bits_of(dataset.load()) == bits_of(dataset.load("data")) == bits_of(dataset["data"]) == bits_of(GRID)
    stored = b"".join(Path(path).read_bytes() for path in dataset.info(shards=True)["shard_files"])
    decoded = zstandard.ZstdDecompressor().stream_reader(stored, read_across_frames=True).read()
    assert decoded == dataset.read("data") == GRID.tobytes()


def test_each_type_gets_its_own_recipe_and_only_floats_take_a_bound():
    arrays = {"a": field(), "n": steps(), "b": field(seed=1), "z": field().astype("c8")}
    arrays |= {"r": np.float16(1e-4), "s": np.array(0.1, "f2")}
    exact = sp.compress(arrays, "exact", codec="cascaded", device="cpu")
    assert sizes_by_dtype(exact) == {"float32": 80_000, "int64": 40_000, "float16": 4}
    lossy = sp.compress(arrays, "lossy", error_bound=0.5, device="cpu")
    assert sizes_by_dtype(lossy, lossy=True) == {"float32": 40_000} and lossy.report.lossy
    loaded = lossy.load()
    assert 0 < abs(loaded["b"] - arrays["b"]).max() <= 0.5
    assert all(bits_of(loaded[name]) == bits_of(arrays[name]) for name in "nzrs")


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (np.array([{}]), {}, "'data': its dtype object holds Python objects"),
        ({"a": [np.array(["x"], "T")]}, {}, "'a/0': its dtype StringDType"),
        ({"m": np.ma.masked_array([1], [True])}, {}, "'m': it is a masked array"),
        (np.zeros(2, "i4,f8")[["f1", "f0"]], {}, "cannot describe the dtype"),
        (steps(), {"error_bound": 1}, "applies to arrays of real floats"),
        (steps(), {"dtype": "f32", "codec": "ans"}, "contradicts 'data'"),
        (AWKWARD["text"], {"filters": "shuffle"}, "filters need a dtype"),
        (GRID, {"format": "file"}, "format cannot be used with arrays"),
        (GRID, {"detach": True}, "this process holds them"),
    ],
)
def test_what_cannot_be_stored_is_refused_at_the_call(source, options, cause):
    with pytest.raises(sp.UsageError, match=cause):
        sp.submit(source, "ds", **options)
    assert not Path("ds").exists()


def test_labelled_containers_are_refused_by_name():
    pandas, xarray = map(pytest.importorskip, ("pandas", "xarray"))
    labelled = (pandas.Series([1]), pandas.DataFrame({"a": [1]}), xarray.DataArray([1]), xarray.Dataset({"a": 1}))
    for source in labelled:
        for wrapped in ({"a": source}, *([] if hasattr(source, "coords") else [source])):
            with pytest.raises(sp.UsageError, match=type(source).__name__):
                sp.compress(wrapped, "ds")


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        (np.zeros(GRID.shape), "must be float32 of shape"),
        (np.frombuffer(bytes(GRID.nbytes), "f4").reshape(GRID.shape), "must be writable"),
        (np.lib.stride_tricks.as_strided(np.zeros(99, "f4"), GRID.shape, (4, 4, 4)), "memory of its own"),
        ([1], "must be an array"),
    ],
)
def test_a_wrong_out_is_refused(out, cause):
    with pytest.raises(sp.UsageError, match=cause):
        sp.compress(GRID, "ds", **SMALL).load(out=out)


def test_wrong_names_devices_and_libraries():
    dataset = sp.compress({"a": {"b": GRID}}, "ds", **SMALL)
    for name in ("b", "a/c", "a/b/c", ""):
        for call in (dataset.load, dataset.__getitem__, dataset.to_dask):
            with pytest.raises(sp.EntryNotFoundError):
                call(name)
    for options in ({"device": "tpu"}, {"device": 0}, {"library": "os"}):
        with pytest.raises(sp.UsageError, match="must be"):
            dataset.load(**options)
    with pytest.raises(sp.DeviceError):
        dataset.load(device="cuda:999")
    with pytest.raises(sp.UsageError, match="'a' is no array"):
        dataset["a"]


def test_the_caller_may_change_its_arrays_once_submit_returns():
    array = noise((300_000,), "u1")
    expected, alive = array.copy(), weakref.ref(array)
    gc.disable()
    try:
        job = sp.submit([array], "ds", **SMALL)
        array[:] = 0
        del array
        assert bits_of(job.result().load()[0]) == bits_of(expected)
        wait_until(lambda: alive() is None)
    finally:
        gc.enable()


def test_jobs_on_one_dataset_commit_in_the_order_of_their_calls():
    jobs = [sp.submit({"w": GRID, "step": step}, "ds", overwrite=True, **SMALL) for step in range(4)]
    jobs += [sp.submit({step: GRID}, "ds", append=True, **SMALL) for step in range(3)]
    assert all(job.result() for job in jobs)
    assert [*(loaded := sp.open("ds").load())] == ["w", "step", 0, 1, 2] and loaded["step"] == 3


def test_a_failed_commit_is_logged_and_leaves_no_shards(monkeypatch, caplog):
    def fail(*arguments):
        raise sp.StorageError("the disk is full")

    sp.compress(GRID, "ds", **SMALL)
    monkeypatch.setattr("shardpress.operations.commit.change.Change.add_entries", fail)
    assert sp.submit(steps(), "ds", overwrite=True, **SMALL).wait()
    wait_until(lambda: "did not save" in caplog.text and "the disk is full" in caplog.text)
    assert sp.verify("ds").strays == []
    assert bits_of(sp.open("ds").load()) == bits_of(GRID)


def test_damage_names_the_array_and_spares_the_others():
    dataset = sp.compress({"a": steps(), "b": field()}, "ds", codec="bitpack", **SMALL)
    last = Path(dataset.info(shards=True)["shard_files"][-1])
    last.write_bytes(last.read_bytes()[:-1])
    with pytest.raises(sp.DamageError, match="cannot read 'b'"):
        dataset.load()
    assert bits_of(dataset.load("a")) == bits_of(steps()) and bits_of(dataset["b"][:99]) == bits_of(field()[:99])
    with pytest.raises(sp.DamageError, match="entries affected: 'b'"):
        sp.decompress("ds", "out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.npy", "shardpress-tree.json"]


def test_an_overwrite_is_told_from_damage():
    old = pickle.loads(pickle.dumps(sp.compress(GRID, "ds", **SMALL)["data"]))
    sp.compress(GRID[::-1], "ds", overwrite=True, **SMALL)
    with pytest.raises(sp.StorageError, match="was replaced"):
        old[0]


def test_decompress_writes_npy_files_and_the_scalars():
    sp.compress({"all": AWKWARD, "step": 7}, "ds", **SMALL)
    assert sp.verify("ds").ok and sp.decompress("ds", "out").entries == len(AWKWARD) + 1
    for name, array in AWKWARD.items():
        restored = np.load(f"out/all/{name}.npy")
        assert bits_of(restored.view(array.dtype)) == bits_of(array)
        assert restored.dtype == array.dtype or name in ("bfloat16", "fp8")
    assert ["step", 7] in json.loads(Path("out/shardpress-tree.json").read_text())["dict"]


def test_an_array_is_not_restored_over_a_file_of_its_name():
    np.save("data.npy", np.asfortranarray(GRID))
    sp.compress("data.npy", "ds", **SMALL)
    dataset = sp.compress(steps(), "ds", append=True, **SMALL)
    assert bits_of(dataset.load("data.npy")) == bits_of(GRID) and dataset["data.npy"][3, 4, 5] == GRID[3, 4, 5]
    with pytest.raises(sp.UsageError, match=r"both be restored as 'data\.npy'"):
        sp.decompress("ds", "out")
    sp.decompress("ds", "out", only="data")
    assert bits_of(np.load("out/data.npy")) == bits_of(steps())


def test_the_command_line_lists_arrays():
    sp.compress({"w": AWKWARD["bfloat16"]}, "ds", **SMALL)
    assert files.python("-m", "shardpress", "ls", "ds", cwd=".").stdout.endswith(" w  bfloat16 (60, 49)\n")
