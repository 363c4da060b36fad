"""The executor: it runs the tasks of every job in this process on one device's lanes.

Tasks that write one stream work side by side, and then deliver in order. A range read, a blob or a small load borrows a
lane on the caller's thread.
"""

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
from shardpress.engine.lane_pool import IDLE_SECONDS, LanePool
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
    taking: threading.Lock = field(default_factory=threading.Lock)
    is_stalled: bool = False
    """Whether making a task takes long, as with a silent pipe. The other threads then leave it, for other jobs."""
    last_delivery: Latch | None = None
    """Of the last task that was taken. The next one waits for it, if they deliver in order."""
    all_begun: Latch = field(default_factory=Latch)
    ended: Latch = field(default_factory=Latch)

    @property
    def lanes_wanted(self) -> float:
        return 0 if self.is_stalled or self.all_begun.is_set() else self.most - self.active


class Executor:
    """It has a thread for each lane while there is work, and on a GPU for a while after.

    A free lane goes to the job that has fewest. A job that has none may take a spare lane, and so starts at once.
    """

    def __init__(self, device: Device, sizing: Sizing, pinned_budget: Budget | None = None) -> None:
        self.device, self.lanes, self.batch_nbytes = device, sizing.lanes, sizing.batch_nbytes
        self._distant_lanes = distant_lanes(sizing) if device is HOST else 0
        self.pool = LanePool(device, sizing, pinned_budget)
        # Nothing blocks under it. A thread that is woken with a lock must still wait for the GIL, and others queue.
        self._lock = threading.Lock()
        self._runs: list[_Run] = []
        self._running: Counter[str] = Counter()
        self._sleepers: list[threading.Lock] = []  # each holds up an idle thread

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
        """New threads begin together, since each start waits for its thread, which would queue behind those at work."""
        with self._lock:
            count = int(min(run.lanes_wanted, self._free_lanes(run)))
            for _ in range(woken := min(max(count, 0), len(self._sleepers))):
                self._sleepers.pop().release()
        with (gate := threading.Lock()):
            for number in range(woken, count):
                try:
                    threading.Thread(target=self._live, args=[gate], name="shardpress-lane", daemon=True).start()
                except RuntimeError:
                    if not (number or run.active):  # or else those will do the work
                        raise

    def _live(self, gate: "threading.Lock") -> None:
        """Work until no job needs this thread. The CPU's threads then end at once, so that none hinders a fork."""
        with gate:
            pass
        self._work()
        while self.device is not HOST and self._sleep():
            self._work()

    def _sleep(self) -> bool:
        """Wait for the next job, which would otherwise spend milliseconds on new threads. Return whether one came."""
        (sleeper := threading.Lock()).acquire()
        with self._lock:
            self._sleepers.append(sleeper)
        sleeper.acquire(timeout=IDLE_SECONDS)
        with self._lock:
            if is_unwanted := sleeper in self._sleepers:
                self._sleepers.remove(sleeper)
        return not is_unwanted

    def _work(self) -> None:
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
            task, number, earlier, own = None, run.taken, run.last_delivery, Latch() if run.in_order else None
            try:
                run.context.raise_if_stopped()
                # Lanes are taken in order, or else later tasks could hold all the memory while they wait for this one.
                if made := None if run.all_begun.is_set() else next(run.tasks, None):
                    lane, task = held.enter_context(self.pool.borrowed(run.context.job_id)), made
            finally:
                run.taken, run.last_delivery = number + 1, own
                with self._lock:
                    if task is None or run.taken == run.count:
                        run.all_begun.set()
                    was_stalled, run.is_stalled = run.is_stalled, False
                    run.taking.release()
            if was_stalled:
                self._start_threads(run)
            if task:
                tracker = run.context.tracker
                result = retrying(partial(self._attempt, task, lane, tracker))
                if own:
                    self._deliver(result, earlier, lane, tracker)
                    own.set()
                else:
                    run.results[number] = result
        return task is not None

    def _deliver(self, delivery: Callable[[], object], earlier: Latch | None, lane: Lane, tracker: Tracker) -> None:
        while earlier and not earlier.wait(WAKE_SECONDS):
            tracker.raise_if_stopped()
        tracker.raise_if_stopped()
        self._attempt(lambda _: delivery(), lane, tracker, WRITE)

    def _attempt(self, task: Task, lane: Lane, tracker: Tracker, stage: str = READ) -> Any:
        """Run a task once, and count its progress, which is taken back if it fails."""
        own = {DONE: 0, STORED: 0}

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
            tracker.take_back(own)
            raise
        finally:
            tracker.add(lane.clock.take())
            lane.clock.stop()
