"""One context for each GPU that the process uses."""

import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver
from cupy.cuda import nvtx
from numpy.typing import NDArray

from shardpress.cuda.compiler import cached_cubin
from shardpress.cuda.device import Array, Device, HostBytes, Kernel, Stream, address_of
from shardpress.cuda.graph import Graph
from shardpress.cuda.library import Library, call, error_for
from shardpress.errors import DeviceError, DeviceMemoryError, UsageError

OLDEST_ARCHITECTURE = 75
HUGE_PAGE_NBYTES = 2 << 20

HAS_PROFILER = "NVTX_INJECTION64_PATH" in os.environ  # that is how NVTX finds one; without it, ranges only cost time

_contexts: dict[int, "DeviceContext"] = {}
_contexts_lock = threading.Lock()


@contextmanager
def device_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:  # CuPy's, RMM's or a custom allocator's
        raise DeviceMemoryError(f"the GPU is out of memory: {error}") from error
    except (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
        raise error_for(error.status, f"CUDA failed: {error}") from error


class DeviceContext(Device):
    """Owns a GPU's libraries, and hands out its streams and memory.

    Device memory comes from CuPy's current allocator, so RMM or a custom one applies.
    """

    runs_kernels = True

    def __init__(self, ordinal: int) -> None:
        properties = cupy.cuda.runtime.getDeviceProperties(ordinal)
        capability = 10 * properties["major"] + properties["minor"]
        self.ordinal = ordinal
        self.architecture = f"sm_{capability}"
        self.multiprocessors = properties["multiProcessorCount"]
        # The bus address, because every dask-cuda worker calls its own GPU 0.
        self.label = f"gpu {cupy.cuda.Device(ordinal).pci_bus_id} ({properties['name'].decode()})"
        if capability < OLDEST_ARCHITECTURE:
            raise DeviceError(
                f"{self.label} is {self.architecture}; the kernels need sm_{OLDEST_ARCHITECTURE} or later"
            )
        self._libraries: dict[Path, Library] = {}
        self._libraries_lock = threading.Lock()
        self._per_thread = threading.local()

    @contextmanager
    def activate(self, stream: Stream = None) -> Iterator[None]:
        with device_errors():
            previous = cupy.cuda.runtime.getDevice()
            goes_back = previous != self.ordinal and not _is_new_thread_of_ours()
            cupy.cuda.runtime.setDevice(self.ordinal)  # a new thread has no context for driver calls until this
            try:
                with nullcontext() if stream is None else _on_stream(stream):
                    yield
            finally:
                if goes_back:
                    cupy.cuda.runtime.setDevice(previous)

    def free_nbytes(self) -> int:
        with self.activate():
            return int(cupy.cuda.runtime.memGetInfo()[0])

    def library(self, source: Path) -> Library:
        with self._libraries_lock:
            if source not in self._libraries:
                self._libraries[source] = Library(cached_cubin(source, self.architecture), source.name)
            return self._libraries[source]

    def new_stream(self) -> Stream:
        with self.activate():
            return cupy.cuda.Stream(non_blocking=True)

    def empty(self, nbytes: int) -> Array:
        return cupy.empty(nbytes, np.uint8)

    def pinned(self, nbytes: int) -> HostBytes:
        """Allocate pinned memory.

        A large buffer lies in huge pages of our own. They are faster to fill, and lanes can make them at once.
        """
        if nbytes < HUGE_PAGE_NBYTES:
            return np.frombuffer(cupy.cuda.alloc_pinned_memory(nbytes), np.uint8, nbytes)
        pages = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
        pages.madvise(mmap.MADV_DONTFORK)
        with suppress(OSError):  # a kernel without huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
        buffer = np.frombuffer(pages, np.uint8)
        buffer[:: mmap.PAGESIZE] = 0  # or the driver would fault them in, under a lock that every lane needs
        call(driver.cuMemHostRegister, address_of(buffer), nbytes, driver.CU_MEMHOSTREGISTER_PORTABLE)
        weakref.finalize(buffer, self._unpin, address_of(buffer), pages).atexit = False
        return buffer

    def _unpin(self, address: int, pages: mmap.mmap) -> None:
        """Unpin the pages. They are an argument so that they stay mapped until then."""
        with suppress(DeviceError), self._freeing():  # a poisoned device frees nothing
            call(driver.cuMemHostUnregister, address)

    def release(self, stream: Stream) -> None:
        with self._freeing():
            cupy.get_default_memory_pool().free_all_blocks(stream)
            cupy.get_default_pinned_memory_pool().free_all_blocks()

    @contextmanager
    def _freeing(self) -> Iterator[None]:
        """Relax this thread's capture mode.

        In the usual mode, freeing would fail while the program captures a graph, and break that capture too.
        """
        exchange, modes = driver.cuThreadExchangeStreamCaptureMode, driver.CUstreamCaptureMode
        with self.activate():
            mode = call(exchange, modes.CU_STREAM_CAPTURE_MODE_RELAXED)
            try:
                yield
            finally:
                call(exchange, mode)

    def borrow(self, address: int, nbytes: int, owner: object) -> Array:
        memory = cupy.cuda.UnownedMemory(address, nbytes, owner, self.ordinal)
        return cupy.ndarray(nbytes, np.uint8, cupy.cuda.MemoryPointer(memory, 0))

    def array_in(
        self, memory: Array, offset: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any]
    ) -> Array:
        return cupy.ndarray(shape, dtype, memory.data + offset if offset else memory.data, strides)

    def ordinal_holding(self, address: int) -> int:
        with self.activate():
            return int(cupy.cuda.runtime.pointerGetAttributes(address).device)

    def stream_handle(self) -> int:
        return _current_stream()

    def from_host(self, array: NDArray[Any]) -> Array:
        return cupy.asarray(array)

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(cupy.asnumpy(array))

    def copy(self, target: Array, source: Array) -> None:
        addresses, nbytes = (address_of(target), address_of(source)), min(target.nbytes, source.nbytes)
        if not nbytes or addresses[0] == addresses[1]:
            return
        if graph := getattr(self._per_thread, "graph", None):
            graph.add_copy(target, source, nbytes)
        else:
            call(driver.cuMemcpyAsync, *addresses, nbytes, _current_stream())

    def launch(self, kernel: Kernel, items: int, arguments: Sequence[int]) -> None:
        if not items:
            return
        library, shape = self.library(kernel.source), (kernel.blocks_for(items), kernel.threads)
        if graph := getattr(self._per_thread, "graph", None):
            graph.add_launch(library.kernel(kernel.name), *shape, arguments)
        else:
            library.launch(kernel.name, *shape, arguments, _current_stream())

    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """A CUDA graph: one call into the driver, and so one wait for the GIL, instead of ten."""
        self._per_thread.graph = graph = Graph()
        try:
            enqueue()
        finally:
            del self._per_thread.graph
        graph.finish()
        return lambda: graph.launch(_current_stream())

    def wait(self) -> None:
        """Wait for the current stream asleep, since the cores are needed for reading and writing."""
        if not hasattr(self._per_thread, "event"):
            self._per_thread.event = cupy.cuda.Event(block=True, disable_timing=True)
        self._per_thread.event.record()
        self._per_thread.event.synchronize()

    def wait_awake(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def queue_after(self, stream_handle: int) -> None:
        if stream_handle != _current_stream():
            event = cupy.cuda.Event(disable_timing=True)
            call(driver.cuEventRecord, event.ptr, stream_handle)
            cupy.cuda.get_current_stream().wait_event(event)

    def timestamp(self) -> Any:
        return cupy.cuda.get_current_stream().record(cupy.cuda.Event())

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(cupy.cuda.get_elapsed_time(start, end)) / 1000

    def push_range(self, name: str) -> None:
        if HAS_PROFILER:
            nvtx.RangePush(f"shardpress {name}")

    def pop_range(self) -> None:
        if HAS_PROFILER:
            nvtx.RangePop()


def context_for(ordinal: int | None) -> DeviceContext:
    with _contexts_lock, device_errors():
        if ordinal is None:
            ordinal = int(cupy.cuda.runtime.getDevice())
        if ordinal not in _contexts:
            if ordinal >= (count := cupy.cuda.runtime.getDeviceCount()):
                raise DeviceError(f"there is no GPU {ordinal}: this process sees {count}, numbered from 0")
            _contexts[ordinal] = DeviceContext(ordinal)
        return _contexts[ordinal]


def _is_new_thread_of_ours() -> bool:
    """Tell whether this thread is ours and has no context yet.

    It counts as being on the first GPU, but going back there would start a context in another process's memory.
    """
    return threading.current_thread().name.startswith("shardpress") and not int(call(driver.cuCtxGetCurrent))


def _current_stream() -> int:
    return int(cupy.cuda.get_current_stream().ptr)


@contextmanager
def _on_stream(stream: Stream) -> Iterator[None]:
    """Make a stream current for a while. CuPy's own `with` forgets one that the caller has set with `use`."""
    before = cupy.cuda.get_current_stream()
    try:
        with _as_cupy_stream(stream):
            yield
    finally:
        if _current_stream() != before.ptr:
            before.use()


def _as_cupy_stream(stream: Stream) -> Any:
    if isinstance(stream, cupy.cuda.stream._BaseStream):
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return cupy.cuda.Stream.from_external(stream)
    raise UsageError(f"stream must be a CuPy stream or have __cuda_stream__, not {type(stream).__name__}")
