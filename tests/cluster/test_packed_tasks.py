"""The tasks of a bundle, on their way to a worker."""

import os
from functools import partial

from shardpress.cluster.messages import PackedTasks, Payload


def test_tasks_share_what_they_have_in_common_and_stop_at_the_limit():
    shared = os.urandom(10_000)
    tasks = (partial(print, shared, os.urandom(1000), number) for number in range(20))
    packed = Payload.of(PackedTasks(tasks, 15_000)).open()
    assert [task.args[::2] for task in packed] == [(shared, number) for number in range(5)]
    assert len(packed) == 5 and next(tasks).args[2] == 5
