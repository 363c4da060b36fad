"""Sharing lanes between jobs, ordering, retrying and stopping."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import shardpress as sp
from shardpress.cuda.device import HOST, Host
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Executor
from shardpress.engine.sizing import Sizing
from shardpress.errors import TransientStorageError
from tests.support.files import python
from tests.support.processes import wait_until


def executor_of(lanes):
    return Executor(HOST, Sizing(lanes, 1000))


def test_lanes_go_to_the_job_that_has_fewest_and_a_new_job_starts_at_once():
    executor, started, gates = executor_of(4), queue.SimpleQueue(), {job: threading.Semaphore(0) for job in "abc"}
    contexts, ended = {job: JobContext(job) for job in gates}, []

    def task(job, lane):
        started.put(job)
        gates[job].acquire()
        ended.append(job)

    with ThreadPoolExecutor() as threads:

        def start(job, count):
            runs = len(executor._runs)
            future = threads.submit(executor.run, [partial(task, job)] * count, contexts[job])
            wait_until(lambda: len(executor._runs) > runs)
            return future

        futures = [start("a", 20)]
        assert [started.get() for _ in range(4)] == ["a"] * 4
        futures.append(start("b", 20))
        assert started.get() == "b"  # on the spare
        only = start("c", 1)
        gates["a"].release()
        assert started.get() == "c"
        gates["c"].release()
        gates["a"].release()
        assert started.get() == "b" and only.result() == [None]
        for job in "ab":
            contexts[job].tracker.stop()
        for gate in gates.values():
            gate.release(20)
        assert [type(future.exception()) for future in futures] == [sp.CancelledError] * 2
    assert [ended.count(job) for job in "abc"] == [4, 2, 1]


def test_a_job_that_has_no_lane_can_be_stopped_and_one_that_waits_for_input_holds_only_one():
    executor, gate, holding = executor_of(2), threading.Event(), threading.Semaphore(0)

    def silent_pipe():
        holding.release()
        gate.wait()
        yield from ()

    with ThreadPoolExecutor() as threads:
        threads.submit(executor.run, silent_pipe(), JobContext("pipe"))
        holding.acquire()
        wait_until(lambda: executor._running.total() == 1)
        assert executor.run([lambda lane: 1] * 3, JobContext("other")) == [1] * 3
        for job in "ab":
            threads.submit(executor.run, silent_pipe(), JobContext(job))
            holding.acquire()
        late = threads.submit(executor.run, [pytest.fail], context := JobContext("late"))
        context.tracker.stop()
        assert isinstance(late.exception(30), sp.CancelledError)
        gate.set()


def test_results_and_deliveries_are_in_order_whichever_task_ends_first():
    executor, delivered = executor_of(5), []

    def task(number, lane):
        time.sleep(-number % 5 / 500)
        return partial(delivered.append, number)

    tasks = [partial(task, number) for number in range(40)]
    assert [call.args for call in executor.run(tasks, JobContext("a"))] == [(number,) for number in range(40)]
    executor.run(iter(tasks), JobContext("b"), in_order=True)
    assert delivered == list(range(40))


def test_tasks_are_made_only_as_lanes_are_free_and_no_more_run_than_asked():
    made, alive, most = [], set(), []

    def task(number, lane):
        most.append(len(alive))
        time.sleep(0.002)
        alive.remove(number)

    def tasks():
        for number in range(30):
            made.append(number)
            alive.add(number)
            yield partial(task, number)

    executor_of(8).run(tasks(), JobContext("a"), most=3)
    assert len(made) == 30 and max(most) <= 3


@pytest.mark.parametrize("run", [Executor.run, Executor.run_inline])
def test_a_task_is_tried_again_and_its_failed_progress_is_taken_back(run, quick_retries):
    attempts, context = [], JobContext("a")

    def task(lane):
        lane.tick(100, 10)
        attempts.append(None)
        if len(attempts) < 3:
            raise TransientStorageError("not now")
        return "done"

    assert run(executor_of(2), [task], context) == ["done"]
    assert [context.tracker.counts()[name] for name in ("done", "stored", "retries")] == [100, 10, 2]


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("fails", ["making", "running"])
def test_the_first_failure_is_raised_once_no_task_runs(in_order, fails):
    executor, running = executor_of(4), []

    def task(number, lane):
        if number == 5:
            raise sp.DamageError("five")
        running.append(number)
        time.sleep(0.01)
        running.remove(number)
        return list

    def tasks():
        yield from (partial(task, number) for number in range(5 if fails == "making" else 1000))
        raise sp.DamageError("five")

    with pytest.raises(sp.DamageError, match="five"):
        executor.run(tasks(), JobContext("a"), in_order=in_order)
    assert not running and executor.run([lambda lane: 1], JobContext("b")) == [1]
    assert not (executor._runs or executor._running or executor.pool.budget.shares)


def test_a_forked_child_runs_jobs_of_its_own_while_the_parents_lanes_are_busy(tmp_path):
    program = """if True:
        import os, threading, numpy as np, shardpress as sp
        from shardpress.engine.context import JobContext
        from shardpress.engine.devices import EXECUTORS
        executor, busy = EXECUTORS.get("cpu"), threading.Semaphore(0)
        for job in range(executor.lanes + 1):
            tasks = [lambda lane: (busy.release(), threading.Event().wait())]
            threading.Thread(target=executor.run, args=(tasks, JobContext(str(job))), daemon=True).start()
            busy.acquire()
        if not os.fork():
            print(sp.compress(np.arange(9), "ds", device="cpu").load().sum(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python("-c", program, cwd=tmp_path).stdout == "36\n"


def test_a_gpus_threads_serve_the_next_job_and_end_when_none_comes(monkeypatch):
    executor, both = Executor(Host(), Sizing(2, 1000)), threading.Barrier(2)  # any device but `HOST` is a GPU to it

    def task(lane):
        both.wait()
        return threading.current_thread()

    threads = set(executor.run([task] * 2, JobContext("a")))
    wait_until(lambda: len(executor._sleepers) == 2)
    monkeypatch.setattr("shardpress.engine.executor.IDLE_SECONDS", 0.01)
    assert set(executor.run([task] * 2, JobContext("b"))) == threads
    wait_until(lambda: not any(thread.is_alive() for thread in threads))
    assert len(set(executor.run([task] * 2, JobContext("c"))) - threads) == 2
