"""Telling each rank where a save writes.

PyTorch scatters a plan to each rank, with room for the writer's data. But a planner that caches its plans hands the
writer those of an earlier save, whose batch is closed. So the data announces itself when a rank unpickles it.
"""

import threading
from dataclasses import dataclass
from typing import Any

from shardpress.errors import UsageError
from shardpress.operations.save.part import Target

_received = threading.local()  # PyTorch makes all the calls of one save in one thread


@dataclass(frozen=True)
class Delivery:
    """What the coordinator tells a rank about where to write. It travels in a plan's `storage_data`."""

    target: Target

    def __reduce__(self) -> tuple[Any, ...]:
        return deliver, (self.target,)


def deliver(target: Target | None) -> None:
    _received.target = target


def take_delivery() -> Target:
    target: Target | None = vars(_received).pop("target", None)
    if target is None:
        raise UsageError("this rank was not told where to write; every rank must give a Writer to the same save")
    return target
