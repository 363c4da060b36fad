"""Compressions under a test's control."""

import os
import secrets

import numpy as np

from shardpress.cuda.device import HOST
from shardpress.engine.context import JobContext
from shardpress.formats.dataset.storage import storage_at
from shardpress.jobs.plan import Plan
from shardpress.operations.compress.files import plan_compress
from shardpress.operations.compress.options import CompressOptions
from shardpress.processes import ENDED
from shardpress.sources.selection import Selection, describe
from shardpress.storage import batches
from shardpress.storage.remote.options import StorageOptions
from tests.support.lanes import lane_on

SMALL = {"chunk_size": 512, "shard_size": 1024, "device": "cpu"}


class Steps:
    """A job that the test takes through its phases."""

    def __init__(self, source, dest="ds", append=False, storage_options=None, is_killed=False, **options):
        """If it `is_killed`, other jobs see that its process has ended."""
        self.context = JobContext(secrets.token_hex(6))
        self.context.notes.driver = ENDED if is_killed else ""
        options = CompressOptions.checked(
            **{"chunk_size": 512, "shard_size": 1024, "overwrite": not (append or "snapshot" in options)} | options,
            append=append,
        )
        selection = Selection.from_description(describe(source), StorageOptions(storage_options))
        self.plan = plan_compress(selection, storage_at(dest, StorageOptions(storage_options)), options, self.context)
        self.plan.prepare()
        self.tasks = list(self.plan.tasks(lanes=1)[1])

    def run(self):
        return run_tasks(self.tasks)

    def finish(self, results):
        outcome = self.plan.finish(results, self.context)
        while isinstance(outcome, Plan):
            outcome = outcome.finish(run_tasks(outcome.tasks(lanes=1)[1]), self.context)
        return outcome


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
