"""Which codec and level a job uses, and what stock tools make of its shards."""

import io
import sys
from pathlib import Path

import pytest

import shardpress as sp
from shardpress.codecs.lz4 import Lz4
from tests.support import files, samples
from tests.support.steps import SMALL, Steps
from tests.support.stock import through

DATA = {"a": samples.mixed(3072, 1), "b": samples.mixed(2048, 2), "c": samples.mixed(10, 3)}
SUFFIXES = {"zstd": "zst", "lz4": "lz4"}


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, DATA))


def through_stock_tool(codec):
    shards = sorted(Path("ds/shards").glob(f"*.{SUFFIXES[codec]}"))
    assert shards
    return through(f"{codec} -d", b"".join(path.read_bytes() for path in shards))


def pipe(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


def codecs_of(dataset):
    return [(recipe["codec"]["name"], recipe["codec"]["options"]["level"]) for recipe in dataset.info()["recipes"]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("zstd", 3)),
        ({"level": 9}, ("zstd", 9)),
        ({"codec": "lz4"}, ("lz4", 1)),
        ({"codec": sp.get_codec("lz4", level=5)}, ("lz4", 5)),
        ({"codec": sp.get_codec("lz4", level=5), "level": 2}, ("lz4", 2)),
    ],
)
def test_a_new_or_overwritten_dataset(options, expected):
    assert codecs_of(sp.compress("a", "new", **options)) == [expected]
    sp.compress("a", "ds", codec="lz4", level=7)
    assert codecs_of(sp.compress("a", "ds", overwrite=True, **options)) == [expected]


def test_the_level_reaches_the_encoder(tmp_path):
    files.write(tmp_path, {"text": (files.REPOSITORY / "LICENSE").read_bytes()})
    fast, dense = (sp.compress("text", f"ds{level}", level=level, device="cpu").report for level in (1, 9))
    assert dense.stored_size < fast.stored_size


@pytest.mark.parametrize("level", [0, 10, "3", 3.0, True])
def test_a_bad_level_is_refused_at_once(tmp_path, level):
    with pytest.raises(sp.UsageError, match="from 1 to 9"):
        sp.submit("a", "ds", level=level)
    assert not (tmp_path / "ds").exists()


@pytest.mark.parametrize("source", ["c", "-"])
@pytest.mark.parametrize(
    ("options", "added"), [({}, []), ({"level": 2}, [("lz4", 2)]), ({"codec": "lz4"}, [("lz4", 1)])]
)
def test_an_append_goes_on_as_the_dataset_began(monkeypatch, source, options, added):
    sp.compress("a", "ds", codec="lz4", level=5)
    sp.compress("b", "ds", codec="zstd", append=True)
    pipe(monkeypatch, DATA["c"])
    dataset = sp.compress(source, "ds", append=True, **options)
    assert (dataset.report.codec, codecs_of(dataset)) == ("lz4", [("lz4", 5), ("zstd", 3), *added])
    assert list(files.read_all("ds").values()) == list(DATA.values())


def test_an_append_finds_the_codec_in_the_copy_of_a_damaged_root(tmp_path):
    sp.compress("a", "ds", codec="lz4")
    files.flip(tmp_path / "ds/manifest.json", 200)
    assert codecs_of(sp.compress("b", "ds", append=True)) == [("lz4", 1)]


def test_chunks_too_large_for_the_datasets_codec():
    sp.compress("a", "ds", codec="lz4")
    with pytest.raises(sp.UsageError, match="was made with lz4, whose chunks hold at most 4 MiB"):
        sp.compress("b", "ds", chunk_size="8MiB", append=True)
    with pytest.raises(sp.StorageError, match="already holds a dataset"):
        sp.compress("b", "ds", chunk_size="8MiB")


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize("is_finished", [False, True])
@pytest.mark.parametrize("codec", [None, "lz4"])
def test_running_again_a_job_of_a_release_without_levels(monkeypatch, append, is_finished, codec):
    with monkeypatch.context() as earlier:
        earlier.setattr(Lz4, "to_dict", lambda self: {"name": "lz4", "version": 1, "options": {}})
        if append:
            sp.compress("b", "ds", codec="lz4", **SMALL)
        job = Steps("a", append=append, is_killed=True, codec="lz4")
        results = job.run()
        if is_finished:
            job.finish(results)
    dataset = sp.compress("a", "ds", codec=codec, append=append, **SMALL)
    expected = (("lz4", 1), 3) if append or is_finished or codec else (("zstd", 3), 0)
    assert (*codecs_of(dataset), dataset.report.kept_shards) == expected
    assert dataset.report.was_done == is_finished and sp.verify("ds", against="a").strays == []


@pytest.mark.parametrize("codec", SUFFIXES)
@pytest.mark.parametrize("source", ["empty", "-"])
def test_stock_tools_read_an_empty_stream(tmp_path, monkeypatch, codec, source):
    files.write(tmp_path, {"empty": b""})
    pipe(monkeypatch, b"")
    sp.compress(source, "ds", codec=codec)
    assert through_stock_tool(codec) == b""
    sp.compress("a", "ds", append=True)
    assert through_stock_tool(codec) == DATA["a"]


@pytest.mark.parametrize(
    ("codec", "chunk_size"),
    [
        *(("lz4", size) for size in (256, 65536, 65537, "256KiB", "1MiB", "4MiB")),
        *(("zstd", size) for size in (256, 65536, "16MiB")),
    ],
)
def test_stock_tools_read_our_shards(tmp_path, device, codec, chunk_size):
    data = samples.mixed(35_000 if chunk_size == 256 else 700_001)
    shard_size = {256: 10_000, 65536: 200_000}.get(chunk_size)
    files.write(tmp_path, {"data": data})
    sp.compress("data", "ds", codec=codec, device=device, chunk_size=chunk_size, shard_size=shard_size)
    assert through_stock_tool(codec) == data


def test_an_append_to_gzip_takes_the_largest_chunks_that_bgzf_holds(tmp_path):
    folder, dest = files.write(tmp_path / "more", dict.fromkeys("abc", bytes(70_000))), tmp_path / "bgzf"
    sp.compress(folder / "a", dest, codec="gzip")
    [recipe] = sp.compress(folder / "b", dest, append=True).info()["recipes"]
    assert (recipe["codec"]["name"], recipe["chunk_size"]) == ("gzip", 65280)
    with pytest.raises(sp.UsageError, match="at most 65280 B"):
        sp.compress(folder / "c", dest, append=True, chunk_size="64KiB")
