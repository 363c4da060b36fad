import queue
import threading
from concurrent.futures import wait
from functools import partial

from shardpress.cluster.lane_pool import LanePool


def test_lanes_go_to_the_job_that_has_fewest_and_a_new_job_starts_at_once():
    pool, started, gates = LanePool(4), queue.SimpleQueue(), {job: threading.Semaphore(0) for job in "abc"}

    def task(job):
        started.put(job)
        gates[job].acquire()

    futures = {"a": pool.submit("a", [partial(task, "a")] * 20)}
    assert [started.get() for _ in range(4)] == ["a"] * 4
    futures["b"] = pool.submit("b", [partial(task, "b")] * 20)
    assert started.get() == "b"  # on the spare
    futures["c"] = pool.submit("c", [partial(task, "c")])
    gates["a"].release()
    assert started.get() == "c"
    gates["c"].release()
    gates["a"].release()
    assert started.get() == "b"

    for job in gates:
        pool.drop(job)
    for gate in gates.values():
        gate.release(20)
    wait([future for job in futures for future in futures[job]])
    assert [sum(not future.cancelled() for future in futures[job]) for job in "abc"] == [4, 2, 1]
