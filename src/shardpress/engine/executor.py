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
from shardpress.engine.sizing import SPARE_LANES, Sizing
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
    is_taking: bool = False
    """Making a task may read a pipe, so one thread at a time does it, and the others stay free for other jobs."""
    turn: threading.Condition = field(default_factory=threading.Condition)
    all_begun: Latch = field(default_factory=Latch)
    ended: Latch = field(default_factory=Latch)

    @property
    def wants_thread(self) -> bool:
        return not (self.is_taking or self.all_begun.is_set()) and self.active < self.most


class Executor:
    """It has a thread for each lane while there is work. A free lane goes to the job that has fewest.

    A job that has none may take a spare lane, and so starts at once.
    """

    def __init__(self, device: Device, sizing: Sizing, pinned_budget: Budget | None = None) -> None:
        self.device, self.lanes, self.batch_nbytes = device, sizing.lanes, sizing.batch_nbytes
        self.pool = LanePool(device, sizing, pinned_budget)
        self._lock = threading.Lock()  # taken directly, since Ctrl-C can leave a condition's own `with` locked
        self._changed = threading.Condition(self._lock)
        self._runs: list[_Run] = []
        self._running: Counter[str] = Counter()
        self._threads = self._idle_threads = 0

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
        run = _Run(iter(tasks), context, len(tasks) if isinstance(tasks, Sized) else None, most, in_order)
        try:
            with self._lock:
                self._runs.append(run)
                self._call_thread()
            for _ in range(int(min(self.lanes, most, run.count or most)) - max(self._threads, 1)):
                if (
                    self._threads < self.lanes and not run.all_begun.is_set()
                ):  # they would start each other, but more slowly
                    self._start_thread()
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
            self._changed.notify_all()
            run.ended.set()

    def _choose(self) -> _Run | None:
        """The run that gets the next lane: of the job that has fewest, and of its runs the first."""
        wanting = (run for run in self._runs if run.wants_thread)
        if run := min(wanting, key=lambda run: self._running[run.context.job_id], default=None):
            spare = 0 if self._running[run.context.job_id] else SPARE_LANES
            return run if self._running.total() < self.lanes + spare else None
        return None

    def _call_thread(self) -> None:
        """Wake or start a thread, if a run can have a lane."""
        if self._idle_threads and self._choose():
            self._changed.notify()
        elif self._choose():
            self._start_thread()

    def _start_thread(self) -> None:
        try:
            threading.Thread(target=self._work, name="shardpress-lane", daemon=True).start()
        except RuntimeError:
            if not self._threads:  # or else those will do the work
                raise

    def _work(self) -> None:
        run = None
        while run := self._next_run(run):
            try:
                with heard_by(run.context), ExitStack() as held:
                    self._run_next(run, held)
            except TransientError as error:  # of a delivery. The other tasks raise it too, and must not try again
                run.context.tracker.stop(error.as_permanent(str(error)))
            except BaseException as error:
                run.context.tracker.stop(error)

    def _next_run(self, last: _Run | None) -> _Run | None:
        """Wait for work, or return None once no run is left."""
        with self._lock:
            self._idle_threads += 1
            if last is None:
                self._threads += 1
            else:
                last.active -= 1
                self._running -= Counter([last.context.job_id])
                if len(self._runs) > 1 and self._runs[-1].context.job_id != last.context.job_id:
                    self._runs.sort(key=lambda run: run.context.job_id == last.context.job_id)  # equals take turns
                self._end_if_over(last)
            while not (run := self._choose()) and self._runs:
                self._changed.wait()
            self._idle_threads -= 1
            if run:
                run.is_taking, run.active = True, run.active + 1
                self._running[run.context.job_id] += 1
                self._call_thread()
            else:
                self._threads -= 1
                if not self._threads and self.device is HOST:
                    self.pool.give_back()
            return run

    def _run_next(self, run: _Run, held: ExitStack) -> None:
        task, number, tracker = None, run.taken, run.context.tracker
        try:
            tracker.raise_if_stopped()
            # Lanes are taken in order, or else later tasks could hold all the memory while they wait for this one.
            if made := next(run.tasks, None):
                lane, task = held.enter_context(self.pool.borrowed(run.context.job_id)), made
        finally:
            with self._lock:
                run.is_taking, run.taken = False, number + 1
                if task is None or run.taken == run.count:
                    run.all_begun.set()
                self._call_thread()
        if task is None:
            return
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
