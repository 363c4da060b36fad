"""Using the executor from code that may be a task of the user's Dask graph, without being the first to import Dask."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack

from shardpress.engine.context import JobContext
from shardpress.engine.executor import Executor, Task


def is_in_task() -> bool:
    if "distributed" not in sys.modules:
        return False
    from shardpress.cluster.dask_internals import is_task_thread

    return is_task_thread()


def run_in_task(
    executor: Executor, tasks: Sequence[Task], *, may_secede: bool = True, is_distant: bool = False
) -> None:
    """Run tasks that are no job of ours.

    On a GPU, a Dask worker's thread secedes once every task has a lane. So its only thread feeds all the lanes, and yet
    few blocks are in memory. It rejoins, since Dask may have fused any amount of the user's work onto this task.
    """
    context, is_on_gpu = JobContext(""), executor.device.runs_kernels
    context.is_distant = is_distant
    if is_in_task() and is_on_gpu and may_secede:
        import distributed

        def secede() -> None:
            distributed.secede()
            stack.callback(distributed.rejoin)

        with ExitStack() as stack:
            executor.run(tasks, context, when_begun=secede)
    elif len(tasks) < 2 or (is_in_task() and not is_on_gpu):  # a worker's cores are Dask's to give out
        executor.run_inline(tasks, context)
    else:
        executor.run(tasks, context)
