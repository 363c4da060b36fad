"""Running a plan's tasks in this process, a thread for each lane."""

import threading
from typing import Any

from shardpress.coordinator.effort import Effort
from shardpress.coordinator.plan import Plan, Task
from shardpress.coordinator.progress import Tracker
from shardpress.engine.engine import Engine


def run_task(task: Task, engine: Engine, tracker: Tracker) -> Any:
    """Never raises: a failure stops the tracker, and with it the other tasks."""
    try:
        tracker.raise_if_stopped()
        with engine.lane() as lane:
            return task.run(lane, tracker.tick)
    except BaseException as error:
        tracker.stop(error)


def run_here(plan: Plan, engine: Engine, effort: Effort) -> list[Any]:
    """Each thread takes its next task itself, so that a large plan is never all in memory."""
    effort.note_engine(engine.device.label, engine.warning)
    (count, tasks), tasks_lock = plan.tasks(engine.lanes), threading.Lock()
    results: list[Any] = []

    def take_task() -> Task | None:
        effort.tracker.raise_if_stopped()
        with tasks_lock:
            return next(tasks, None)

    def work() -> None:
        try:
            for task in iter(take_task, None):
                results.append(run_task(task, engine, effort.tracker))
        except BaseException as error:
            effort.tracker.stop(error)

    threads = [threading.Thread(target=work, name="shardpress-lane") for _ in range(min(count, engine.lanes))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    effort.tracker.raise_if_stopped()
    return results
