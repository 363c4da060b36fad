"""A bound reaches floats and nothing else, and is shown wherever the data goes."""

import io
import sys
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.bitpack import Bitpack
from shardpress.storage import batches
from tests.support import files
from tests.support.arrays import SMALL, as_npy, field, load, sizes_by_dtype, steps
from tests.support.steps import Steps

FIELD, BOUND = field(), 0.01
RAW = {"raw": True, "dtype": "float32", "error_bound": BOUND, **SMALL}
HDF5 = b"\x89HDF\r\n\x1a\n"
TEXT = "Température, en °C\n".encode() * 4


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, {"a.npy": as_npy(FIELD), "bare": FIELD.tobytes()}))


def error_of(decoded, original):
    return np.abs(decoded.astype(np.float64) - original.astype(np.float64))


def zipped():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a", "b")
    return file.getvalue()


def test_only_the_floats_of_a_mixed_folder_are_lossy(tmp_path):
    trailer = as_npy(field(seed=3)) + b"!"
    lossy = {"data/a.npy": FIELD, "data/big-endian.npy": field(dtype=">f8"), "data/no-suffix": field(77, "<f2")}
    exact = {
        "data/bare": FIELD.tobytes(),
        "data/complex.npy": as_npy(FIELD.view("<c8")),
        "data/counts.npy": as_npy(steps()),
        "data/cut.npy": as_npy(FIELD)[:-4],
        "data/fake.npy": HDF5 + FIELD.tobytes(),
        "data/records.npy": as_npy(FIELD.view("f4,f4")),
    }
    files.write(tmp_path, exact | {name: as_npy(array) + trailer for name, array in lossy.items()})
    dataset = sp.compress("data", "ds", error_bound=BOUND, **SMALL)

    assert sizes_by_dtype(dataset, lossy=True) == {"float32": 20_000, ">float64": 40_000, "float16": 154}
    assert all(dataset.read(name) == data for name, data in exact.items())
    for name, array in lossy.items():
        assert dataset.read(name).startswith(as_npy(array)[:128]) and dataset.read(name).endswith(trailer)
        assert 0 < error_of(load(dataset, name), array).max() <= BOUND
    report = dataset.report
    assert (report.codec, report.lossy, report.error_bound, report.relative_error) == ("grid", True, BOUND, None)
    assert "kept exactly: 'data/bare'" in report.warnings[0]
    assert sp.open("ds").lossy and dataset.info()["lossy"] and "lossy" in repr(dataset)
    assert sp.verify("ds", against="data", device="cpu").lossy and sp.decompress("ds", "out", device="cpu").lossy


def test_bare_files_share_shards_but_text_and_headers_stay_exact(tmp_path):
    constant = np.full(100, 1e20, "<f4")
    files.write(tmp_path, {"d/1": FIELD.tobytes(), "d/2": TEXT, "d/3": constant.tobytes(), "d/4": as_npy(FIELD)})
    dataset = sp.compress("d", "ds", **RAW)
    assert sizes_by_dtype(dataset, lossy=True) == {"float32": 2 * FIELD.nbytes + constant.nbytes}
    assert dataset.read("d/2") == TEXT and 0 < error_of(load(dataset, "d/4"), FIELD).max() <= BOUND
    assert 0 < error_of(np.frombuffer(dataset.read("d/1"), "<f4"), FIELD).max() <= BOUND


@pytest.mark.parametrize(
    "text",
    [
        b"0\n" * 3000 + b"1\n" * 3000,
        b"0.0," * 9000,
        "数据说明, описание\n".encode() * 4000,
        b"\x1b[31mfailed\x1b[0m\f" * 40,
        "Größe in Metern\n".encode("latin-1") * 40,
        *("数据 and its notes\r\n".encode(encoding) * 40 for encoding in ("utf-16", "utf-32")),
    ],
    ids=len,
)
def test_text_of_any_kind_stays_exact_and_shrinks(tmp_path, text):
    files.write(tmp_path, {"notes": text})
    dataset = sp.compress(["bare", "notes"], "ds", **RAW)
    assert dataset.read("notes") == text and "kept exactly: 'notes'" in dataset.report.warnings[0]
    assert dataset.report.stored_size < sp.compress("bare", "alone", **RAW).report.stored_size + len(text) / 3


def test_a_npy_file_of_integers_stays_exact_though_bfloat16_is_declared(tmp_path):
    bits = (FIELD.view("<u4") >> 16).astype("<u2")
    files.write(tmp_path, {"d/labels.npy": as_npy(bits), "d/weights.npy": as_npy(bits.view("V2"))})
    dataset = sp.compress("d", "ds", dtype="bf16", relative_error=0.1, **SMALL)
    assert dataset.read("d/labels.npy") == as_npy(bits) and sizes_by_dtype(dataset, lossy=True) == {"bfloat16": 10_000}
    assert sp.verify("ds", against="d", device="cpu").ok


@pytest.mark.parametrize(
    ("name", "start"),
    [
        *(("HDF5", bytes(offset) + HDF5) for offset in (0, 512, 4096, 16384)),
        *(("netCDF", b"CDF%c" % version) for version in (1, 2, 5)),
        ("TIFF", b"II*\0"),
        ("TIFF", b"MM\0*"),
        ("BigTIFF", b"II+\0"),
        ("FITS", b"SIMPLE  =".ljust(5760)),
        ("zip", zipped()),
        ("NIfTI", bytes(344) + b"n+1\0"),
        (".npy", as_npy(np.ones(2, "f4,i4"))),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_file_with_headers_is_refused_though_declared_bare(tmp_path, name, start):
    data = (start + FIELD.tobytes())[: FIELD.nbytes]
    files.write(tmp_path, {"theirs": data})
    fsspec.filesystem("memory").pipe(url := f"memory://{tmp_path.name}/theirs", data)
    for source in ("theirs", url):
        with pytest.raises(sp.UsageError, match=f"theirs' starts like {name},"):
            sp.compress(["bare", source], "ds", **RAW)
    assert not (tmp_path / "ds").exists()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        *(("a.npy", {"error_bound": bound}, "positive") for bound in (0, -1.0, float("nan"), "0.1")),
        ("a.npy", {"error_bound": 1, "relative_error": 0.1}, "not both"),
        ("a.npy", {"fill_value": -1}, "needs error_bound"),
        ("a.npy", {"error_bound": 1, "codec": "zstd"}, "zstd is always exact"),
        ("a.npy", {"relative_error": 0.1, "codec": "auto"}, "auto is always exact"),
        ("a.npy", {"error_bound": 1, "format": "file"}, "an error bound needs a dataset"),
        ("counts.npy", {"error_bound": 1}, "cannot apply to 'counts.npy'"),
        ("bare", {"error_bound": 1}, "cannot apply to 'bare'"),
        ("bare", {"error_bound": 1, "dtype": "f32"}, "--raw"),
        ("bare", {"codec": sp.get_codec("bitpack", dtype="f32", error_bound=1)}, "--raw"),
        ("bare", RAW | {"dtype": "int32"}, "not to int32"),
        ("bare", RAW | {"raw": "no"}, "True or False"),
        ("bare", RAW | {"dtype": "f8"}, "f8 is ambiguous"),
        ("odd", RAW, "no multiple of 4"),
        ("-", RAW, "standard input"),
    ],
)
def test_a_bound_that_cannot_apply_is_refused(tmp_path, monkeypatch, source, options, message):
    files.write(tmp_path, {"counts.npy": as_npy(steps()), "odd": FIELD.tobytes() + b"x"})
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FIELD.tobytes())))
    with pytest.raises(sp.UsageError, match=message):
        sp.compress(source, "ds", **options)
    assert not (tmp_path / "ds").exists()


def test_a_file_that_gets_a_header_unnoticed_is_never_committed(monkeypatch):
    run = batches.run
    monkeypatch.setattr(batches, "run", lambda *given, **more: run(*given, **more).clip(min=0))  # never CHANGED
    job = Steps("bare", raw=True, dtype="f32", error_bound=BOUND)
    Path("bare").write_bytes(as_npy(FIELD[32:]))
    with pytest.raises(sp.StorageError, match="changed while"):
        job.finish(job.run())
    assert not Path("ds/manifest.json").exists()


def test_an_append_never_inherits_a_bound(tmp_path):
    sp.compress("bare", "ds", fill_value=-1, **RAW)
    grown = sp.compress("a.npy", "ds", append=True, **SMALL)
    assert grown.read("a.npy") == as_npy(FIELD) and grown.lossy and not grown.report.lossy
    assert grown.report.codec == "auto"


def test_a_job_never_reuses_the_shards_of_another_bound():
    options = {"chunk_size": 512, "shard_size": 1024, "device": "cpu"}
    Steps("a.npy", is_killed=True, error_bound=1.0).run()
    dataset = sp.compress("a.npy", "ds", error_bound=BOUND, **options)
    assert dataset.report.kept_shards == 1  # the header's
    assert error_of(load(dataset, "a.npy"), FIELD).max() <= BOUND
    assert sp.compress("a.npy", "ds", error_bound=BOUND, **options).report.to_dict().items() >= {
        ("lossy", True),
        ("was_done", True),
    }
    for other in ({"error_bound": BOUND / 2}, {"error_bound": BOUND, "fill_value": 5}, {"codec": "bitpack"}, {}):
        with pytest.raises(sp.StorageError, match="already holds"):
            sp.compress("a.npy", "ds", **other, **options)


def test_a_job_without_raw_is_not_done_by_one_that_had_it():
    sp.compress(["a.npy", "bare"], "ds", **RAW)
    with pytest.raises(sp.StorageError, match="already holds"):
        sp.compress(["a.npy", "bare"], "ds", **RAW | {"raw": False})


def test_attempts_that_round_differently_agree_on_the_winner(monkeypatch):
    job = Steps("a.npy", error_bound=BOUND)
    first = job.run()
    monkeypatch.setattr(Bitpack, "_loss", Bitpack(dtype="f32", error_bound=BOUND / 3)._loss)
    monkeypatch.setattr(type(job.tasks[0].writer), "earlier", lambda *arguments: None)
    assert job.run() == first


def test_a_crowd_of_tiny_files_is_kept_exactly(tmp_path):
    files.write(tmp_path, {f"d/{count}.npy": as_npy(field(count)) for count in (*range(1, 18), 20_000)})
    dataset = sp.compress("d", "ds", error_bound=BOUND, device="cpu")
    assert (dataset.report.shards, sizes_by_dtype(dataset, lossy=True)) == (3, {"float32": 80_000})


@pytest.mark.parametrize("dtype", ["<f4", ">f8"])
@pytest.mark.parametrize("kind", ["error_bound", "relative_error"])
def test_verify_allows_the_bound_and_nothing_else(dtype, kind):
    array = field(dtype=dtype)
    array[10:14] = np.nan, np.inf, -7.123, -9999
    np.save("b.npy", array)
    stored = load(sp.compress("b.npy", "ds", fill_value=-7.123, **{kind: BOUND}, **SMALL), "b.npy")
    assert stored[10:14].tobytes() == array[10:14].tobytes()

    def verify_with(at, value):
        np.save("b.npy", np.where(np.arange(array.size) == at, value, array).astype(dtype))
        return sp.verify("ds", against="b.npy", device="cpu")

    room = BOUND * (abs(stored[4000]) if kind == "relative_error" else 1)
    assert verify_with(4000, stored[4000] + 0.9 * room).ok
    for at, value in [(4000, stored[4000] + 1.1 * room), (4000, np.inf), (4000, np.nan), (10, 0), (11, 1e30)]:
        with pytest.raises(sp.DamageError) as caught:
            verify_with(at, value)
        assert (int(caught.value.report.differences[0].problem.split()[-1]) - 128) // array.itemsize == at

    np.save("b.npy", array)
    files.flip(Path("b.npy"), 100)
    with pytest.raises(sp.DamageError):
        sp.verify("ds", against="b.npy", device="cpu")


def test_verify_lets_no_value_pass_for_the_fill_value():
    np.save("b.npy", np.full(9, 5.0, "<f4"))
    sp.compress("b.npy", "ds", error_bound=1, fill_value=5, **SMALL)
    np.save("b.npy", np.full(9, 5.25, "<f4"))
    with pytest.raises(sp.DamageError):
        sp.verify("ds", against="b.npy", device="cpu")


def test_verify_wants_fill_values_exactly():
    np.save("b.npy", np.full(9, 5.0, "<f4"))
    near = load(sp.compress("b.npy", "ds", error_bound=1, fill_value=5.25, **SMALL), "b.npy")
    assert abs(near[0] - 5.25) <= 1
    np.save("b.npy", np.full(9, 5.25, "<f4"))
    with pytest.raises(sp.DamageError):
        sp.verify("ds", against="b.npy", device="cpu")
