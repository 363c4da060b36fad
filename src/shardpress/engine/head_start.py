"""Running a job on the CPU until a GPU is ready for it.

Starting CUDA takes up to a second, and compiling the kernels takes ten. Many jobs are over by then, and never start it.

A long stream cannot move to the GPU halfway, so one that would take the CPU over a second waits for the GPU.
"""

import inspect
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from shardpress.codecs.registry import DEFAULT_CODEC, get_codec
from shardpress.cuda.device import HOST
from shardpress.cuda.discovery import can_try_gpu, gpu_follower, start_gpu
from shardpress.cuda.headers import PACKAGE_ROOT
from shardpress.engine.context import JobContext
from shardpress.engine.devices import EXECUTORS, fallback_warning, self_test
from shardpress.engine.executor import Executor, Task
from shardpress.engine.sizing import usable_cores
from shardpress.errors import DeviceError
from shardpress.latch import WAKE_SECONDS, Latch
from shardpress.sizes import MIB
from shardpress.threads import Threads

REPAYING_SECONDS = 2.5  # of work on the CPU, from which a GPU's start and end cost less than they save
START_SECONDS = 1.0
LONG_NBYTES_PER_CORE = 128 * MIB
LOOK_SECONDS = 0.05
IMMINENT_SECONDS = 1.0
SHARED_KERNELS = (
    "primitives/crc32.cu",
    "containers/end_to_end.cu",
    "pieces/cut.cu",
    "pieces/hash.cu",
    "pieces/copy.cu",
)


class HeadStart:
    """A stand-in for an `Executor`, which moves a job's tasks from the CPU to a GPU.

    `codecs` names those that the tasks use, as far as that is known.
    """

    _spent_seconds: ClassVar[float] = 0.0
    """Earlier jobs count too, so that a program that runs many short ones gets the GPU."""

    def __init__(self, choice: str, codecs: Sequence[str], context: JobContext) -> None:
        self._codecs, self._context = {DEFAULT_CODEC, *codecs}, context
        self._has_head_start = choice == "auto" and can_try_gpu() and not EXECUTORS.has_started_gpu()
        self._may_start_gpu = self._has_head_start
        self.executor = EXECUTORS.of(HOST) if self._has_head_start else context.retry(lambda: EXECUTORS.get(choice))
        """The one that takes the next task."""
        self._taking, self._is_no_longer_imminent = threading.Lock(), Latch()
        self._cpu_is_done = Latch()
        """Set when the GPU takes over, or else when the job's tasks have ended."""

    @classmethod
    def expect(cls, nbytes: int) -> None:
        """Start CUDA at once if a job has so much to do that it is sure to want a GPU."""
        is_due = cls._spent_seconds <= REPAYING_SECONDS and nbytes >= LONG_NBYTES_PER_CORE * usable_cores()
        if is_due and can_try_gpu():
            cls._spent_seconds = math.inf
            _in_background(start_gpu)

    @classmethod
    def would_use_cpu(cls, choice: str) -> bool:
        """Whether a job would begin on the CPU. While CUDA starts it would not, since busy lanes slow that down."""
        is_gpu_near = cls._spent_seconds == math.inf or EXECUTORS.has_started_gpu()
        return choice == "cpu" or (choice == "auto" and not is_gpu_near)

    def wants_gpu_for(self, lasts_over: Callable[[float], bool]) -> bool:
        """Decide on work that cannot move to a GPU halfway. `lasts_over` says if it takes the CPU so many seconds."""
        if self.executor.device.runs_kernels or not self._may_start_gpu:
            return self.executor.device.runs_kernels
        return EXECUTORS.has_started_gpu() or lasts_over(START_SECONDS - HeadStart._spent_seconds)

    def wait_for_gpu(self) -> Executor:
        """Start the GPU between two runs. If it is unusable, the job stays on the CPU."""
        if self._may_start_gpu:
            with suppress(DeviceError):  # the next call says so; this one only overlaps the parts of the start
                start_gpu()
            self.executor = self._context.retry(lambda: EXECUTORS.get("auto"))
            self._may_start_gpu = self._has_head_start = False
        return self.executor

    def run(self, tasks: Iterable[Task], *, most: float = float("inf"), in_order: bool = False) -> list[Any]:
        """Run the tasks, and return their results in any order."""
        if not self._has_head_start:
            return self.executor.run(tasks, self._context, most=most, in_order=in_order)

        def run_on(executor: Executor) -> list[Any]:
            return executor.run(self._while_current(executor, waiting), self._context, most=most, in_order=in_order)

        cpu, waiting, self._has_head_start = self.executor, iter(tasks), False
        if is_under_way := HeadStart._spent_seconds == math.inf:
            _in_background(self._start_gpu)
            self._is_no_longer_imminent.wait(IMMINENT_SECONDS)  # busy lanes would slow the start by more than they did
        with Threads(1, "shardpress-job") as pool:
            early = pool.begin(run_on, cpu)
            early.add_done_callback(lambda _: self._hand_over(cpu))
            if not is_under_way and self._will_last():
                _in_background(self._start_gpu)
            self._cpu_is_done.wait()
            if in_order:  # otherwise the GPU begins while the CPU ends its last tasks
                early.result()
            return [*(run_on(self.executor) if self.executor is not cpu else []), *early.result()]

    def renew(self) -> None:
        """Let a GPU take over the next run, if the last one ended on the CPU. Otherwise only the first run may move."""
        with self._taking:
            if self._may_start_gpu and not self.executor.device.runs_kernels:
                self._has_head_start, self._cpu_is_done = True, Latch()

    def _while_current(self, executor: Executor, tasks: Iterator[Task]) -> Iterator[Task]:
        while True:
            with self._taking:
                if self.executor is not executor or (task := next(tasks, None)) is None:
                    return
            yield task

    def _hand_over(self, executor: Executor) -> None:
        with self._taking:
            if not self._cpu_is_done.is_set():
                self.executor = executor
                self._cpu_is_done.set()

    def _will_last(self) -> bool:
        """Watch the job until it ends, or until its speed says that a GPU is worth its start."""
        tracker, speeds = self._context.tracker, []
        before = tracker.snapshot()
        seconds_left = 0.0
        while HeadStart._spent_seconds + seconds_left <= REPAYING_SECONDS:
            if self._cpu_is_done.wait(LOOK_SECONDS):
                return False
            now = tracker.snapshot()
            HeadStart._spent_seconds += now.seconds - before.seconds
            speeds.append((now.done - before.done) / (now.seconds - before.seconds))
            speed, before = max(speeds[-2:]), now  # the first look finds lanes that are only starting
            seconds_left = max((now.total or 0) - now.done, 0) / speed if speed and len(speeds) > 1 else 0.0
        return True

    def _start_gpu(self) -> None:
        try:
            if gpu := self._ready_gpu():
                self._hand_over(gpu)
        except DeviceError as error:
            self._context.warn(fallback_warning(error))
        finally:
            self._is_no_longer_imminent.set()

    def _ready_gpu(self) -> Executor | None:
        """Start the GPU with the job's kernels, unless the job ends while they are compiled."""
        device, root = start_gpu(), PACKAGE_ROOT / "codecs"
        from shardpress.cuda.compiler import fill_cache_apart

        sources = [
            *(root / name for name in SHARED_KERNELS),
            *(path for name in self._codecs for path in _kernels_of(name)),
        ]
        with suppress(OSError):  # they are then compiled here
            compiler = fill_cache_apart(device.architecture, sources)
            while compiler and compiler.poll() is None:
                self._is_no_longer_imminent.set()
                if self._cpu_is_done.wait(WAKE_SECONDS):
                    return None
        if self._cpu_is_done.is_set():
            return None
        gpu = EXECUTORS.get("gpu")
        for name in self._codecs - {DEFAULT_CODEC}:
            self_test(gpu, name)
        return gpu


def compiles_meanwhile() -> bool:
    """Whether any kernel is missing from the cache. Another process then compiles them all, for later jobs."""
    from shardpress.cuda.compiler import fill_cache_apart

    with suppress(DeviceError, OSError):  # whoever needs the GPU will say so, or compile them here
        return fill_cache_apart(start_gpu().architecture, PACKAGE_ROOT.rglob("*.cu")) is not None
    return False


def _in_background(start: Callable[[], object]) -> None:
    """Call `start` in a thread. That is no daemon, since exiting in the middle of CUDA's start can crash."""

    def run(follow_callers_gpu: Callable[[], object]) -> None:
        with suppress(DeviceError):  # whoever needs the GPU will say so
            follow_callers_gpu()
            start()

    threading.Thread(target=run, args=[gpu_follower()], name="shardpress-start", daemon=False).start()


def _kernels_of(codec: str) -> Iterator[Path]:
    return Path(inspect.getfile(type(get_codec(codec)))).parent.rglob("*code.cu")
