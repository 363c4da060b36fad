"""Files that grow, change or vanish while a job reads them, with and without snapshots."""

import os
import threading
from pathlib import Path

import pytest

import shardpress as sp
from shardpress.storage import batches
from tests.support import files
from tests.support.snapshots import noise, put, restored, stored_nbytes
from tests.support.steps import Steps
from tests.support.stock import through

LOG, OTHER = noise(5000, 1), noise(3000, 2)
SMALL = {"chunk_size": 512, "shard_size": 2048, "device": "cpu"}


@pytest.fixture(params=[{}, {"snapshot": "s"}, {"codec": "auto"}], ids=["plain", "snapshot", "auto"])
def compress(request):
    put({"log": LOG, "other": OTHER})
    return lambda source="work", **options: sp.compress(source, "ds", **SMALL | request.param | options).report


@pytest.fixture
def disturb(monkeypatch):
    """Call an action before a step in C is run on a path, at most so many times."""

    def arrange(action, times=10**6, step="read_part", path="work/log"):
        lock, left = threading.Lock(), [times]

        def run(name, paths, *arguments, real=batches.run, **options):
            with lock:
                if name == step and left[0] and any(own.endswith(path) for own in paths.tolist()):
                    left[0] -= 1
                    action()
                return real(name, paths, *arguments, **options)

        monkeypatch.setattr(batches, "run", run)

    return arrange


def append_a_line():
    with open("work/log", "ab") as file:
        file.write(b"line\n")


def test_a_file_that_keeps_growing_is_stored_up_to_a_length_that_it_had(compress, disturb):
    disturb(append_a_line)
    report = compress()
    found = restored()
    assert not report.skipped and found["work/other"] == OTHER and sp.verify("ds").strays == []
    assert found["work/log"].startswith(LOG + b"line\n") and Path("work/log").read_bytes().startswith(found["work/log"])
    assert found["work/log"].endswith(b"line\n")


@pytest.mark.parametrize("new", [LOG[::-1], LOG[::-1] * 2, b"short", b""], ids=["same", "longer", "shorter", "empty"])
@pytest.mark.parametrize("by_rename", [False, True])
def test_a_file_that_is_rewritten_is_read_again_whole(compress, disturb, new, by_rename):
    def rewrite():
        Path("new" if by_rename else "work/log").write_bytes(new)
        if by_rename:
            os.replace("new", "work/log")
        os.utime("work/log", ns=(7, 7))

    disturb(rewrite, times=1)
    compress()
    assert restored() == {"work/log": new, "work/other": OTHER} and sp.verify("ds", against="work").strays == []
    assert sp.open("ds").entry("work/log").mtime_ns == 7


def test_a_file_that_is_rewritten_longer_each_time_is_not_taken_to_grow(compress, disturb):
    sizes = iter(range(6000, 10**6))
    disturb(lambda: Path("work/log").write_bytes(noise(size := next(sizes), size)))
    with pytest.raises(sp.StorageError, match=r"'work/log': it kept changing.*the rest was committed") as caught:
        compress()
    assert [item.name for item in caught.value.report.skipped] == ["work/log"]
    assert restored() == {"work/other": OTHER} and sp.verify("ds").strays == [] and stored_nbytes() < 20_000


@pytest.mark.parametrize("step", ["stat_file", "read_part"])
def test_a_file_that_vanishes_is_named_and_the_rest_commits(compress, disturb, step):
    disturb(lambda: os.unlink("work/log"), times=1, step=step)
    with pytest.raises(sp.StorageError, match="'work/log': it vanished"):
        compress()
    assert restored() == {"work/other": OTHER}


def test_a_folder_that_vanishes_during_the_scan(compress, disturb):
    os.mkdir("work/sub")
    disturb(lambda: os.rmdir("work/sub"), times=1, step="list_folder", path="work/sub")
    with pytest.raises(sp.StorageError, match="'work/sub': it vanished"):
        compress()
    assert [entry.name for entry in sp.open("ds").entries()] == ["work", "work/log", "work/other"]


def test_an_overwrite_commits_nothing_that_lacks_a_file(compress, disturb):
    compress()
    disturb(lambda: os.unlink("work/log"), times=1)
    with pytest.raises(sp.StorageError, match="so nothing was committed"):
        compress(overwrite=True)
    assert restored() == {"work/log": LOG, "work/other": OTHER}


@pytest.mark.parametrize("how", [{"append": True}, {"snapshot": "s"}])
def test_a_repeated_commit_leaves_out_the_same_file(how):
    put({"log": LOG, "other": OTHER})
    job = Steps("work", **how)
    os.rename("work/log", "away")
    last = job.plan.finish(job.run(), job.context)
    for _ in range(2):
        with pytest.raises(sp.StorageError, match="it vanished"):
            last.finish([], job.context)
        Path("work/log").write_bytes(LOG)
    assert restored() == {"work/other": OTHER}


def test_a_file_that_never_settles_does_not_keep_others_from_being_stored_again(disturb):
    put({"log": LOG, "other": OTHER})
    sp.compress("work/other", "ds", snapshot="first")
    files.flip(files.shards_of("ds")[0], 100)
    sizes = iter(range(6000, 10**6))
    disturb(lambda: Path("work/log").write_bytes(noise(size := next(sizes), size)))
    with pytest.raises(sp.StorageError, match="cannot store 'work/log': it kept"):
        sp.compress("work", "ds", snapshot="second", reread=True)
    assert restored() == {"work/other": OTHER}


def test_a_snapshot_whose_only_file_vanishes_is_refused(disturb):
    put({"log": LOG})
    sp.compress("work", "ds", snapshot="first")
    disturb(lambda: os.unlink("work/log"), times=1)
    with pytest.raises(sp.StorageError, match="so no snapshot was made"):
        sp.compress("work", "ds", snapshot="second", reread=True)
    assert sp.open("ds").snapshot == "first"


def test_a_file_that_becomes_a_symlink_is_not_followed(compress, disturb):
    disturb(lambda: (os.unlink("work/log"), os.symlink("other", "work/log")), times=1)
    compress()
    assert sp.open("ds").entry("work/log").target == "other"


def test_a_file_that_becomes_private_makes_the_dataset_so(compress, disturb):
    disturb(lambda: (append_a_line(), os.chmod("work/log", 0o600)), times=1)
    assert compress().private_to == "owner"


def test_stock_tools_give_a_file_that_was_read_again(disturb):
    put({"log": LOG})
    disturb(append_a_line, times=2)
    sp.compress("work/log", "ds", **SMALL)
    joined = b"".join(path.read_bytes() for path in sorted(Path("ds/shards").glob("*.zst")))
    assert through("zstd -d", joined) == sp.open("ds").read("log") == LOG + b"line\n" * 2


def test_a_real_writer_beside_the_command():
    put({"log": LOG * 400})
    stop = threading.Event()

    def write():
        while not stop.wait(0.0002):
            append_a_line()

    (writer := threading.Thread(target=write)).start()
    try:
        runs = [
            files.python("-m", "shardpress", "compress", "work", "-o", *flags, cwd=".")
            for flags in (["plain"], ["ds", "--snapshot", "s"])
        ]
    finally:
        stop.set()
        writer.join()
    assert [run.returncode for run in runs] == [0, 0], runs
    for stored in (sp.open(dest).read("work/log") for dest in ("plain", "ds")):
        assert len(stored) > len(LOG) * 400 and Path("work/log").read_bytes().startswith(stored)
