"""What a plan looks like to whatever runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.head_start import HeadStart
from shardpress.engine.lane import Lane
from shardpress.errors import CancelledError, ReplacedError, ShardpressError
from shardpress.jobs.reports import Report
from shardpress.retry import heard_by

FINISHING_SINCE = "finishing_since"
"""In a job's checkpoint: when a plan that cannot finish twice began to. After a loss, that job is planned anew."""


class Plan(ABC):
    """A job's tasks, and the commit that follows them.

    Making a plan writes nothing. After `prepare`, `finish` or `abandon` must follow. On a cluster each call may go to a
    copy in another process, and `tasks` to one that cannot reach storage.
    """

    nbytes: int | None
    """The decoded bytes that the tasks will go through."""
    can_finish_twice = True
    codecs: Sequence[str] = ()
    """Those that the tasks are known to use. Their kernels are compiled before a GPU takes over from the CPU."""
    longest_task_seconds = 0.0
    """On the CPU, if one task may be long. A task never moves, so the job may then wait for a GPU."""

    def prepare(self) -> None:  # noqa: B027
        """Make the folders that the tasks write in."""

    @abstractmethod
    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        """Return how many tasks there are, and an iterator that makes them as they are needed.

        The plan for a pipe gives how many may be held at once. For a cluster, tasks must be small enough to pickle.
        """

    @abstractmethod
    def finish(self, results: list[Any], context: JobContext) -> "Report | Plan":
        """Commit the job, given the tasks' results in any order. Or return the plan for a further round of tasks.

        That plan needs no `prepare`, and either one can `abandon` the job.
        """

    def abandon(self) -> None:  # noqa: B027
        """Clean up after a failure, once no task runs any more. It may raise a better explanation of the failure."""


Planner = Callable[[JobContext], Plan]
P = TypeVar("P", bound=Plan)


def explains_better(error: ShardpressError, failure: BaseException) -> bool:
    """Whether an error from `abandon` replaces the job's own. The winner of a race deletes the loser's files."""
    return isinstance(error, ReplacedError) and not isinstance(failure, CancelledError)


@contextmanager
def planned(planner: Callable[[JobContext], P], context: JobContext) -> Iterator[P]:
    """Make a plan in this process, and abandon it if the body fails."""
    plan = context.retry(lambda: planner(context))
    try:
        yield plan
    except BaseException as failure:
        try:
            with heard_by(context):
                plan.abandon()
        except ShardpressError as error:
            if explains_better(error, failure):
                raise
        raise


def conclude(plan: Plan, results: list[Any], context: JobContext) -> Report | Plan:
    if plan.can_finish_twice:
        return context.retry(lambda: plan.finish(results, context))
    context.raise_if_stopped()
    with heard_by(context):
        return plan.finish(results, context)


def run_here(plan: Plan, start: HeadStart, context: JobContext) -> Report:
    """Run the tasks of a prepared plan in this process, and finish it."""

    def run(task: Task, lane: Lane) -> Any:
        context.notes.devices.add(lane.device.label)
        return task(lane)

    if (longest := plan.longest_task_seconds) and start.wants_gpu_for(lambda seconds: longest > seconds):
        start.wait_for_gpu()
    while True:
        count, tasks = plan.tasks(start.executor.lanes)
        context.notes.devices |= set() if count else {start.executor.device.label}
        outcome = conclude(plan, start.run((partial(run, task) for task in tasks), most=max(count, 1)), context)
        if isinstance(outcome, Report):
            return outcome
        context.tracker.extend((plan := outcome).nbytes)
