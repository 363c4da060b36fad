"""What a job learns about itself as it runs."""

import logging
import time
from dataclasses import dataclass, field
from typing import Any

from shardpress.coordinator.progress import Tracker

logger = logging.getLogger("shardpress")


@dataclass
class Effort:
    tracker: Tracker
    started: float = field(default_factory=time.monotonic)
    devices: set[str] = field(default_factory=set)
    warnings: dict[str, None] = field(default_factory=dict)  # an ordered set

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings[message] = None
            logger.warning("%s", message)

    def note_engine(self, label: str, warning: str | None) -> None:
        self.devices.add(label)
        if warning:
            self.warn(warning)

    def summary(self) -> dict[str, Any]:
        seconds = time.monotonic() - self.started
        return {"seconds": seconds, "devices": sorted(self.devices), "warnings": list(self.warnings)}
