"""`shardpress analyze`, against what `compress` then does."""

import json
import subprocess

import numpy as np
import pytest
import zstandard

import shardpress as sp
from shardpress import cli
from shardpress.codecs.zstd import Zstd
from shardpress.operations.analyze.analysis import analyze
from shardpress.sizes import MIB
from tests.support import files, samples
from tests.support.processes import COMMAND

COUNTS = np.random.default_rng(0).poisson(500, 30_000).astype("<i4")
TEXT = samples.text(np.random.default_rng(0), 60_000)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    contents = {"counts": COUNTS.tobytes(), "odd.h5": b"\0" * 99 + COUNTS.tobytes(), "empty/file": b""}
    monkeypatch.chdir(files.write(tmp_path, contents | {"mixed/a.txt": TEXT, "mixed/b.txt": TEXT[::-1]}))
    np.save("mixed/\x1b[31m.npy", COUNTS)


def test_pasted_flags_give_the_ratio_shown(tmp_path, capsys):
    cli.run(["analyze", "counts", "--chunk-size=32K", "--device=cpu", "--json"])
    [group] = json.loads(capsys.readouterr().out)["groups"]
    results = group["results"]
    assert {result["codec"] for result in results} == {"zstd", "lz4", "gzip", "snappy", "ans", "bitpack", "cascaded"}
    assert [result["ratio"] for result in results] == sorted((result["ratio"] for result in results), reverse=True)
    filtered = next(result for result in results if len(result["filters"]) == 2 and result["level"] == 1)
    picked = next(result for result in results if "ratio" in result["chosen_for"])
    auto_flags = ["--codec=auto", "--prefer=ratio", *group["auto_flags"]]
    for result, flags in ((filtered, filtered["flags"]), (picked, picked["flags"]), (picked, auto_flags)):
        cli.run(["compress", "counts", "-o", "ds", "--overwrite", "--device=cpu", *flags])
        [shard] = (path for path in tmp_path.glob("ds/shards/*") if path.suffix != ".idx")
        assert COUNTS.nbytes / shard.stat().st_size == pytest.approx(result["ratio"], rel=0.001)


def test_a_folder_gets_a_table_for_each_kind_of_file():
    run = subprocess.run(
        [*COMMAND, "analyze", "mixed", "--device=cpu", "-q"], capture_output=True, text=True, check=True
    )
    assert "mixed/\\x1b[31m.npy: 117.3 KiB of int32\nA sample of 117.2 KiB, on one core of the CPU\n" in run.stdout
    assert "*.txt: 2 files, 117.2 KiB of no known type\n" in run.stdout
    assert run.stdout.count("--codec auto --prefer") == 6 and "--dtype" not in run.stdout and not run.stderr


def test_no_flags_are_offered_for_items_at_an_odd_offset():
    [group] = analyze(["odd.h5"], device="cpu").groups
    assert (group.results[0].dtype, group.results[0].phase, group.results[0].flags) == ("int32", 3, None)


def test_the_sample_is_bounded_and_comes_from_all_over(tmp_path):
    with open(tmp_path / "large", "wb") as file:
        file.seek(60 * MIB)
        file.write(np.random.default_rng(0).bytes(20 * MIB))
    [group] = analyze(["large"], device="cpu", chunk_size="128K").groups
    assert (group.size, group.sample_size) == (80 * MIB, 8 * MIB)
    assert group.results[0].ratio == pytest.approx(4, rel=0.02)


def test_many_kinds_of_file_make_few_tables(tmp_path):
    files.write(tmp_path, {f"many/file.{number}": TEXT[: 100 + number] for number in range(20)})
    groups = analyze(["many"], device="cpu").groups
    assert [group.files for group in groups] == [1] * 7 + [13]


def test_on_every_device(device, tmp_path, monkeypatch):
    monkeypatch.setattr("shardpress.operations.analyze.analysis.GPU_NBYTES", 3500)
    files.write(tmp_path, {"short": COUNTS.tobytes()[:1003]})
    [group] = analyze(["short"], dtype="i32", device=device).groups
    assert (group.sample_size, group.copies) == (1000, 1 if device == "cpu" else 3)
    assert group.results[0].flags[-2:] == ["--dtype", "int32"] and group.results[0].ratio > 3
    assert all(result.encode_rate > 0 < result.decode_rate for result in group.results)


def test_a_url():
    memory = pytest.importorskip("fsspec").filesystem("memory")
    memory.pipe("/analyzed/text", TEXT)
    [group] = analyze(["memory://analyzed/text"], device="cpu").groups
    [default] = (result for result in group.results if result.flags == ["--codec", "zstd"])
    assert default.ratio == len(TEXT) / len(zstandard.compress(TEXT, 3))


def test_a_failed_round_trip_is_an_error(monkeypatch):
    monkeypatch.setattr(Zstd, "_decode_chunk", lambda self, chunk, slot: slot.fill(0) or slot.size)
    with pytest.raises(sp.DeviceError, match="zstd gave wrong bytes on cpu"):
        analyze(["mixed/a.txt"], device="cpu")


@pytest.mark.parametrize(
    ("source", "options", "error", "problem"),
    [
        ("missing", {}, sp.StorageError, "No such file"),
        ("empty", {}, sp.UsageError, "hold no bytes"),
        ("-", {}, sp.UsageError, "standard input"),
        ("counts", {"dtype": "text"}, sp.UsageError, "unknown dtype"),
        ("counts", {"chunk_size": "1"}, sp.UsageError, "chunk size"),
        ("mixed", {"dtype": "float32"}, sp.UsageError, "contradicts the .npy header"),
    ],
)
def test_bad_input(source, options, error, problem):
    with pytest.raises(error, match=problem):
        analyze([source], device="cpu", **options)
