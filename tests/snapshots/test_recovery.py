"""A job is stopped dead at each of its moments, and taken up again from what its service had stored."""

import json
import os
import shutil
import time
from pathlib import Path
from unittest import mock

import pytest

import shardpress as sp
from shardpress.cluster.messages import Payload
from shardpress.cluster.worker.steps import plan_again, recover_job
from shardpress.engine.context import JobContext
from shardpress.formats.dataset.storage import Storage
from shardpress.jobs.plan import FINISHING_SINCE, Plan
from shardpress.operations import recovery
from shardpress.operations.compress import files as files_module
from shardpress.operations.restore.target import Target
from shardpress.operations.specs import JobSpec
from shardpress.processes import this_process
from shardpress.sources.selection import describe
from tests.support import files, samples
from tests.support.steps import run_tasks

DATA = {f"data/{name}": samples.mixed(300_000, seed) for seed, name in enumerate(["a", "b", "sub/c"])}
MODES = {"new": {}, "overwrite": {"overwrite": True}, "append": {"append": True}, "snapshot": {"snapshot": "s"}}
BEFORE_A_REBOOT = "0123456789abcdef.1.1"


class Death(BaseException):
    pass


class StoredJob:
    def __init__(self, spec):
        self.spec, self.checkpoint = Payload.of(spec.to_json()), {}

    def context(self, driver):
        def save():
            self.checkpoint = json.loads(json.dumps(context.notes.checkpoint))

        context = JobContext("job")
        context.notes.driver, context.notes.checkpoint, context.save_checkpoint = driver, dict(self.checkpoint), save
        return context

    def run(self, context, most_tasks=None):
        outcome = plan_again(self.spec, context).open()
        while isinstance(outcome, Plan):
            if not outcome.can_finish_twice:
                context.notes.checkpoint[FINISHING_SINCE] = time.time() - 1
            context.save_checkpoint()
            results = run_tasks(list(outcome.tasks(1)[1])[:most_tasks])
            if most_tasks is not None:
                raise Death
            outcome = outcome.finish(results, context)
        return outcome

    def die(self, moment, owner=Storage, name="promote"):
        """The moment is a number of tasks, or just "before" or "after" the named call."""

        def call(*arguments, real=getattr(owner, name), **_):  # noqa: B008
            if moment == "after":
                real(*arguments)
            raise Death

        with pytest.MonkeyPatch.context() as patch, pytest.raises(Death):
            patch.setattr(owner, name, call)
            self.run(self.context(BEFORE_A_REBOOT), moment if isinstance(moment, int) else None)
        return self

    def resume(self, meanwhile=lambda: None):
        if report := recover_job(self.spec, True, context := self.context(this_process())):
            return report
        meanwhile()
        return self.run(context)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, DATA | {"old": b"old", "other": b"other"}))


def compression(mode):
    if mode != "new":
        sp.compress("old", "ds")
    settings = {"codec": None, "chunk_size": 4096, "shard_size": 1 << 17} | MODES[mode]
    return StoredJob(JobSpec.of("compress", "ds", None, describe("data"), **settings))


def assert_whole(generation):
    dataset = sp.open("ds")
    assert {name: dataset.read(name) for name in DATA} == DATA and dataset.info()["generation"] == generation
    assert sp.verify("ds").strays == [] and len(os.listdir("ds/commits")) == 1


@pytest.mark.parametrize("moment", [0, 3, "before", "after"])
@pytest.mark.parametrize("mode", MODES)
def test_it_takes_effect_once_and_keeps_its_shards(mode, moment):
    job = compression(mode)
    earlier = set(Path().glob("ds/shards/*.idx"))
    finished = job.die(moment) and set(Path("ds").glob("shards/*.idx")) - earlier
    report = job.resume()
    assert (report.size, report.kept_shards) == (900_000, 0 if moment == "after" else len(finished))
    assert (moment == 0 or finished) and finished <= set(Path("ds").glob("shards/*.idx"))
    assert_whole(generation=1 + (mode != "new"))


@pytest.mark.parametrize("mode", ["append", "snapshot"])
def test_it_keeps_its_shards_while_other_jobs_commit(mode):
    job = compression(mode).die(3)
    finished = list(Path("ds").glob("shards/g000000002*.idx"))
    assert job.resume(lambda: sp.compress("other", "ds", append=True)).kept_shards == len(finished) > 1
    assert_whole(generation=3)


@pytest.mark.parametrize("victim", ["shards/g000000002*.zst", "commits/*-draft-*", "source"])
def test_a_snapshot_keeps_nothing_that_is_damaged_or_outdated(victim):
    job = compression("snapshot")
    Path("data/a").write_bytes(bytes(300_000) if victim == "source" else DATA["data/a"])
    job.die(3)
    for path in Path("ds").glob(victim):
        path.write_bytes(path.read_bytes()[:-9] + bytes(9))
    Path("data/a").write_bytes(DATA["data/a"])
    assert job.resume().kept_shards <= (victim == "source")
    assert_whole(generation=2)


@pytest.mark.parametrize("moment", ["scan", 3, "after"])
def test_an_overwrite_spares_what_was_written_while_the_service_was_down(moment):
    job = compression("overwrite").die(*[moment, files_module, "scan"] if moment == "scan" else [moment])
    sp.compress("other", "ds", overwrite=True)
    with pytest.raises(sp.StorageError, match="whether it landed" if moment == "after" else "another job wrote"):
        job.resume()
    assert sp.open("ds").names == ["other"]


def test_a_commit_by_a_worker_that_outlived_the_service_is_not_missed(monkeypatch):
    def commit_first(*arguments, take_over=recovery._take_over):
        plan.finish(results, context)
        return take_over(*arguments)

    job = compression("append")
    plan = plan_again(job.spec, context := job.context(BEFORE_A_REBOOT)).open()
    results = run_tasks(plan.tasks(1)[1])
    with monkeypatch.context() as patch, pytest.raises(Death):
        patch.setattr(context.tracker, "pass_last_stop", mock.Mock(side_effect=Death))
        plan.finish(results, context)
    monkeypatch.setattr(recovery, "_take_over", commit_first)
    assert not job.resume().was_done
    assert_whole(generation=2)


def test_a_job_that_had_committed_says_that_its_dataset_is_private():
    os.chmod("data/b", 0o600)
    report = compression("new").die("after").resume()
    assert (report.private_to, report.private_like) == ("owner", os.path.abspath("data/b"))


def test_a_commit_that_lacked_a_file_still_says_so():
    job = compression("new")
    plan = plan_again(job.spec, context := job.context(BEFORE_A_REBOOT)).open()
    os.unlink("data/b")
    with pytest.raises(sp.StorageError) as first:
        while True:
            plan = plan.finish(run_tasks(plan.tasks(1)[1]), context)
    with pytest.raises(sp.StorageError, match="the rest was committed") as again:
        job.resume()
    assert again.value.report.skipped == first.value.report.skipped != []


def test_a_forget_that_had_landed_forgets_no_more_and_cleans_up():
    sp.compress("data", "ds", snapshot="1")
    sp.compress("old", "ds", snapshot="2")
    settings = {"names": [], "keep_last": 1, "across_sources": True, "erase": False, "dry_run": False}
    job = StoredJob(JobSpec.of("forget", "ds", None, **settings)).die("after")
    sp.compress("other", "ds", snapshot="3")
    assert job.resume().snapshots == ["1"] and sp.open("ds").info()["snapshots"] == 2
    assert sp.verify("ds").strays == []


def test_a_job_that_does_not_go_on_leaves_its_shards_to_the_next_commit():
    job = compression("snapshot").die(3)
    assert recover_job(job.spec, False, job.context(this_process())) is None
    sp.compress("other", "ds", append=True)
    assert sp.verify("ds").strays == [] and len(os.listdir("ds/shards")) == 4


def restore(overwrite=False):
    os.symlink("a", "data/link")
    os.chmod("data/sub", 0o550)
    sp.compress("data", "ds")
    settings = {"at": None, "only": [], "overwrite": overwrite, "salvage": False}
    return StoredJob(JobSpec.of("decompress", "ds", None, out=os.path.abspath("out"), **settings))


@pytest.mark.parametrize("step", ["_move_new_trees", "_make_folders", "_move", "_finish_folders"])
@pytest.mark.parametrize(("had_folder", "overwrite"), [(False, False), (True, False), (False, True)])
def test_a_restore_that_was_moving_its_files_ends_as_any_other(step, had_folder, overwrite):
    def state(folder):
        stats = {path.relative_to(folder): path.lstat() for path in Path(folder).rglob("*")}
        times = {path: own.st_mtime_ns for path, own in stats.items() if not (had_folder and path.name == "data")}
        return {path: own.st_mode for path, own in stats.items()}, times, files.contents_of(Path(folder))

    for name in ("out", "plain") if had_folder else ():
        os.makedirs(f"{name}/data", 0o700)
    assert restore(overwrite).die("after", Target, step).resume().warnings == []
    sp.decompress("ds", "plain")
    assert state("out") == state("plain")


def test_a_restore_does_not_mix_two_snapshots():
    job = restore().die("after", Target, "_move")
    sp.compress("other", "ds", snapshot="later")
    with pytest.raises(sp.StorageError, match="files of the earlier snapshot"):
        job.resume()


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_restore_spares_a_file_that_was_edited_while_the_service_was_down(overwrite):
    os.utime("data/a", (0, 0))
    job = restore(overwrite).die("after", Target, "_move")
    shutil.copyfile("data/b", "out/data/a")
    with pytest.raises(sp.StorageError, match="has changed since the restore was interrupted"):
        job.resume()
    recover_job(job.spec, False, job.context(this_process()))
    assert Path("out/data/a").read_bytes() == DATA["data/b"] and os.listdir("out") == ["data"]
