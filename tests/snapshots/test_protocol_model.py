import pytest

from tests.snapshots.protocol_model import Job, Protocol, Root, dataset, is_whole

CLEAN = dataset(monday="ab", tuesday="bc")
AFTER_A_KILL = CLEAN._replace(files=CLEAN.files | {((2, "same"), "x")}, markers=frozenset({((2, "same"), "killed")}))
WRITER, OTHER_WRITER = Job("wednesday", stores="ad"), Job("thursday", stores="de")
FORGET, RERUN = Job("forget", forgets="monday"), Job("rerun", stores="x", tag="same")
LATE_RERUN = Job("late", stores="ab", tag="monday", step="mark", batch=(0, "monday"), base=Root(0, *[frozenset()] * 2))
STALLED_RERUN = RERUN._replace(step="mark", batch=(2, "same"), base=CLEAN.root)
# A job has closed the rerun's batch, but is so slow to delete its garbage that later roots know nothing of that.
SLOW_CLEANER = Job("slow", step="delete", new=CLEAN.root._replace(garbage=AFTER_A_KILL.files - CLEAN.files))
MUCH_LATER = CLEAN._replace(root=CLEAN.root._replace(generation=9))
RACES = {
    "a stalled rerun and a slow cleaner": (MUCH_LATER, [STALLED_RERUN, SLOW_CLEANER]),
    "a job taken for dead and a slow cleaner": (MUCH_LATER, [STALLED_RERUN._replace(step="write"), SLOW_CLEANER]),
    "two writers": (CLEAN, [WRITER, OTHER_WRITER]),
    "a writer and forget": (CLEAN, [WRITER, FORGET]),
    "two forgets": (CLEAN, [FORGET, Job("other", forgets="tuesday")]),
    "a rerun and a writer": (AFTER_A_KILL, [RERUN, WRITER]),
    "a late rerun and a writer": (CLEAN, [LATE_RERUN, WRITER]),
    "a rerun and two writers": (AFTER_A_KILL, [STALLED_RERUN, WRITER, OTHER_WRITER]),
    "two writers and forget": (CLEAN, [WRITER, OTHER_WRITER, FORGET]),
    "two reruns and their forget": (CLEAN, [RERUN, RERUN._replace(name="again"), Job("forget", forgets="rerun")]),
}
GUARDS = {
    "held pieces": "a writer and forget",
    "dead pieces": "a writer and forget",
    "closed batches": "a rerun and two writers",
    "named files": "a late rerun and a writer",
    "own marker": "a job taken for dead and a slow cleaner",
    "closed while marked": "a rerun and two writers",
    "second look": "a stalled rerun and a slow cleaner",
}


def case(race, *more):
    return pytest.param(race, *more, marks=[pytest.mark.slow] * (len(RACES[race][1]) > 2))


@pytest.mark.parametrize("race", list(map(case, RACES)))
def test_nothing_is_lost_even_if_running_jobs_are_taken_for_dead(race):
    assert all(is_whole(disk) for disk, _ in Protocol(refuses_deletes=True).states(*RACES[race]))


@pytest.mark.parametrize(("race", "guard"), [case(race, guard) for guard, race in GUARDS.items()])
def test_each_guard_is_needed(race, guard):
    assert not all(is_whole(disk) for disk, _ in Protocol(guard, refuses_deletes=True).states(*RACES[race]))


def ends_of(states):
    """Whether the files are just those of the root, for each way in which all the jobs can land."""
    disks = (disk for disk, jobs in states if all(job.step == "landed" for job in jobs))
    return {disk.files == disk.root.shards and not disk.markers for disk in disks}


@pytest.mark.parametrize("race", ["two writers", "a writer and forget"])
def test_jobs_that_race_all_land_and_leave_nothing_behind(race):
    states = list(Protocol(misjudges=False).states(*RACES[race]))
    assert not any(job.step == "refused" for _, jobs in states for job in jobs)
    assert ends_of(states) == {True}


@pytest.mark.parametrize("race", ["two writers", "a writer and forget", "two forgets"])
def test_the_next_job_cleans_up_after_crashes_at_any_point(race):
    after = Protocol(misjudges=False, dead={job.name for job in RACES[race][1]})
    for crashed in {disk for disk, _ in Protocol(misjudges=False).states(*RACES[race])}:
        assert ends_of(after.states(crashed, [Job("next", stores="z")])) == {True}
