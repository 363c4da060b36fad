"""Open files, batches of ranges, copies, and errors."""

import gzip
import io
import os
import random
import stat
from pathlib import Path

import fsspec
import numpy as np
import pytest

import shardpress as sp
from shardpress.engine import pipeline
from shardpress.integrations.fsspec import downloads, read_ahead
from tests.support import files, samples

DATA = samples.mixed(1_500_000, 1)
NOISE = np.random.default_rng(0).bytes(1 << 20)
SMALL = {f"small/{number:03}": DATA[number * 1000 :][:1000] for number in range(200)}


@pytest.fixture
def decoded(monkeypatch):
    """A call that returns the sizes of the runs of short chunks that were decoded since the last."""
    sizes, decode = [], pipeline.decode
    monkeypatch.setattr(pipeline, "decode", lambda *args: sizes.append(args[2].size) or decode(*args))
    return lambda: [sizes.pop(0) for _ in sizes[:]]


@pytest.fixture(autouse=True)
def short_early_windows(monkeypatch):
    monkeypatch.setattr(read_ahead, "LEAST_EARLY_NBYTES", 100_000)


@pytest.mark.parametrize("block_size", [None, 0, 100_000])
@pytest.mark.parametrize("options", [{}, {"codec": "lz4", "shard_size": 1 << 18}, {"chunk_size": 1 << 18}])
def test_a_file_acts_like_one_in_memory(options, block_size, stored):
    rng, theirs = random.Random(0), io.BytesIO(DATA)
    with stored({"a": b"before", "b": DATA, "c": b"after"}, **options).open("t/b", block_size=block_size) as ours:
        for _ in range(120):
            size = rng.choice([0, 1, 700, 70_000, 400_000])
            seeks = [("seek", rng.randrange(len(DATA) + 9)), ("seek", -size, 2), ("seek", size, 1)]
            name, *arguments = rng.choice([*[("read", size)] * 5, ("readline",), ("read",), ("tell",), *seeks])
            assert getattr(ours, name)(*arguments) == getattr(theirs, name)(*arguments)
        ours.seek(8)
        assert ours.readinto(array := np.empty(50_000, np.int32)) and array.tobytes() == DATA[8:200_008]
        assert ours.size == ours.details["size"] == len(DATA) and not ours.writable()
    with pytest.raises(ValueError, match="closed"):
        ours.read(1)


def test_holes_and_bytes_shared_with_a_snapshot(stored):
    stored({"a": DATA}, snapshot="one")
    with open("t/a", "r+b") as file:
        file.seek(700_000), file.write(b"changed"), file.seek(3_000_000), file.write(b"end")
    fs, expected = stored({}, snapshot="two"), Path("t/a").read_bytes()
    assert sp.open("t.sp").entry("t/a").extents
    with fs.open("t/a") as file:
        assert b"".join(iter(lambda: file.read(50_001), b"")) == expected == fs.cat("t/a")
    assert fs.cat_ranges(["t/a"] * 2, [699_999, -9], [700_009, None]) == [expected[699_999:700_009], expected[-9:]]


def test_it_reads_ahead_only_in_order(stored, decoded):
    fs = stored({"a": DATA}, chunk_size=1 << 14)
    decoded()
    with fs.open("t/a") as file:
        assert b"".join(iter(lambda: file.read(1000), b"")) == DATA
        assert len(runs := decoded()) <= 4 and sum(runs) == len(DATA)
        for start in (5, 900_000, 200_000):
            assert file.seek(start) and file.read(10) == DATA[start : start + 10]
            assert sum(decoded()) <= read_ahead.FIRST_WINDOW_NBYTES + (1 << 14)


def test_a_long_file_on_many_lanes(stored):
    data = b"".join(np.roll(np.frombuffer(DATA, np.uint8), shift).tobytes() for shift in range(14))
    fs = stored({"a": b"before", "b": data}, level=1)
    with fs.open("t/b") as file:
        assert b"".join(file) == data == fs.cat("t/b")


def test_on_each_device(device, stored):
    stored({"a": DATA[:300_000]}, chunk_size=1 << 16)
    fs = fsspec.filesystem("shardpress", fo="t.sp", device=device)
    with fs.open("t/a") as file:
        assert b"".join(file) == fs.cat("t/a") == DATA[:300_000]


def test_text_and_compressed_files(stored):
    fs = stored({"a.txt": "één\r\ntwee".encode(), "a.gz": gzip.compress(b"inner")})
    with fs.open("t/a.txt", "r", encoding="utf-8") as file:
        assert list(file) == ["één\n", "twee"]
    with fsspec.open("shardpress://t/a.gz::t.sp", "rt", compression="infer") as file:
        assert file.read() == "inner"


def test_ranges_are_slices(stored):
    fs, bounds = stored({"a": DATA, "empty": b""}), [None, 0, 7, -7, 1_000_000, 2_000_000, -2_000_000]
    starts, ends = zip(*((start, end) for start in bounds for end in bounds), strict=True)
    assert fs.cat_ranges(["t/a"] * len(starts), starts, ends) == [DATA[a:b] for a, b in zip(starts, ends, strict=True)]
    assert fs.cat_ranges(["t/a", "t/empty"], 1, np.array([3, 3])) == [DATA[1:3], b""]
    assert fs.cat_ranges([], [], []) == [] and fs.cat("t/a", start=-3) == fs.tail("t/a", 3) == DATA[-3:]


def test_batches_decode_each_chunk_once(stored, decoded):
    fs, expected = stored(SMALL, chunk_size=1 << 14), {f"t/{name}": data for name, data in SMALL.items()}
    names = random.Random(0).sample([*expected] * 2, 400)
    decoded()
    assert fs.cat_ranges(names, 5, -5) == [expected[name][5:-5] for name in names] and decoded() == [200_000]
    assert fs.cat("t/*/*") == fs.cat("t", recursive=True) == expected and decoded() == [200_000] * 2
    fs.get("t", "out", recursive=True)
    assert files.contents_of(Path("out")) == SMALL and decoded() == [200_000]


def test_copies_of_large_and_private_files(stored, monkeypatch):
    monkeypatch.setattr(downloads, "BATCH_NBYTES", 70_000)
    (files.write(Path("t"), {"secret": b"1"}) / "secret").chmod(0o600)
    fs = stored({"large": DATA, **SMALL})
    fs.get("t", "out", recursive=True, callback=(callback := fsspec.callbacks.Callback()))
    assert files.contents_of(Path("out")) == files.contents_of(Path("t")) and callback.value == callback.size
    assert stat.S_IMODE(os.stat("out/secret").st_mode) == 0o600
    fs.get_file("t/large", file := io.BytesIO())
    fs.get_file("t/secret", Path("new/copy"))
    assert file.getvalue() == DATA and Path("new/copy").read_bytes() == b"1"


def test_damage_costs_only_its_own_bytes(stored, monkeypatch):
    monkeypatch.setattr(downloads, "BATCH_NBYTES", 70_000)
    fs = stored({"a": NOISE, "b": b"valid"}, chunk_size=1 << 14)
    files.flip(files.shards_of("t.sp")[0], 40 * (1 << 14) + 8000)
    with fs.open("t/a") as file:
        assert b"".join(file.read(1 << 12) for _ in range(160)) == NOISE[: 40 << 14]
        with pytest.raises(sp.DamageError, match="'t/a' at byte 655360"):
            file.read(1)
        assert file.seek(41 << 14) and file.read() == NOISE[41 << 14 :]
    lost, valid, missing = fs.cat_ranges(["t/a", "t/b", "t/c"], None, None)
    assert isinstance(lost, sp.DamageError) and valid == b"valid" and isinstance(missing, FileNotFoundError)
    assert fs.cat(["t/a", "t/b", "t/c"], on_error="omit") == {"t/b": b"valid"}
    for read in (lambda: fs.cat("t/*"), lambda: fs.get("t/a", "copy"), lambda: fs.open("t/a").read(len(NOISE))):
        with pytest.raises(sp.DamageError, match="'t/a'"):
            read()
    assert not os.path.exists("copy")


def test_what_is_missing_or_no_file(stored):
    fs = stored({"a": b"1"})
    for call in (fs.open, fs.cat, fs.ls, fs.info, fs.ukey, fs.modified, lambda path: fs.get(path, "out")):
        with pytest.raises(FileNotFoundError, match="t/none"):
            call("t/none")
    for call in (fs.open, fs.cat, lambda path: fs.cat([path]), lambda path: fs.get_file(path, io.BytesIO())):
        with pytest.raises(IsADirectoryError):
            call("t")
    assert fs.find("t/none") == fs.glob("t/none*") == list(fs.walk("t/none")) == []
    assert fs.get_mapper("t").get("none") is None and dict(fs.get_mapper("t")) == {"a": b"1"}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fs: fsspec.open("shardpress://t/a"), sp.UsageError, "name the dataset"),
        (lambda fs: fsspec.open("shardpress://t/a::none.sp"), FileNotFoundError, "no dataset at .*none.sp"),
        (lambda fs: fsspec.open("shardpress://t/a::t.sp", at="none"), FileNotFoundError, "no snapshot 'none'"),
        (lambda fs: fsspec.open("shardpress://t/a::t.sp", at=1), sp.UsageError, "is a string"),
        (lambda fs: fsspec.open("shardpress://t/a::t.sp", snapshot="x"), sp.UsageError, "no option 'snapshot'"),
        (lambda fs: fsspec.open("shardpress://t/a::t.sp", device="tpu"), sp.UsageError, "device must be"),
        (lambda fs: type(fs)("zip://t.sp::file://a.zip"), sp.UsageError, "chained URL"),
        (lambda fs: fs.open("t/a", block_size=-1), sp.UsageError, "block_size"),
        (lambda fs: fs.open(3), sp.UsageError, "is a string"),
        (lambda fs: fs.cat_file("t/a", 0.5), sp.UsageError, "whole numbers"),
        (lambda fs: fs.cat_ranges(["t/a"], [0, 1], [2]), sp.UsageError, "1 paths, but 2 starts"),
        (lambda fs: fs.cat_ranges("t/a", 0, 1), TypeError, "list of paths"),
        (lambda fs: fs.cat("t/a", on_error="skip"), sp.UsageError, "on_error"),
        (lambda fs: fs.find("t", maxdepth=0), ValueError, "maxdepth"),
    ],
)
def test_bad_input(call, error, message, stored):
    fs = stored({"a": b"1"})
    with pytest.raises(error, match=message):
        call(fs)


def test_every_write_is_refused(stored):
    fs, before = stored({"a": b"1"}), files.contents_of(Path("t.sp"))
    calls = [(name, "t/a") for name in ("rm", "rm_file", "delete", "rmdir", "mkdir", "makedirs", "mkdirs", "touch")]
    calls += [(name, "t/a", "t/b") for name in ("copy", "cp_file", "mv", "rename", "put", "put_file", "write_text")]
    calls += [("open", "t/a", mode) for mode in ("wb", "a", "xb", "r+b")] + [("pipe", "t/b", b"2")]
    for name, *arguments in calls:
        with pytest.raises(PermissionError, match="read-only"):
            getattr(fs, name)(*arguments)
    assert files.contents_of(Path("t.sp")) == before
