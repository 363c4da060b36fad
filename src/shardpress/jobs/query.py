"""Choosing among a cluster's jobs, for the command and the dashboard alike."""

import re
import time
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Self, get_args

from shardpress.display import printable, readable
from shardpress.errors import UsageError
from shardpress.jobs.record import JobRecord, JobStatus

STATUSES: tuple[str, ...] = get_args(JobStatus)
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


@dataclass(frozen=True)
class Query:
    statuses: tuple[str, ...] = STATUSES
    text: str = ""
    since: float = 0.0
    until: float = float("inf")
    """A job matches if it was queued or running at some moment between the two."""

    @classmethod
    def parse(cls, statuses: list[str], text: str | None, since: str | None, until: str | None) -> Self:
        names = [name for given in statuses for name in given.lower().replace(",", " ").split()]
        if unknown := [name for name in names if name not in STATUSES]:
            raise UsageError(f"no job is {unknown[0]!r}; choose from {', '.join(STATUSES)}")
        first, last = parse_time(since) if since else cls.since, parse_time(until) if until else cls.until
        return cls(tuple(names) or STATUSES, _folded(printable((text or "").strip())), first, last)

    def matches(self, record: JobRecord) -> bool:
        is_in_time = record.submitted <= self.until and (record.end_time or time.time()) >= self.since
        return is_in_time and record.status in self.statuses and (not self.text or self.text in text_of(record))


def text_of(record: JobRecord) -> str:
    """Return what a search looks through."""
    names = [record.id, record.kind, record.dataset, record.retry_of or "", *record.sources, *record.settings.values()]
    return _folded("\n".join([*map(printable, names), *map(readable, [record.error or "", *record.warnings])]))


def parse_time(text: str) -> float:
    """Read a date and time, which are local unless they name a zone, or how long ago it was."""
    if ago := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([smhdw])(?: ago)?", text.strip()):
        return time.time() - float(ago[1]) * UNIT_SECONDS[ago[2]]
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.strip()).timestamp()
    raise UsageError(f"{text[:80]!r} is no time; write it as 2026-12-31, '2026-12-31 18:00', or 90m, 12h or 7d ago")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
