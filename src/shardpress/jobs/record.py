"""What anyone may know about a job. It holds no storage options."""

import dataclasses
import secrets
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from shardpress.display import format_duration, format_rate
from shardpress.engine.context import JobContext
from shardpress.engine.progress import FOUND, RETRIES, Progress
from shardpress.engine.stages import STAGES
from shardpress.errors import CancelledError
from shardpress.jobs.endings import Ending, dump_ending, known_fields, load_ending
from shardpress.jobs.reports import Report
from shardpress.sizes import format_size

JobStatus = Literal["queued", "running", "done", "failed", "cancelled"]
JobKind = Literal["compress", "decompress", "verify", "repair", "forget", "remove", "diff", "load", "to_zarr"]

ENDED = ("done", "failed", "cancelled")
SHOWN_SOURCES = 20
SHOWN_SETTING_LENGTH = 300


@dataclass(frozen=True)
class JobRecord:
    id: str
    kind: JobKind
    dataset: str
    submitted: float
    """Seconds since 1970."""
    status: JobStatus = "queued"
    progress: Progress = Progress(0, None, 0, 0.0)  # noqa: RUF009
    stage_seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    retries: int = 0
    warnings: tuple[str, ...] = ()
    error: str | None = None
    ending: Ending | None = None
    """The report or the error, once the job has ended."""
    end_time: float | None = None
    sources: tuple[str, ...] = ()
    """The first few, as they were given."""
    source_count: int = 0
    settings: dict[str, str] = dataclasses.field(default_factory=dict)
    """The options that were given, as text for people."""
    restarts: int = 0
    """How often its service has started again before the job's end."""
    retry_of: str | None = None
    found: int = 0
    """The entries that its scan has found. It only shows that a scan moves, and is no field of the JSON."""

    @classmethod
    def new(cls, kind: JobKind, dataset: str) -> Self:
        return cls(secrets.token_hex(6), kind, dataset, time.time())

    @classmethod
    def load(cls, values: dict[str, Any]) -> Self:
        """Read what `dump` has returned, in this release or another."""
        tuples = {name: tuple(values[name]) for name in ("warnings", "sources")}
        progress, ending = Progress(**known_fields(Progress, values["progress"])), values.get("ending")
        return cls(
            **known_fields(cls, values | tuples | {"progress": progress, "ending": ending and load_ending(ending)})
        )

    def dump(self) -> dict[str, Any]:
        return self.to_dict() | ({"ending": dump_ending(self.ending)} if self.ending else {})

    def about(self, sources: Iterable[str], settings: Mapping[str, Any]) -> "JobRecord":
        """Add sources and settings. Those that are None, false or empty are left out."""
        names = list(sources)
        given = {name: _as_text(value) for name, value in settings.items() if _is_given(value)}
        return dataclasses.replace(
            self,
            sources=(*self.sources, *names[:SHOWN_SOURCES]),
            source_count=self.source_count + len(names),
            settings=self.settings | given,
        )

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED

    @property
    def seconds_left(self) -> float | None:
        return self.progress.seconds_left if self.status == "running" else None

    def updated(self, status: JobStatus, context: JobContext) -> "JobRecord":
        counts = context.tracker.counts()
        return dataclasses.replace(
            self,
            status=status,
            progress=context.tracker.snapshot(),
            stage_seconds={stage: counts.get(stage, 0.0) for stage in STAGES},
            found=int(counts.get(FOUND, 0)),
            retries=int(counts.get(RETRIES, 0)),
            warnings=tuple(context.notes.warnings.values()),
        )

    def ended(self, ending: Ending, context: JobContext) -> "JobRecord":
        context.tracker.end(is_complete=isinstance(ending, Report))
        status: JobStatus = "done" if isinstance(ending, Report) else "cancelled"
        record = dataclasses.replace(self.updated(status, context), ending=ending, end_time=time.time())
        return record if isinstance(ending, Report | CancelledError) else record.failed(ending)

    def failed(self, error: BaseException) -> "JobRecord":
        reason = str(error) or type(error).__name__
        return dataclasses.replace(self, status="failed", error=reason, ending=error, end_time=time.time())

    def report(self) -> Report:
        """Return the report of a job that has ended, or raise its error."""
        if isinstance(self.ending, BaseException):
            raise self.ending
        assert self.ending
        return self.ending

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of `jobs --json`."""
        fields, progress = vars(self) | {"warnings": list(self.warnings), "sources": list(self.sources)}, self.progress
        del fields["ending"], fields["found"]
        derived = {"fraction": progress.fraction, "rate": progress.rate, "ratio": progress.ratio}
        return fields | {"progress": vars(progress) | derived | {"seconds_left": self.seconds_left}}

    def describe_progress(self) -> str:
        progress = self.progress
        if progress.total is None and self.found and self.status == "running":
            return f"preparing, {self.found:,} entries found"
        if progress.total is None and not progress.done:
            return {"queued": "queued", "running": "preparing"}.get(self.status, "")
        total = progress.total
        parts = [format_size(progress.done) if total is None else f"{progress.fraction:.0%} of {format_size(total)}"]
        if total != 0 and not (self.restarts and self.has_ended):  # its last attempt may only have checked shards
            parts.append(format_rate(progress.rate))
        if progress.ratio:
            parts.append(f"ratio {progress.ratio:.2f}")
        if self.seconds_left is not None:
            parts.append(f"{format_duration(self.seconds_left)} left")
        return ", ".join(parts)


def _is_given(value: object) -> bool:
    return value is not None and value is not False and not (isinstance(value, list | dict) and not value)


def _as_text(value: object) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, list) else "yes" if value is True else str(value)
    return text if len(text) <= SHOWN_SETTING_LENGTH else f"{text[:SHOWN_SETTING_LENGTH]}…"
