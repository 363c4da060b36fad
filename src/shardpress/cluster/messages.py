"""What clients, the scheduler and workers tell each other. Like Dask's own messages, they are trusted pickles."""

import inspect
import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar, get_args

import cramjam

from shardpress.cluster import NAME
from shardpress.cluster.identity import SOURCE_DIGEST
from shardpress.cluster.shared_files import SharedFiles
from shardpress.engine.context import Notes
from shardpress.engine.executor import Task
from shardpress.engine.progress import Counts
from shardpress.errors import ShardpressError
from shardpress.jobs.plan import Plan, Planner
from shardpress.jobs.record import JobKind, JobRecord

T = TypeVar("T")

HANDLER = f"{NAME}-{SOURCE_DIGEST[:16]}"  # so that no message reaches a build that could not unpickle it
LASTING_HANDLER = f"{NAME}-jobs"  # for messages in JSON, which every release understands
BLOCK_TASKS = f"{NAME}-block"

MOST_SHARED_LOSSES = 12  # of workers that die under one piece of work, and each time had other tasks too
QUIET_WAIT_SECONDS = 5.0
NO_WORKER = "the Dask cluster has no worker for this job, which waits for one to join"


def bundle_key(kind: str, number: int) -> tuple[str, int]:
    return f"{NAME}-{kind}", number


def is_bundle(key: object) -> bool:
    return isinstance(key, tuple) and any(key == bundle_key(kind, key[-1]) for kind in get_args(JobKind))


@dataclass(frozen=True, repr=False)
class Payload(Generic[T]):
    """A pickled value. Dask neither searches it for dependencies nor logs the storage options in it."""

    data: bytes

    @classmethod
    def of(cls, value: T, dumps: Callable[[T, int], bytes] = pickle.dumps) -> Self:
        return cls(bytes(cramjam.snappy.compress_raw(dumps(value, pickle.HIGHEST_PROTOCOL))))

    def open(self) -> T:
        value: T = pickle.loads(cramjam.snappy.decompress_raw(self.data))
        return value


class PackedTasks:
    """Tasks that are pickled in a row. What they share is pickled once, and each is unpickled when a lane is free."""

    def __init__(self, tasks: Iterable[Task], most_nbytes: int) -> None:
        """Take the tasks, or stop early once they come to `most_nbytes`."""
        self._pickles, self.nbytes = list[bytes](), 0
        pickler = pickle.Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        for task in tasks:
            file.truncate(file.seek(0))
            pickler.dump(task)
            self._pickles.append(bytes(cramjam.snappy.compress_raw(file.getvalue())))
            self.nbytes += len(self._pickles[-1])
            if self.nbytes >= most_nbytes:
                break

    def __len__(self) -> int:
        return len(self._pickles)

    def __iter__(self) -> Iterator[Task]:
        unpickler = pickle.Unpickler(io.BytesIO(b"".join(map(cramjam.snappy.decompress_raw, self._pickles))))
        return (unpickler.load() for _ in self._pickles)


@dataclass(frozen=True)
class Request:
    """A job as a client submits it. If it has no planner, the client drives it itself."""

    record: JobRecord
    device: str
    shared_files: SharedFiles
    needs_workers: bool = True
    planner: Payload[Planner] | None = None
    plan: Payload[Plan] | None = None
    """A client that has planned already sends this too, with its notes and seconds so far."""
    notes: Notes = field(default_factory=Notes)
    seconds: float = 0.0
    refusal: ShardpressError | None = None
    """The error that the job is to fail with at once, so that the cluster lists the failure too."""
    spec: str | None = None
    """The job as JSON, to be stored. It has no credentials, and `lacks` says where the job had some."""
    lacks: str = ""


@dataclass(frozen=True)
class Profile:
    """What a worker can do, found without starting CUDA."""

    view: str
    cpu_lanes: int
    gpu_lanes: int


@dataclass(frozen=True)
class Reply:
    """A worker's answer. Errors travel as values, so that Dask does not log them as crashes."""

    value: Any
    error: ShardpressError | None
    notes: Notes
    counts: Counts

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


async def answer(plugin: object, message: bytes) -> bytes:
    """Call the method of a plugin that a message names. Return its result or its error, pickled."""
    method, *arguments = Payload[Any](message).open()
    try:
        result = getattr(plugin, method)(*arguments)
        return Payload.of(await result if inspect.isawaitable(result) else result).data
    except ShardpressError as error:
        return Payload.of(error).data
