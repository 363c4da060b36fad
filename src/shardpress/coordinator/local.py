"""Running a plan's tasks in this process, a thread for each lane."""

import threading
from typing import Any

from shardpress.coordinator.effort import Effort
from shardpress.coordinator.plan import Plan
from shardpress.engine.engine import Engine


def run_here(plan: Plan, engine: Engine, effort: Effort) -> list[Any]:
    """Plain threads, since an executor refuses work once the main thread has ended."""
    tracker = effort.tracker
    effort.note_engine(engine.device.label, engine.warning)
    tasks, tasks_lock = plan.tasks(engine.lanes), threading.Lock()
    results: list[Any] = []
    errors: list[BaseException] = []

    def work() -> None:
        try:
            while True:
                tracker.raise_if_stopped()
                with tasks_lock:
                    task = next(tasks, None)
                if task is None:
                    return
                with engine.lane() as lane:
                    results.append(task.run(lane, tracker.tick))
        except BaseException as error:
            errors.append(error)
            tracker.stop()

    threads = [threading.Thread(target=work, name=f"shardpress-lane-{number}") for number in range(engine.lanes)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return results
