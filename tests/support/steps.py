"""Compressions under a test's control."""

import os
import secrets

import numpy as np

from shardpress.cuda.device import HOST
from shardpress.engine.context import JobContext
from shardpress.formats.dataset.storage import storage_at
from shardpress.operations.compress.files import plan_compress
from shardpress.operations.compress.options import CompressOptions
from shardpress.sources.selection import Selection
from shardpress.storage import batches
from shardpress.storage.remote.options import StorageOptions
from tests.support.lanes import lane_on

SMALL = {"chunk_size": 512, "shard_size": 1024, "device": "cpu"}


class Steps:
    """A job that the test takes through its phases."""

    def __init__(self, source, dest="ds", append=False, storage_options=None, **options):
        self.context = JobContext(secrets.token_hex(6))
        options = CompressOptions.checked(
            chunk_size=512, shard_size=1024, overwrite=not append, append=append, **options
        )
        selection = Selection.of(source, None, None, StorageOptions(storage_options))
        self.plan = plan_compress(selection, storage_at(dest, StorageOptions(storage_options)), options, self.context)
        self.plan.prepare()
        self.tasks = list(self.plan.tasks(lanes=1)[1])

    def run(self):
        return run_tasks(self.tasks)

    def finish(self, results):
        return self.plan.finish(results, self.context)


def run_tasks(tasks):
    return [task(lane_on(HOST)) for task in tasks]


def failing_with(code):
    def fail(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return fail


def fail_natively(monkeypatch, step, code, *, once=False):
    """Give that step of the C library an error for every file, in every call or only in the first."""

    def run(name, paths, *arguments, real=batches.run, **options):
        if name != step:
            return real(name, paths, *arguments, **options)
        if once:
            monkeypatch.setattr(batches, "run", real)
        return np.full(len(paths), code)

    monkeypatch.setattr(batches, "run", run)
