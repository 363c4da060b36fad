"""Jobs and readers beside each other."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import shardpress as sp
from shardpress.engine.context import JobContext
from shardpress.formats.dataset.manifest import consistently
from shardpress.formats.dataset.pages import writer
from shardpress.formats.dataset.storage import Storage, storage_at
from shardpress.jobs.plan import Plan
from shardpress.operations.commit import change, leftovers
from shardpress.operations.commit.transaction import Transaction
from shardpress.operations.snapshot.piece_index import PieceIndex
from shardpress.operations.snapshot.pruning import ForgetPlan, RemovePlan
from shardpress.operations.snapshot.removal import Removal
from shardpress.processes import is_running, this_process
from tests.support import files
from tests.support.snapshots import KIB, all_snapshots, is_anywhere_in, noise, put, restored, stored_nbytes, take
from tests.support.steps import Steps, run_tasks

OLD, KEPT = noise(30 * KIB, 1), noise(3 * KIB, 2)
WRITER = """
import sys, shardpress as sp
name, mode = sys.argv[1:]
print(flush=True)
sys.stdin.read()
for turn in range(3):
    how = {"append": True} if mode == "append" else {"snapshot": f"{name}-{turn}"}
    sp.compress(f"{name}-{turn}", "ds", device="cpu", **how)
"""


@pytest.fixture
def two_nights():
    """Only monday has `old`, which shares a shard with `kept`."""
    take("monday", {"kept": KEPT, "old": OLD})
    take("tuesday", {"kept": KEPT})


def before_next_call(monkeypatch, owner, name, action):
    real = getattr(owner, name)

    def call(*arguments):
        monkeypatch.setattr(owner, name, real)
        action()
        return real(*arguments)

    monkeypatch.setattr(owner, name, call)


@pytest.mark.parametrize("mode", ["append", "snapshot"])
def test_processes_that_race_all_land(mode):
    expected = {f"{name}-{turn}": noise(999, f"{name}{turn}") for name in "abcd" for turn in range(3)}
    files.write(Path(), expected)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", WRITER, name, mode], **pipes) for name in "abcd"]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 4
    assert {name: data for own in all_snapshots().values() for name, data in own.items()} == expected
    assert sp.verify("ds").strays == []


def test_threads_that_race_all_land_where_flock_does_nothing(monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *arguments: None)
    files.write(Path(), expected := {str(number): noise(999, number) for number in range(8)})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: sp.compress(name, "ds", append=True, device="cpu"), expected))
    assert files.read_all("ds") == expected and sp.verify("ds").ok


@pytest.mark.parametrize("how", [{"append": True}, {"snapshot": "same"}])
def test_of_two_with_one_name_the_second_is_refused_and_leaves_nothing(how):
    take("first", {"a": b"a"})
    files.write(Path(), {"1/name": b"one", "2/name": b"two"})
    loser = Steps("2/name", **how)
    results = loser.run()
    sp.compress("1/name", "ds", **how)
    with pytest.raises(sp.StorageError, match="already has"):
        loser.finish(results)
    loser.plan.abandon()
    assert sp.open("ds").read("name") == b"one" and sp.verify("ds").strays == []


@pytest.mark.parametrize("prune", [lambda: sp.forget("ds", "monday"), lambda: sp.remove("ds", "work/old")])
@pytest.mark.parametrize("moment", ["reading", "resolving", "committing"])
def test_a_snapshot_stores_again_what_was_freed_beside_it(two_nights, monkeypatch, prune, moment):
    expected = put({"kept": KEPT, "back": OLD})
    job = Steps("work", snapshot="wednesday")
    if moment == "reading":
        prune()
    results = job.run()
    if moment == "resolving":
        prune()
    if moment == "committing":
        before_next_call(monkeypatch, Transaction, "commit", prune)
    job.finish(results)
    assert restored("wednesday") == expected and sp.verify("ds").strays == []


def test_unchanged_files_are_read_after_all_if_their_snapshot_is_forgotten(settled):
    put({"x": b"x"}, "other")
    sp.compress("other", "ds", snapshot="other")
    take("first", {"a": OLD})
    job = Steps("work", snapshot="second")
    assert not job.tasks
    sp.forget("ds", "first")
    assert job.finish([]).unchanged_files == 0 and restored() == {"work/a": OLD}


def test_a_pipe_needs_nothing_that_is_freed_beside_it(two_nights, monkeypatch):
    Path("dump").write_bytes(OLD)
    before_next_call(monkeypatch, Transaction, "commit", lambda: sp.forget("ds", "monday"))
    assert sp.compress(None, "ds", from_command="cat dump", snapshot="piped").read("stdin") == OLD
    assert sp.verify("ds").strays == []


def forgetting(name):
    context = JobContext(f"forget-{name}")
    return finishing(ForgetPlan(storage_at("ds"), [name], None, False, False, False, context), context)


def finishing(plan, context):
    """Rewrite the shards, and return a call that commits."""
    plan.prepare()
    results = run_tasks(plan.tasks(1)[1])

    def finish(outcome=plan, results=results):
        while isinstance(outcome := outcome.finish(results, context), Plan):
            results = run_tasks(outcome.tasks(1)[1])
        return outcome

    return finish


def test_forget_keeps_what_a_snapshot_beside_it_has_come_to_use(two_nights):
    finish = forgetting("monday")
    expected = put({"back": OLD})
    assert take("wednesday").stored_size == 0
    assert finish().freed_size == 0
    assert restored() == expected and list(all_snapshots()) == ["tuesday", "wednesday"] and sp.verify("ds").strays == []


def test_two_forgets_leave_one_snapshot(two_nights):
    finish = forgetting("monday")
    sp.forget("ds", "tuesday")
    with pytest.raises(sp.UsageError, match="every snapshot"):
        finish()
    assert restored()["work/old"] == OLD


def test_forget_builds_on_a_shard_that_was_rewritten_beside_it():
    take("monday", {"kept": KEPT, "old": OLD, "secret": b"secret"})
    take("tuesday", {"kept": KEPT, "secret": b"secret"})
    finish = forgetting("monday")
    sp.remove("ds", "work/secret")
    assert finish().rewritten_shards == 1 and stored_nbytes() < len(OLD) / 2
    assert restored() == {"work/kept": KEPT} and sp.verify("ds").strays == []


def test_a_reader_gets_right_bytes_or_a_clear_error(two_nights):
    monday, tuesday = sp.open("ds", at="monday"), sp.open("ds")
    files_open = [dataset.open("work/kept") for dataset in (monday, sp.open("ds"))]
    sp.forget("ds", "monday")
    assert tuesday.read("work/kept") == KEPT
    with pytest.raises(sp.StorageError, match="removed, while it was open"):
        files_open[0].read()
    take("wednesday", {"other": b"other"})
    assert tuesday.names == ["work/kept"]
    sp.remove("ds", "work/kept")
    with pytest.raises(sp.StorageError, match="was removed while it was open"):
        files_open[1].read()


def test_an_open_file_never_reads_the_zeros_that_replace_it():
    take("first", {"kept": KEPT, "old": OLD})
    file = sp.open("ds").open("work/old")
    sp.remove("ds", "work/old")
    with pytest.raises(sp.StorageError, match="was removed while it was open"):
        file.read()


def test_an_open_file_does_not_run_on_from_shared_bytes_into_zeros():
    data = noise(1500 * KIB)
    take("first", {"a": data})
    take("second", {"a": data, "b": data[:-1]})
    shared = sp.open("ds").entry("work/b").extents[0]
    file = sp.open("ds").open("work/a")
    sp.remove("ds", "work/a")
    file.seek(shared - 5)
    assert file.read(5) == data[shared - 5 : shared]
    with pytest.raises(sp.StorageError, match="was removed while it was open"):
        file.read(100)


def test_a_job_that_withdraws_leaves_anothers_rewrite_of_its_shard_alone(monkeypatch):
    put({"kept": KEPT, "old": OLD})
    job = Steps("work", snapshot="monday", shard_size="1MiB")
    job.finish(job.run())
    take("tuesday", {"kept": KEPT})
    finish = forgetting("monday")
    monkeypatch.setattr(job.plan._destination, "has_landed", lambda: False)  # as after many more commits
    job.plan._destination.withdraw()
    assert finish().rewritten_shards == 1 and restored() == {"work/kept": KEPT}


def test_unchanged_files_never_point_into_another_dataset(settled, monkeypatch):
    def recreate():
        shutil.rmtree("ds")
        put({"x": noise(len(OLD), 9)}, "other")
        sp.compress("other", "ds", snapshot="other")

    take("first", {"a": OLD})
    before_next_call(monkeypatch, Transaction, "prepare", recreate)
    with pytest.raises(sp.StorageError, match="another job wrote"):
        take("second")


def test_overlapping_removes_of_two_copies_erase_the_bytes():
    take("first", {"a": OLD, "b": OLD, "kept": KEPT})
    plan = RemovePlan(storage_at("ds"), Removal(["work/a"]), False, context := JobContext("remove-a"))
    finish = finishing(plan, context)
    assert sp.remove("ds", "work/b").shared == ["work/a"]
    assert finish().shared == [] and not is_anywhere_in("ds", OLD[:32])


def test_two_machines_append_other_files_from_one_path(monkeypatch):
    take("first", {"a": b"a"})
    jobs = []
    for name in ("x", "y"):
        monkeypatch.setattr("shardpress.operations.commit.transaction.this_process", lambda name=name: f"{name}.1.1")
        put({name: KEPT}, "out")
        jobs.append((job := Steps("out", append=True), job.run()))
    for job, results in jobs:
        job.finish(results)
    assert sp.open("ds").names == ["out/x", "out/y", "work/a"]


def test_a_slow_reader_is_not_starved_by_commits():
    take("first", {"a": b"a"})
    names = iter(range(3))

    def question(manifest):
        Path(name := str(next(names))).write_bytes(b"x")
        sp.compress(name, "ds", append=True)
        manifest.check_copies()
        return len(manifest.entry_table()), len(manifest.shards())

    assert consistently(storage_at("ds"), question) == (3, 2)


def test_a_restore_beside_forget_says_so_and_writes_no_file(two_nights, monkeypatch):
    before_next_call(monkeypatch, Storage, "open", lambda: sp.forget("ds", "monday"))
    with pytest.raises(sp.StorageError, match="while it was open"):
        restored("monday")
    assert files.contents_of(Path("out")) == {}


def test_pieces_that_several_workers_stored_are_kept_once(monkeypatch):
    monkeypatch.setattr(PieceIndex, "claim", lambda index, digests, positions: positions >= 0)
    contents = {f"{number}-{part}": OLD if part else noise(2 * KIB, number) for number in range(4) for part in (0, 1)}
    expected = put(contents)
    assert take("first", shard_size="64KiB", chunk_size="16KiB").stored_size < len(OLD) + 10 * KIB
    assert restored() == expected and sp.verify("ds").strays == []


@pytest.mark.parametrize("age", [0, leftovers.SILENT_SECONDS + 9])
def test_a_job_on_another_machine_counts_as_dead_only_after_a_long_silence(monkeypatch, age):
    take("first", {"a": b"a"})
    put({"a": OLD})
    with monkeypatch.context() as patch:
        patch.setattr("shardpress.operations.commit.transaction.this_process", lambda: "elsewhere.1.1")
        far = Steps("work", snapshot="far")
    results = far.run()
    for path in Path("ds").glob("*/*"):
        os.utime(path, (time.time() - age,) * 2)
    take("near", {"a": OLD, "b": b"b"}, reread=True)
    if age:
        with pytest.raises(sp.StorageError, match="another job"):
            far.finish(results)
    else:
        far.finish(results)
    assert len(all_snapshots()) == 3 - bool(age) and sp.verify("ds").strays == []


def test_whether_a_process_runs():
    code = "from shardpress.processes import this_process; print(this_process(), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        name = child.stdout.readline().decode().strip()
        assert is_running(name) and is_running(this_process()) and is_running(name + "0") is False
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert is_running(name) is False  # though it is a zombie
    assert is_running(name) is False and is_running("0" + name) is None


def test_a_commit_that_is_repeated_lands_once(two_nights):
    put({"a": b"a"})
    job = Steps("work", snapshot="wednesday")
    job.finish(results := job.run())
    take("thursday")
    assert job.finish(results).snapshot == "wednesday" and len(all_snapshots()) == 4
    finish = forgetting("monday")
    assert finish().snapshots == finish().snapshots == ["monday"] and sp.verify("ds").strays == []


def test_a_late_append_reads_and_writes_no_more_than_an_early_one(monkeypatch):
    for kind in change.SHORT_LEAF_ROWS:  # so that few appends fill many pages
        monkeypatch.setitem(change.SHORT_LEAF_ROWS, kind, 2)
    monkeypatch.setattr(writer, "MOST_IN_ROOT", 2)
    monkeypatch.setattr(writer, "MOST_IN_PAGE", 8)
    counts = []

    def counting(real):
        def call(storage, name, *arguments):
            counts[-1] += name.startswith(("pages", "shards"))
            return real(storage, name, *arguments)

        return call

    for method in ("read_whole", "replace"):
        monkeypatch.setattr(Storage, method, counting(getattr(Storage, method)))
    for number in range(100):
        counts.append(0)
        Path(name := f"{number:03}").write_bytes(b"x")
        sp.compress(name, "ds", append=True, device="cpu")
    assert max(counts[90:]) <= 1.5 * max(counts[10:20])  # the trees are one page deeper


@pytest.mark.parametrize("kills", [25, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.long
def test_random_kills_lose_nothing(kills):
    """It forks, and so runs in a process that has no other threads."""
    run = files.python("-m", "tests.support.soaks.snapshot_soak", "--kills", kills)
    assert run.returncode == 0 and f"'kills': {kills}," in run.stdout, run.stderr
