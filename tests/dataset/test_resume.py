"""Running a job again."""

import os

import numpy as np
import pytest

import shardpress as sp
from tests.support import files, samples
from tests.support.steps import SMALL, Steps

DATA = {"data/a": samples.mixed(3072, 1), "data/b": samples.mixed(3072, 2)}


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, DATA))


def rewrite_keeping_size_and_mtime(path):
    """As `cp -p` does."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(bytes(before.st_size))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_only_the_shards_of_a_changed_source_are_redone(tmp_path):
    Steps("data", is_killed=True).run()
    rewrite_keeping_size_and_mtime(tmp_path / "data/b")
    assert sp.compress("data", "ds", **SMALL).report.kept_shards == 3
    assert sp.verify("ds", against="data").strays == []


@pytest.mark.parametrize(
    ("change", "kept"),
    [({"chunk_size": 256}, 0), ({"level": 1}, 0), ({"shard_size": 2048}, 0), ({"attrs": {"a": 1}}, 6)],
)
def test_an_option_redoes_the_shards_that_it_changes(change, kept):
    Steps("data", is_killed=True).run()
    assert sp.compress("data", "ds", **SMALL | change).report.kept_shards == kept
    assert sp.verify("ds", against="data").strays == []


def test_an_identical_finished_job_says_so_and_changes_nothing(tmp_path):
    first, before = sp.compress("data", "ds", **SMALL).report, files.snapshot(tmp_path / "ds")
    again = sp.compress("data", "ds", **SMALL).report
    assert (first.was_done, again.was_done, again.stored_size, again.entries) == (False, True, first.stored_size, 3)
    assert files.snapshot(tmp_path / "ds") == before
    run = files.python(
        "-m", "shardpress", "compress", "data", "-o", "ds", "--chunk-size=512", "--shard-size=1K", cwd="."
    )
    assert run.returncode == 0 and run.stdout.startswith("Already done")


@pytest.mark.parametrize(
    "change",
    [
        lambda data: rewrite_keeping_size_and_mtime(data / "a"),
        lambda data: (data / "a").chmod(0o600),
        lambda data: (data / "b").unlink(),
        lambda data: (data / "link").symlink_to("a"),
        lambda data: {"attrs": {"a": 1}},
        lambda data: {"chunk_size": 256},
        lambda data: {"codec": "lz4"},
        lambda data: {"level": 1},
    ],
)
def test_a_job_that_differs_is_not_taken_for_done(tmp_path, change):
    sp.compress("data", "ds", **SMALL)
    with pytest.raises(sp.StorageError, match="already holds a dataset"):
        sp.compress("data", "ds", **SMALL | (change(tmp_path / "data") or {}))


@pytest.mark.parametrize(
    "pattern", ["shards/*-000000003-*.zst", "shards/*-000000003-*.idx", "pages/*-entries-*.copy.zst"]
)
def test_a_damaged_dataset_is_not_taken_for_done(tmp_path, pattern):
    sp.compress("data", "ds", **SMALL)
    files.flip(next(tmp_path.glob(f"ds/{pattern}")), 40)
    with pytest.raises(sp.DamageError, match="use --overwrite to write it again"):
        sp.compress("data", "ds", **SMALL)
    assert not sp.compress("data", "ds", overwrite=True, **SMALL).report.kept_shards
    assert sp.verify("ds", against="data").ok


def test_a_link_to_a_twin_of_the_source_is_another_source(tmp_path):
    twins = [tmp_path / name for name in DATA]
    for path in twins * 2:  # within one tick of the clock, where the file system's is coarse
        os.utime(path, ns=(0, 0))
    os.symlink(twins[0], "latest")
    Steps("latest", is_killed=True).run()
    os.unlink("latest")
    os.symlink(twins[1], "latest")
    assert sp.compress("latest", "ds", **SMALL).read("latest") == DATA["data/b"]


def test_a_jobs_result_is_the_dataset_that_it_wrote():
    job = sp.submit("data/a", "ds")
    job.wait()
    sp.compress("data/b", "ds", overwrite=True)
    with pytest.raises(sp.StorageError, match="was replaced"):
        job.result().read("a")


@pytest.fixture
def mapped():
    """A source whose page is dirty already, so that further writes change none of its times."""
    array = np.memmap("mapped", "u1", "w+", shape=2048)
    array[:] = 1
    return array


def test_a_change_through_a_memory_map_is_not_taken_for_done(mapped):
    sp.compress("mapped", "ds", **SMALL)
    mapped[1500] = 2
    with pytest.raises(sp.StorageError, match="already holds"):
        sp.compress("mapped", "ds", **SMALL)
    assert sp.compress("mapped", "ds", overwrite=True, **SMALL).read("mapped") == mapped.tobytes()


def test_a_shard_is_not_kept_after_a_change_through_a_memory_map(mapped):
    for value in (2, 3):
        Steps("mapped", is_killed=True).run()
        mapped[1500] = value
    assert sp.compress("mapped", "ds", **SMALL).read("mapped") == mapped.tobytes()
    assert sp.verify("ds", against="mapped").strays == []
