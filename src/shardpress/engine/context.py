"""What a job's plan and tasks see of it: its progress, its warnings, and the way to retry."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from shardpress.engine.progress import RETRIES, Tracker
from shardpress.retry import heard_by, retrying

T = TypeVar("T")

logger = logging.getLogger("shardpress")

RETRY_TOPIC = "retry"
MAX_NOTED_RETRIES = 8
DECODING_SPEEDUP = 2  # of a whole job on the CPU, over compressing


@dataclass
class Notes:
    """The part of a job's context that travels between processes."""

    devices: set[str] = field(default_factory=set)
    warnings: dict[str, str] = field(default_factory=dict)  # the first on each topic
    retries: list[str] = field(default_factory=list)  # the causes of the first few
    driver: str = ""
    """The process that the job lives and dies with, unless it is this one."""
    checkpoint: dict[str, Any] = field(default_factory=dict)
    """JSON values that a further attempt at the job needs. A service stores them."""


class JobContext:
    """One job in one process. On a cluster it does not log its warnings, since the client does that."""

    def __init__(self, job_id: str, *, seconds: float = 0.0, logs: bool = True) -> None:
        self.job_id = job_id
        self.tracker, self.notes = Tracker(), Notes()
        self.expect: Callable[[int], None] = lambda nbytes: None
        """Is told while planning how much work there is at least, in bytes to compress."""
        self.is_distant = False
        """Whether its tasks spend much of their time waiting for round trips."""
        self.may_use_cpu: Callable[[], bool] = lambda: False
        """Whether a plan may start work on this process's CPU while it is being made."""
        self.save_checkpoint: Callable[[], None] | None = None
        """Returns once the checkpoint is on disk. Only a job that outlasts its service has it."""
        self._started, self._logs = time.monotonic() - seconds, logs

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def warn(self, message: str, topic: str | None = None) -> None:
        if (topic or message) not in self.notes.warnings:
            self.notes.warnings[topic or message] = message
            if self._logs:
                logger.warning("%s", message)

    def raise_if_stopped(self) -> None:
        self.tracker.raise_if_stopped()

    def back_off(self, problem: str, seconds: float) -> None:
        self.tracker.add({RETRIES: 1})
        self.warn(f"trying again: {problem}", RETRY_TOPIC)
        if len(self.notes.retries) < MAX_NOTED_RETRIES:
            self.notes.retries.append(problem)
        self.tracker.sleep(seconds)

    def retry(self, action: Callable[[], T]) -> T:
        """Call `action`, and again after each transient error, unless the job is stopped."""
        self.tracker.raise_if_stopped()
        with heard_by(self):
            return retrying(action)

    def adopt(self, notes: Notes) -> None:
        self.notes.devices |= notes.devices
        self.notes.driver = self.notes.driver or notes.driver
        self.notes.checkpoint |= notes.checkpoint
        for topic, message in notes.warnings.items():
            self.warn(message, topic)

    def summary(self) -> dict[str, Any]:
        warnings = list(self.notes.warnings.values())
        return {"seconds": self.seconds, "devices": sorted(self.notes.devices), "warnings": warnings}
