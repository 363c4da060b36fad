"""The plugin that a service's scheduler starts with: its jobs are on disk, and its pages need a token.

`serve` passes it to Dask. For `dask scheduler`, this module is a preload.
"""

import logging

from distributed import Scheduler

from shardpress.cluster import dask_internals
from shardpress.cluster.scheduler.event_log import log_to_stderr
from shardpress.cluster.scheduler.job_store import JobStore
from shardpress.cluster.threads import in_thread
from shardpress.service.plugin import ServicePlugin
from shardpress.service.settings import JobLimits, settings_of
from shardpress.service.state_folder import StateFolder


class ResidentPlugin(ServicePlugin):
    def __init__(self, state: StateFolder, limits: JobLimits, *, opens_itself: bool = False) -> None:
        """Its caller must hold the folder's lock."""
        self._state, self._limits, self._opens_itself = state, limits, opens_itself
        self.scheduler_file = state.scheduler_file

    async def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        if dask_internals.has_web_server(scheduler):
            from shardpress.service.web.gate import guard

            self.token = self._state.token()
            guard(scheduler, self.token)
        store = await in_thread(JobStore, self._state.jobs_file, self._limits.history)
        self.set_up(scheduler, self._limits.running, store)
        await self.resume_jobs()
        if self._opens_itself:
            self.open()


def dask_setup(scheduler: Scheduler) -> None:
    log_to_stderr(logging.INFO)
    state = StateFolder(settings_of("state-directory").state_directory)
    scheduler.add_plugin(ResidentPlugin(state, settings_of("jobs").jobs, opens_itself=True))
