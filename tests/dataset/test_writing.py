"""The writing protocol: whatever happens to a job, there is the old dataset or the new one, whole."""

import errno
import functools
import itertools
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.formats.dataset.storage import Storage
from shardpress.operations.commit.transaction import Transaction
from tests.support import files, samples
from tests.support.steps import SMALL, Steps, failing_with

OLD, NEW = {"old": samples.mixed(3000, 1)}, {"new": samples.mixed(2000, 2)}


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, OLD | NEW | {"other": b"other"}))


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


def test_an_empty_source_that_grows_is_read_again(tmp_path):
    job = Steps(files.write(tmp_path, {"log": b""}) / "log")
    files.write(tmp_path, {"log": b"late"})
    job.finish(job.run())
    assert_holds({"log": b"late"})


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

    job = Steps("new", append=mode == "append", is_killed=True)
    with monkeypatch.context() as patch:
        for name in ("fsync", "link", "replace", "unlink"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        job.finish(job.run())

    states = []
    for moment in moments:
        is_dataset = (moment / "manifest.json").exists()
        without_lists = shutil.copytree(moment, f"{moment}-without-lists", ignore=shutil.ignore_patterns("*.json"))
        if is_dataset:
            with pytest.raises(sp.StorageError, match="no root lists"):
                sp.compress("other", without_lists, append=True)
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
    assert len({tuple(written.shard for written, _ in result) for result in results}) == 1
    assert len(os.listdir("ds/shards")) == 2 * 3
    job.finish(results[-1])
    assert_holds(OLD)


@pytest.mark.parametrize("suffix", ["zst", "idx"])
@pytest.mark.parametrize("harm", [os.unlink, lambda path: files.flip(path, 100)])
def test_damaged_leftovers_of_an_unfinished_run_are_not_adopted(tmp_path, suffix, harm):
    Steps("old", is_killed=True).run()
    with pytest.raises(sp.StorageError, match="unfinished run"):
        sp.open("ds")
    harm(next(tmp_path.glob(f"ds/shards/*-000000000-*.{suffix}")))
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
        patch.setattr("shardpress.storage.local.read_at", failing_with(errno.EIO))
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
    job.plan.abandon()
    assert_holds(OLD)


def test_a_file_system_without_links_or_locks(monkeypatch, caplog):
    monkeypatch.setattr(os, "link", failing_with(errno.EPERM))
    monkeypatch.setattr("fcntl.flock", failing_with(errno.ENOSYS))
    sp.compress("old", "ds", **SMALL)
    assert_holds(OLD)
    assert "only one job at a time" in caplog.text


def shards_in(dest):
    return files.contents_of(Path(dest, "shards"))


@pytest.mark.parametrize("options", [{}, {"append": True}])
@pytest.mark.parametrize("source", ["other", {"array": np.ones(3)}, None])
def test_the_shards_of_a_dataset_that_lost_its_lists_are_left_alone(tmp_path, source, options):
    sp.compress("old", "ds", **SMALL)
    sp.compress("new", "ds", append=True, **SMALL)
    for path in tmp_path.glob("ds/**/*.json"):
        path.unlink()
    before = files.snapshot(tmp_path / "ds")
    with pytest.raises(sp.StorageError, match=r"no root lists.*--overwrite"):
        sp.compress(source, "ds", from_command=None if source else "echo", **options)
    assert files.snapshot(tmp_path / "ds") == before
    sp.compress("other", "ds", overwrite=True)
    assert_holds({"other": b"other"})


def test_the_job_that_wrote_unlisted_shards_takes_them_over(tmp_path):
    sp.compress("old", "ds", **SMALL)
    for path in tmp_path.glob("ds/**/*.json"):
        path.unlink()
    assert sp.compress("old", "ds", **SMALL).report.kept_shards == 3
    assert_holds(OLD)


def test_an_append_does_not_build_on_an_older_root(tmp_path):
    """As after a copy that was brought up to date, but for its manifest.json."""
    sp.compress("old", "ds", **SMALL)
    shutil.copytree("ds", "copy")
    sp.compress("new", "ds", append=True, **SMALL)
    shutil.copytree("ds", "copy", dirs_exist_ok=True, ignore=shutil.ignore_patterns("manifest.json"))
    with pytest.raises(sp.StorageError, match=r"commits/root-2-\w+.json is a newer root"):
        sp.compress("other", "copy", append=True)
    assert shards_in("copy") == shards_in("ds")


def test_shards_from_elsewhere_outlive_appends():
    sp.compress("old", "ds", **SMALL)
    sp.compress("new", "elsewhere", **SMALL)
    shutil.copytree("elsewhere/shards", "ds/shards", dirs_exist_ok=True)
    for source in ("other", "new"):
        sp.compress(source, "ds", append=True, **SMALL)
    assert sp.verify("ds").strays == sorted(f"shards/{name}" for name in shards_in("elsewhere"))


@pytest.mark.parametrize("append", [False, True])
def test_the_shards_of_an_unfinished_job_are_deleted_by_the_next(append):
    if append:
        sp.compress("other", "ds")
    Steps("old", append=append, is_killed=True).run()
    sp.compress("new", "ds", append=append)
    assert_holds(NEW | {"other": b"other"} if append else NEW)


@pytest.mark.parametrize("source", ["mount", {}])
def test_nothing_replaces_no_dataset(source):
    os.makedirs("mount/lost+found")
    os.symlink("/nowhere", "mount/link")
    sp.compress("old", "ds")
    with pytest.raises(sp.StorageError, match="so the dataset was not replaced"):
        sp.compress(source, "ds", overwrite=True)
    assert_holds(OLD)
    assert sp.compress(source, "fresh", overwrite=True).names == []


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("step", ["claim", "replace"])
def test_where_flock_is_local_to_a_node_a_slow_commit_destroys_nothing(monkeypatch, step, has_links):
    """A second append runs from start to end just before the first one's step."""
    monkeypatch.setattr("fcntl.flock", lambda *arguments: None)
    if not has_links:
        monkeypatch.setattr(os, "link", failing_with(errno.EPERM))
    sp.compress("old", "ds", **SMALL)
    slow, quick = Steps("new", append=True), Steps("other", append=True)
    slow_results, quick_results = slow.run(), quick.run()
    owner = os if step == "replace" else Storage
    real = getattr(owner, step)

    def overtaken(*arguments):
        if step == "claim" or arguments[1].endswith("manifest.json"):
            monkeypatch.setattr(owner, step, real)
            with monkeypatch.context() as patch:  # it dies before it has cleaned up
                patch.setattr(Transaction, "clean_up", lambda transaction: [])
                quick.finish(quick_results)
            shutil.copytree("ds", "rootless", ignore=shutil.ignore_patterns("manifest.json"))
        real(*arguments)

    monkeypatch.setattr(owner, step, overtaken)
    slow.finish(slow_results)
    assert files.read_all("rootless") == OLD | {"other": b"other"}  # the copy of the root that lost is not taken
    assert_holds(OLD | NEW | {"other": b"other"})


def test_a_job_that_died_after_its_claim_never_lands_later(monkeypatch):
    sp.compress("old", "ds", **SMALL)
    dead = Steps("new", is_killed=True)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Storage, "promote", lambda *arguments: sys.exit())
        dead.finish(dead.run())
    sp.compress("other", "ds", append=True)
    assert_holds(OLD | {"other": b"other"})


def nested(depth):
    return functools.reduce(lambda inner, _: {"a": inner}, range(depth), 1)


def test_attrs_are_nested_at_most_64_levels_deep():
    dataset = sp.compress("old", "ds", attrs=nested(64), entry_attrs={"old": nested(64)})
    assert dataset.attrs == dataset.entry("old").attrs == nested(64) and sp.verify("ds").ok
    for depth in (65, 980, 100_000):
        for options in ({"attrs": nested(depth)}, {"entry_attrs": {"old": nested(depth)}}):
            with pytest.raises(sp.UsageError, match="at most 64 levels"):
                sp.compress("old", "deep", **options)


@pytest.mark.parametrize("depth", [40, 320, 480])
def test_a_dtype_that_is_nested_too_deeply_is_refused(depth):
    dtype = functools.reduce(lambda inner, _: np.dtype([("a", inner)]), range(depth), np.dtype("u1"))
    with pytest.raises(sp.UsageError, match="cannot describe the dtype"):
        sp.compress(np.zeros(1, dtype), "ds")


def test_a_marker_that_a_copy_has_kept_does_not_condemn_its_shards(tmp_path):
    """As rsync leaves it, without --delete, if it ran once during the job."""
    job = Steps("old")
    shutil.copytree("ds", "mirror")
    job.finish(job.run())
    shutil.copytree("ds", "mirror", dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.json"))
    with pytest.raises(sp.StorageError, match="no root lists"):
        sp.compress("new", "mirror", append=True)
    assert shards_in("mirror") == shards_in("ds")


def test_beside_a_whole_dataset_unmarked_shards_are_left_alone(tmp_path):
    sp.compress("old", "ds")
    Steps("new", append=True, is_killed=True).run()
    next(tmp_path.glob("ds/commits/*-job-*")).unlink()
    before, strays = shards_in("ds"), sp.verify("ds").strays
    assert sp.compress("other", "ds", append=True).names == ["old", "other"]
    assert shards_in("ds").items() > before.items() and sp.verify("ds").strays == strays != []


def test_a_foreign_file_that_is_named_after_a_shard_does_not_spoil_the_commit():
    """As a program that syncs folders may leave it."""
    job = Steps("old")
    results = job.run()
    stray = shutil.copy(shard := f"ds/{results[0][0].shard.file}", f"{shard}.partial")
    job.finish(results)
    assert files.read_all("ds") == OLD and sp.verify("ds").strays == [stray.removeprefix("ds/")]


def test_a_job_needs_no_proc(monkeypatch):
    monkeypatch.setattr("shardpress.processes._start_of", lambda pid: None)
    sp.compress("old", "ds")
    assert_holds(OLD)


def test_an_overwrite_deletes_what_a_crashed_job_of_version_1_has_left():
    shutil.copytree(files.REPOSITORY / "tests/frozen/v1-zstd-cpu/dataset", "ds")
    names = [f"draft-2-{'0' * 32}", f"entries-2-{'1' * 32}.json"]
    files.write(Path("ds/pages"), dict.fromkeys([*names, f"root-2-{'0' * 32}.json", f"root-2-{'1' * 32}.json"], b""))
    sp.compress("new", "ds", overwrite=True)
    assert_holds(NEW)
