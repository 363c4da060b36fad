"""Growing a dataset."""

import shutil

import pytest

import shardpress as sp
from tests.support import files, samples
from tests.support.steps import SMALL, Steps
from tests.support.stock import through

DATA = {"m": samples.mixed(3000, 1), "a": samples.mixed(2000, 2), "z": samples.mixed(10, 3), "empty": b""}


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, DATA))


def append(source, **options):
    return sp.compress(source, "ds", append=True, **SMALL | options)


@pytest.mark.parametrize("order", [["m", "a", "empty", "z"], ["empty", "z", "a", "m"]])
def test_appends_add_entries_and_rewrite_no_shard(tmp_path, order):
    append(order[0], attrs={"first": 1, "last": 0})
    for number, name in enumerate(order[1:], 1):
        before = {path: path.stat().st_ctime_ns for path in tmp_path.glob("ds/shards/*")}
        report = append(name, chunk_size=256 * number, attrs={"last": number}).report
        assert (report.entries, report.size) == (1, len(DATA[name]))
        assert {path: path.stat().st_ctime_ns for path in before} == before
    assert sp.verify("ds", against=order).strays == [] and sp.open("ds").attrs == {"first": 1, "last": 3}
    sp.decompress("ds", "out")
    assert files.contents_of(tmp_path / "out") == files.read_all("ds") == DATA
    joined = b"".join(path.read_bytes() for path in sorted(tmp_path.glob("ds/shards/*.zst")))
    assert through("zstd -d", joined) == b"".join(DATA[name] for name in order)


def test_a_name_that_is_there_is_refused_but_folders_merge(tmp_path):
    files.write(tmp_path, {"1/logs/a": b"1", "2/logs/b": b"2", "3/logs/a": b"3", "4/logs": b"4", "5/logs/a/x": b"5"})
    sp.compress("1/logs", "ds")
    assert append("2/logs").names == ["logs/a", "logs/b"]
    before = files.snapshot(tmp_path / "ds")
    for source, name in [("1/logs", "logs/a"), ("3/logs", "logs/a"), ("4/logs", "logs"), ("5/logs", "logs/a")]:
        with pytest.raises(sp.StorageError, match=f"already has an entry '{name}'"):
            append(source)
    assert files.snapshot(tmp_path / "ds") == before


def test_only_the_same_append_counts_as_done():
    sp.compress("m", "ds", **SMALL)
    with pytest.raises(sp.StorageError, match="already has an entry 'm'"):
        append("m")
    assert [append("a").report.was_done for _ in range(2)] == [False, True]
    with pytest.raises(sp.UsageError, match="not both"):
        append("z", overwrite=True)


def test_racing_appends_land_unless_their_names_clash(tmp_path):
    append("m")
    slow, loser = Steps("a", append=True), Steps(files.write(tmp_path / "other", {"z": b"z"}) / "z", append=True)
    slow_results, losers_results = slow.run(), loser.run()
    append("z")
    with pytest.raises(sp.StorageError, match="already has an entry 'z'"):
        loser.finish(losers_results)
    loser.plan.abandon()
    slow.finish(slow_results)
    assert sp.open("ds").names == ["a", "m", "z"] and sp.verify("ds", against=["a", "m", "z"]).strays == []


def test_an_open_dataset_survives_appends_but_not_an_overwrite():
    append("m")
    readers = [sp.open("ds") for _ in range(3)]
    append("a")
    append("z")
    assert readers[0].read("m") == DATA["m"] and "m" in readers[1].names
    sp.compress("m", "ds", overwrite=True)
    append("a")
    with pytest.raises(sp.StorageError, match="was replaced"):
        readers[2].read("m")


def test_a_dataset_that_lost_a_page_is_not_appended_to(tmp_path):
    append("m")
    for page in tmp_path.glob("ds/pages/*-entries-*"):
        files.flip(page, 5)
    before = files.snapshot(tmp_path / "ds")
    with pytest.raises(sp.DamageError, match="and its copy are damaged"):
        append("a")
    assert files.snapshot(tmp_path / "ds") == before


def test_a_dataset_of_the_first_release_grows():
    shutil.copytree(files.REPOSITORY / "tests/frozen/v1-lz4-gpu/dataset", "ds")
    old = files.read_all("ds")
    assert append("a").report.codec == "lz4"
    assert files.read_all("ds") == old | {"a": DATA["a"]} and sp.verify("ds").strays == []
