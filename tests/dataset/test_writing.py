"""The writing protocol: whatever happens to a job, there is the old dataset or the new one, whole."""

import errno
import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import shardpress as sp
from tests.support import files, samples
from tests.support.steps import SMALL, Steps, failing_with

OLD, NEW = {"old": samples.mixed(3000, 1)}, {"new": samples.mixed(2000, 2)}


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, OLD | NEW))


def assert_holds(contents):
    assert files.read_all("ds") == contents
    assert sp.verify("ds").strays == []


def test_a_dataset_is_replaced_only_when_asked():
    first = sp.compress("old", "ds", **SMALL)
    with pytest.raises(sp.StorageError, match="already holds a dataset; use --overwrite"):
        sp.compress("new", "ds")
    assert_holds(OLD)
    assert sp.compress("new", "ds", overwrite=True).info()["generation"] == 2
    assert_holds(NEW)
    with pytest.raises(sp.StorageError, match="was replaced"):
        first.read("old")


@pytest.mark.parametrize("name", ["notes.txt", "shards/000000001.zst", "pages/index.json"])
def test_foreign_files_need_overwrite_and_survive_it(tmp_path, name):
    files.write(tmp_path / "ds", {name: b"mine"})
    with pytest.raises(sp.StorageError, match=f"holds other files, such as '{name}'"):
        sp.compress("old", "ds")
    for source in ("old", "new"):
        sp.compress(source, "ds", overwrite=True)
    assert (tmp_path / "ds" / name).read_bytes() == b"mine"
    assert files.read_all("ds") == NEW


def test_a_foreign_manifest_is_never_replaced(tmp_path):
    files.write(tmp_path / "ds", {"manifest.json": b'{"name": "a web app"}'})
    with pytest.raises(sp.StorageError, match="not a shardpress manifest"):
        sp.compress("old", "ds", overwrite=True)
    assert files.contents_of(tmp_path / "ds") == {"manifest.json": b'{"name": "a web app"}'}


def test_a_dataset_is_not_overwritten_with_its_own_parts():
    sp.compress("old", "ds")
    with pytest.raises(sp.UsageError, match="is part of the dataset"):
        sp.compress("ds/shards", "ds", overwrite=True)


def test_a_dataset_that_lost_its_root_is_not_an_unfinished_run():
    sp.compress("old", "ds")
    os.unlink("ds/manifest.json")
    with pytest.raises(sp.StorageError, match="already holds a dataset"):
        sp.compress("new", "ds")
    sp.compress("new", "ds", overwrite=True)
    assert_holds(NEW)


def test_an_empty_source_that_grows_fails_the_job(tmp_path):
    job = Steps(files.write(tmp_path, {"log": b""}) / "log")
    files.write(tmp_path, {"log": b"late"})
    with pytest.raises(sp.StorageError, match="changed while"):
        job.finish(job.run())


def test_a_damaged_dataset_can_be_overwritten(tmp_path):
    sp.compress("old", "ds")
    (tmp_path / "ds/manifest.json").write_bytes(b"")
    sp.compress("new", "ds", overwrite=True)
    assert_holds(NEW)


@pytest.mark.parametrize("mode", ["new", "overwrite", "append"])
def test_a_crash_at_any_step(tmp_path, monkeypatch, mode):
    """A crash leaves the folder as it is at that moment, so each moment is copied and then examined."""
    before, after = None if mode == "new" else OLD, OLD | NEW if mode == "append" else NEW
    if before:
        sp.compress("old", "ds", **SMALL)
    moments = []

    def copying_first(operation):
        def call(*arguments):
            moments.append(shutil.copytree("ds", tmp_path / f"moment-{len(moments)}"))
            return operation(*arguments)

        return call

    job = Steps("new", append=mode == "append")
    with monkeypatch.context() as patch:
        for name in ("fsync", "link", "replace", "unlink"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        job.finish(job.run())

    states = []
    for moment in moments:
        is_dataset = (moment / "manifest.json").exists()
        states.append(files.read_all(moment) if is_dataset and sp.verify(moment).ok else None)
        if is_dataset:  # and the root's copy must stand for the same dataset
            rootless = shutil.copytree(moment, f"{moment}-rootless")
            files.write(Path(rootless), {"manifest.json": b""})
            assert files.read_all(rootless) == states[-1]
        sp.compress("new", moment, overwrite=mode == "overwrite", append=mode == "append", **SMALL)
        assert files.read_all(moment) == after and sp.verify(moment).strays == []
    assert [state for state, _ in itertools.groupby(states)] == [before, after]


def test_attempts_at_one_task_agree_on_one_shard():
    job = Steps("old")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: job.run(), range(4)))
    assert len({tuple(written.shard for written in result) for result in results}) == 1
    assert len(os.listdir("ds/shards")) == 2 * 3
    job.finish(results[-1])
    assert_holds(OLD)


@pytest.mark.parametrize("suffix", ["zst", "idx"])
@pytest.mark.parametrize("harm", [os.unlink, lambda path: files.flip(path, 100)])
def test_damaged_leftovers_of_an_unfinished_run_are_not_adopted(tmp_path, suffix, harm):
    Steps("old").run()
    with pytest.raises(sp.StorageError, match="unfinished run"):
        sp.open("ds")
    harm(next(tmp_path.glob(f"ds/shards/000000000-*.{suffix}")))
    sp.compress("old", "ds", **SMALL)
    assert_holds(OLD)


@pytest.mark.parametrize("losers_source", ["old", "new"])
def test_of_two_racing_jobs_the_first_to_commit_wins(losers_source):
    winner, loser = Steps("new"), Steps(losers_source)
    losers_results = loser.run()
    winner.finish(winner.run())
    with pytest.raises(sp.StorageError, match="another job wrote"):
        loser.finish(losers_results)
    assert files.read_all("ds") == NEW and sp.verify("ds").ok


def test_a_job_that_cannot_read_anothers_shard_leaves_it_alone(monkeypatch):
    winner, loser = Steps("new"), Steps("new")
    results = winner.run()
    with monkeypatch.context() as patch, pytest.raises(sp.StorageError, match="Input/output error"):
        patch.setattr("shardpress.dataset.storage.local.read_at", failing_with(errno.EIO))
        loser.run()
    winner.finish(results)
    assert files.read_all("ds") == NEW


def test_shards_that_the_coordinator_cannot_see_are_not_committed(tmp_path):
    job = Steps("old")
    results = job.run()
    next(tmp_path.glob("ds/shards/*.zst")).unlink()
    with pytest.raises(sp.StorageError, match="share this file system"):
        job.finish(results)
    assert not os.path.exists("ds/manifest.json")


def test_a_full_disk_leaves_the_old_dataset(monkeypatch):
    sp.compress("old", "ds", **SMALL)
    with monkeypatch.context() as patch, pytest.raises(sp.StorageError, match=r"cannot write .*No space left"):
        job = Steps("new")
        patch.setattr(os, "fsync", failing_with(errno.ENOSPC))
        job.run()
    assert_holds(OLD)


def test_a_file_system_without_links_or_locks(monkeypatch, caplog):
    monkeypatch.setattr(os, "link", failing_with(errno.EPERM))
    monkeypatch.setattr("fcntl.flock", failing_with(errno.ENOSYS))
    sp.compress("old", "ds", **SMALL)
    assert_holds(OLD)
    assert "only one job at a time" in caplog.text
