"""What clients, the scheduler and workers tell each other. Like Dask's own messages, they are trusted pickles.

A client may list and cancel the jobs of a service of another release, so a `JobNews` and the classes in it keep their
shapes and their modules.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

import cramjam

from shardpress.engine.context import Notes
from shardpress.engine.progress import Counts
from shardpress.errors import ShardpressError
from shardpress.jobs.plan import Plan, Planner
from shardpress.jobs.record import Ending, JobRecord

T = TypeVar("T")

NAME = "shardpress"  # of both plugins, their handlers and the heartbeat's entry
BLOCK_TASKS = f"{NAME}-block"

JobNews = tuple[JobRecord, Ending | None]


@dataclass(frozen=True, repr=False)
class Payload(Generic[T]):
    """Dask neither searches it for dependencies nor logs the storage options in it."""

    data: bytes

    @classmethod
    def of(cls, value: T, dumps: Callable[[T, int], bytes] = pickle.dumps) -> Self:
        return cls(bytes(cramjam.snappy.compress_raw(dumps(value, pickle.HIGHEST_PROTOCOL))))

    def open(self) -> T:
        value: T = pickle.loads(cramjam.snappy.decompress_raw(self.data))
        return value


@dataclass(frozen=True)
class SharedFiles:
    """Paths by which to tell that a worker has the client's files."""

    view: str
    present: tuple[str, ...]
    made: tuple[str, ...]
    """Those that exist once the job is planned."""


@dataclass(frozen=True)
class Request:
    record: JobRecord
    device: str
    shared_files: SharedFiles
    planner: Payload[Planner] | None = None
    plan: Payload[Plan] | None = None
    """In the planner's place, from a client that has planned already."""
    notes: Notes = field(default_factory=Notes)
    seconds: float = 0.0
    refusal: ShardpressError | None = None


@dataclass(frozen=True)
class Profile:
    """What a worker can do, found without starting CUDA."""

    view: str
    cpu_lanes: int
    gpu_lanes: int

    def uses_gpu(self, device: str) -> bool:
        return device != "cpu" and self.gpu_lanes > 0

    def lanes(self, device: str) -> int:
        return self.gpu_lanes if device == "gpu" or self.uses_gpu(device) else self.cpu_lanes


@dataclass(frozen=True)
class Reply:
    """Errors travel as values, so that Dask does not log them as crashes."""

    value: Any
    error: ShardpressError | None
    notes: Notes
    counts: Counts
