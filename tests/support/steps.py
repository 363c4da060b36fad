"""Compressions under a test's control."""

import os
import secrets

from shardpress.coordinator.compress import plan_compress
from shardpress.coordinator.effort import Effort
from shardpress.coordinator.options import CompressOptions
from shardpress.coordinator.selection import Selection
from shardpress.cuda.device import HOST
from shardpress.dataset.shard_reader import no_tick
from shardpress.dataset.storage import storage_at
from shardpress.engine.lane import Lane
from shardpress.remote.options import StorageOptions

SMALL = {"chunk_size": 512, "shard_size": 1024, "device": "cpu"}


class Steps:
    """A job that the test takes through its phases."""

    def __init__(self, source, dest="ds", append=False, storage_options=None, **options):
        self.effort = Effort(secrets.token_hex(6))
        options = CompressOptions.checked(
            chunk_size=512, shard_size=1024, overwrite=not append, append=append, **options
        )
        selection = Selection.of(source, None, None, StorageOptions(storage_options))
        self.plan = plan_compress(selection, storage_at(dest, StorageOptions(storage_options)), options, self.effort)
        self.plan.prepare()
        self.tasks = list(self.plan.tasks(lanes=1)[1])

    def run(self):
        return run_tasks(self.tasks)

    def finish(self, results):
        return self.plan.finish(results, self.effort)


def run_tasks(tasks):
    return [task.run(Lane(HOST), no_tick) for task in tasks]


def failing_with(code):
    def fail(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return fail
