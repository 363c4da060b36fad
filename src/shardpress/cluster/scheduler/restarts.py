"""What a service keeps of an unfinished job beside its record, and what a restart makes of the job."""

from dataclasses import dataclass, field, replace
from typing import Self

from shardpress.cluster.messages import Request
from shardpress.cluster.scheduler.job_store import Unfinished
from shardpress.cluster.shared_files import SharedFiles
from shardpress.engine.context import Notes
from shardpress.engine.progress import Progress
from shardpress.errors import CancelledError, ClusterError, ShardpressError
from shardpress.jobs.endings import known_fields
from shardpress.jobs.record import JobRecord
from shardpress.operations.specs import IN_OPTIONS

DEATHS_BEFORE_ISOLATION = 2
DEATHS_BEFORE_FAILURE = 5
LEAST_GAIN = 0.01  # of a job's bytes, for it to have come farther than before


@dataclass
class RestartState:
    device: str = "auto"
    obstacle: str = ""
    """Why the job cannot go on after a restart, if it cannot."""
    present: list[str] = field(default_factory=list)
    made: list[str] = field(default_factory=list)
    has_started: bool = False
    is_cancelled: bool = False
    deaths: int = 0
    """How often the service has died while the job ran, since the job last came farther than ever."""
    farthest: int = 0

    @classmethod
    def of(cls, request: Request) -> Self:
        files = request.shared_files
        return cls(request.device, _obstacle_for(request), list(files.present), list(files.made))

    @property
    def needs_isolation(self) -> bool:
        return self.deaths >= DEATHS_BEFORE_ISOLATION

    def note_progress(self, progress: Progress) -> bool:
        """Return whether the job has come farther than ever, which clears it of the deaths so far."""
        if progress.done <= self.farthest + LEAST_GAIN * (progress.total or 0):
            return False
        self.farthest, self.deaths = progress.done, 0
        return True

    def verdict(self, job_id: str) -> ShardpressError | None:
        """Return the error that the job is to end with, if it must not go on."""
        if self.obstacle:
            doubt = "; it had started, so it may have taken effect" if self.has_started else ""
            return ClusterError(f"the service was stopped, and {self.obstacle}{doubt}")
        if self.is_cancelled:
            return CancelledError("the job was cancelled")
        if self.deaths >= DEATHS_BEFORE_FAILURE:
            alone = f"the last {self.deaths - DEATHS_BEFORE_ISOLATION} with no other job running"
            cure = f"it may have run out of memory; `shardpress retry {job_id}` runs it again"
            return ClusterError(f"the service died {self.deaths} times while this job ran, {alone}; {cure}")
        return None


def after_restart(job: Unfinished) -> tuple[Request, RestartState]:
    """Return a job as it is to be queued again. A service that stops in order lists its running jobs as queued."""
    state = RestartState(**known_fields(RestartState, job.state))
    state.deaths += job.record.status == "running"
    record: JobRecord = replace(job.record, status="queued", restarts=job.record.restarts + 1)
    files, notes = SharedFiles.of_paths(state.present, state.made), Notes(checkpoint=job.checkpoint)
    return Request(record, state.device, files, notes=notes, refusal=state.verdict(record.id)), state


def _obstacle_for(request: Request) -> str:
    if request.spec is None:
        if request.needs_workers:
            return "this job's data lived in its client, so it cannot go on; run it again from there"
        return "this job's data lived in its client, which alone knows how it has ended"
    if not request.lacks:
        return ""
    retry = f"`shardpress retry {request.record.id} --storage-option ...` runs it again"
    cure = retry if request.lacks == IN_OPTIONS else "submit it again"
    return f"the credentials in this job's {request.lacks} are never written to disk; {cure}"
