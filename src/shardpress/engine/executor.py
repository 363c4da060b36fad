"""The executor: it runs the tasks of every job in this process on one device's lanes."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shardpress.cuda.device import HOST, Device
from shardpress.engine.context import JobContext
from shardpress.engine.lane import Lane
from shardpress.engine.lane_pool import LanePool
from shardpress.engine.memory import Budget
from shardpress.engine.progress import DONE, STORED, Tracker
from shardpress.engine.sizing import SPARE_LANES, Sizing, distant_lanes
from shardpress.engine.stages import READ, WRITE
from shardpress.errors import TransientError
from shardpress.latch import WAKE_SECONDS, Latch
from shardpress.retry import heard_by, retrying

Task = Callable[[Lane], Any]
"""Takes chunks through the lane that it is given. It is run again after a transient error, and on a cluster it may even
run twice at once."""


@dataclass(eq=False)
class _Run:
    """One call of `Executor.run`."""

    tasks: Iterator[Task]
    context: JobContext
    count: int | None
    most: float
    in_order: bool
    results: dict[int, Any] = field(default_factory=dict)
    taken: int = 0
    active: int = 0
    delivered: int = 0
    taking: threading.Lock = field(default_factory=threading.Lock)
    is_stalled: bool = False
    """Whether making a task takes long, as with a silent pipe. The other threads then leave it, for other jobs."""
    turn: threading.Condition = field(default_factory=threading.Condition)
    all_begun: Latch = field(default_factory=Latch)
    ended: Latch = field(default_factory=Latch)

    @property
    def lanes_wanted(self) -> float:
        return 0 if self.is_stalled or self.all_begun.is_set() else self.most - self.active


class Executor:
    """It has a thread for each lane while there is work. A free lane goes to the job that has fewest.

    A job that has none may take a spare lane, and so starts at once.
    """

    def __init__(self, device: Device, sizing: Sizing, pinned_budget: Budget | None = None) -> None:
        self.device, self.lanes, self.batch_nbytes = device, sizing.lanes, sizing.batch_nbytes
        self._distant_lanes = distant_lanes(sizing) if device is HOST else 0
        self.pool = LanePool(device, sizing, pinned_budget)
        # Nothing blocks under it. A thread that is woken with a lock must still wait for the GIL, and others queue.
        self._lock = threading.Lock()
        self._runs: list[_Run] = []
        self._running: Counter[str] = Counter()

    @contextmanager
    def lane(self, *, on_callers_stream: bool = False) -> Iterator[Lane]:
        """A lane for a short call in this thread, which is no job."""
        with self.pool.borrowed(None) as lane, self.pool.activated(lane, on_callers_stream=on_callers_stream):
            yield lane

    def run_inline(self, tasks: Iterable[Task], context: JobContext) -> list[Any]:
        """Run the tasks one after another in this thread."""
        with heard_by(context), self.pool.borrowed(None) as lane:
            return [context.retry(partial(self._attempt, task, lane, context.tracker)) for task in tasks]

    def run(
        self,
        tasks: Iterable[Task],
        context: JobContext,
        *,
        most: float = float("inf"),
        in_order: bool = False,
        when_begun: Callable[[], None] | None = None,
    ) -> list[Any]:
        """Run the tasks, `most` at a time, and return their results in order. The first failure stops the job.

        Each task is made only when a lane is free, so a large plan is never all in memory. With `in_order`, a task
        returns a call that delivers its bytes; those calls are made once each, in order, while the task keeps its lane.
        `when_begun` is called in this thread once no task waits for a lane. No task is running when this returns.
        """
        count = len(tasks) if isinstance(tasks, Sized) else None
        self.pool.expected_nbytes += context.tracker.snapshot().total or float("inf")
        run = _Run(iter(tasks), context, count, min(most, count or most), in_order)
        try:
            with self._lock:
                self._runs = [*self._runs, run]
            self._start_threads(run)
            if when_begun:
                self._wait(run, run.all_begun)
                when_begun()
            self._wait(run, run.ended)
        except BaseException as error:
            context.tracker.stop(error)
            self._wait(run, run.ended)
            raise
        context.raise_if_stopped()
        return [run.results[number] for number in sorted(run.results)]

    def _wait(self, run: _Run, latch: Latch) -> None:
        while not latch.wait(WAKE_SECONDS):
            if run.context.tracker.is_stopped:  # it must end even if other jobs hold every lane
                with self._lock:
                    run.all_begun.set()
                    self._end_if_over(run)

    def _end_if_over(self, run: _Run) -> None:
        if run.all_begun.is_set() and not run.active:
            self._runs = [other for other in self._runs if other is not run]
            run.ended.set()

    def _free_lanes(self, run: _Run) -> int:
        is_any_distant = any(other.context.is_distant for other in self._runs)  # all jobs share the further lanes
        free = max(self.lanes, self._distant_lanes * is_any_distant) - self._running.total()
        return free if self._running[run.context.job_id] or free > 0 else free + SPARE_LANES

    def _start_threads(self, run: _Run) -> None:
        """Threads begin together, since each start waits for its thread, which would queue behind those at work."""
        with self._lock:
            count = int(min(run.lanes_wanted, self._free_lanes(run)))
        with (gate := threading.Lock()):
            for number in range(count):
                try:
                    threading.Thread(target=self._work, args=[gate], name="shardpress-lane", daemon=True).start()
                except RuntimeError:
                    if not (number or run.active):  # or else those will do the work
                        raise

    def _work(self, gate: "threading.Lock") -> None:
        with gate:
            run = None
        while run := self._next_run(run):
            context = run.context
            try:
                with heard_by(context):
                    while self._run_next(run) and all(other.context.job_id == context.job_id for other in self._runs):
                        pass
            except TransientError as error:  # of a delivery. The other tasks raise it too, and must not try again
                context.tracker.stop(error.as_permanent(str(error)))
            except BaseException as error:
                context.tracker.stop(error)

    def _next_run(self, last: _Run | None) -> _Run | None:
        """Give up a lane, and take one for the job that has fewest, or return None if no run can have one."""
        with self._lock:
            if last:
                last.active -= 1
                self._running -= Counter([last.context.job_id])
                self._runs = sorted(self._runs, key=lambda run: run.context.job_id == last.context.job_id)  # in turns
            able = (run for run in self._runs if run.lanes_wanted > 0 and self._free_lanes(run) > 0)
            if run := min(able, key=lambda run: self._running[run.context.job_id], default=None):
                run.active += 1
                self._running[run.context.job_id] += 1
            elif not self._running and self.device is HOST:
                self.pool.give_back()
            if last:
                self._end_if_over(last)
            return run

    def _run_next(self, run: _Run) -> bool:
        """Make a task and run it. Return whether there was one."""
        if not run.taking.acquire(timeout=WAKE_SECONDS):
            with self._lock:
                run.is_stalled = run.taking.locked()
            return False
        with ExitStack() as held:
            task, number = None, run.taken
            try:
                run.context.raise_if_stopped()
                # Lanes are taken in order, or else later tasks could hold all the memory while they wait for this one.
                if made := None if run.all_begun.is_set() else next(run.tasks, None):
                    lane, task = held.enter_context(self.pool.borrowed(run.context.job_id)), made
            finally:
                run.taken += 1
                with self._lock:
                    if task is None or run.taken == run.count:
                        run.all_begun.set()
                    was_stalled, run.is_stalled = run.is_stalled, False
                    run.taking.release()
            if was_stalled:
                self._start_threads(run)
            if task:
                self._complete(run, number, task, lane)
        return task is not None

    def _complete(self, run: _Run, number: int, task: Task, lane: Lane) -> None:
        tracker = run.context.tracker
        result = retrying(partial(self._attempt, task, lane, tracker))
        if not run.in_order:
            run.results[number] = result
            return
        with run.turn:
            while run.delivered != number and not tracker.is_stopped:
                run.turn.wait(WAKE_SECONDS)
        tracker.raise_if_stopped()
        self._attempt(lambda _: result(), lane, tracker, WRITE)
        with run.turn:
            run.delivered += 1
            run.turn.notify_all()

    def _attempt(self, task: Task, lane: Lane, tracker: Tracker, stage: str = READ) -> Any:
        """Run a task once, and count its progress, which is taken back if it fails."""
        own: Counter[str] = Counter()

        def tick(nbytes: int, stored_nbytes: int) -> None:
            own[DONE] += nbytes
            own[STORED] += stored_nbytes
            tracker.add({DONE: nbytes, STORED: stored_nbytes, **lane.clock.take()})
            tracker.raise_if_stopped()

        lane.tick = tick
        lane.clock.start(stage)
        try:
            with self.pool.activated(lane):
                return task(lane)
        except BaseException:
            tracker.add({name: -count for name, count in own.items()})
            raise
        finally:
            tracker.add(lane.clock.take())
            lane.clock.stop()
