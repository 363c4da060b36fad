"""What the layers above need from a place where data is processed, and the CPU's version of it."""

from __future__ import annotations

import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any  # NumPy's or CuPy's, whichever the device uses
Stream: TypeAlias = Any
HostBytes: TypeAlias = NDArray[np.uint8]
FillAt: TypeAlias = Callable[[int, Array], None]
"""Fills a buffer with the bytes from that offset."""


@dataclass(frozen=True)
class Kernel:
    """An `extern "C"` kernel that takes one struct of 64-bit fields."""

    source: Path
    name: str
    threads: int
    items_per_block: int = 1

    def blocks_for(self, items: int) -> int:
        return -(-items // self.items_per_block)


class Device(ABC):
    """Calls go to the stream that `activate` made current in this thread, and only `wait` and `to_host` block."""

    label: str
    runs_kernels: bool
    ordinal: int = -1
    """CUDA's number for a GPU."""
    multiprocessors: int = 0

    @abstractmethod
    def activate(self, stream: Stream = None) -> AbstractContextManager[object]:
        """Make this device current, and `stream` if one is given."""

    @abstractmethod
    def free_nbytes(self) -> int: ...

    @abstractmethod
    def new_stream(self) -> Stream: ...

    @abstractmethod
    def empty(self, nbytes: int) -> Array: ...

    @abstractmethod
    def pinned(self, nbytes: int) -> HostBytes:
        """Host memory that `copy` moves at full speed."""

    def release(self, stream: Stream) -> None:  # noqa: B027
        """Return to the driver what the allocators have kept of pinned memory, and of that stream's."""

    @abstractmethod
    def borrow(self, address: int, nbytes: int, owner: object) -> Array:
        """Flat bytes over another library's memory, which lasts as long as `owner`."""

    @abstractmethod
    def array_in(
        self, memory: Array, offset: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any]
    ) -> Array: ...

    @abstractmethod
    def from_host(self, array: NDArray[Any]) -> Array: ...

    @abstractmethod
    def to_host(self, array: Array) -> NDArray[Any]: ...

    @abstractmethod
    def copy(self, target: Array, source: Array) -> None:
        """Copy as much as both hold, between arrays of one dtype that are contiguous, on the host or this device."""

    @abstractmethod
    def launch(self, kernel: Kernel, items: int, arguments: Sequence[int]) -> None: ...

    @abstractmethod
    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """A cheaper way to call `enqueue` again and again. It may only copy and launch."""

    @abstractmethod
    def wait(self) -> None: ...

    def wait_awake(self) -> None:
        """Wait for the current stream. It returns sooner than `wait`, but keeps a core busy."""
        self.wait()

    @abstractmethod
    def queue_after(self, stream_handle: int) -> None:
        """The calls from now on run after those that another library has made on its stream."""

    @abstractmethod
    def timestamp(self) -> Any:
        """Stands for the moment at which the calls so far have run."""

    @abstractmethod
    def seconds_between(self, start: Any, end: Any) -> float:
        """Both moments must have come."""

    @abstractmethod
    def push_range(self, name: str) -> None:
        """Tell a profiler what this thread does until `pop_range`."""

    @abstractmethod
    def pop_range(self) -> None: ...


class Host(Device):
    """The CPU. Codecs give it library calls instead of kernels."""

    label = "cpu"
    runs_kernels = False

    def activate(self, stream: Stream = None) -> AbstractContextManager[object]:
        return nullcontext()

    def free_nbytes(self) -> int:
        return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def new_stream(self) -> Stream:
        return None

    def empty(self, nbytes: int) -> HostBytes:
        return np.empty(nbytes, np.uint8)

    def pinned(self, nbytes: int) -> HostBytes:
        return self.empty(nbytes)

    def borrow(self, address: int, nbytes: int, owner: object) -> HostBytes:
        interface = {"version": 3, "data": (address, False), "shape": (nbytes,), "typestr": "|u1"}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))

    def array_in(
        self, memory: Array, offset: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any]
    ) -> Array:
        return np.ndarray(shape, dtype, memory, offset, strides)

    def from_host(self, array: NDArray[Any]) -> Array:
        return array

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def copy(self, target: Array, source: Array) -> None:
        if address_of(target) != address_of(source):
            length = min(len(target), len(source))
            target[:length] = source[:length]

    def launch(self, kernel: Kernel, items: int, arguments: Sequence[int]) -> None:
        raise TypeError(f"the CPU cannot run the kernel {kernel.name}")

    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        return enqueue

    def wait(self) -> None:
        pass

    def queue_after(self, stream_handle: int) -> None:
        pass

    def timestamp(self) -> float:
        return time.perf_counter()

    def seconds_between(self, start: float, end: float) -> float:
        return end - start

    def push_range(self, name: str) -> None:
        pass

    def pop_range(self) -> None:
        pass


HOST = Host()


def is_instance(value: object, module: str, name: str) -> bool:
    """Test for another library's type without importing it. Another thread may be halfway through that import."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_on_gpu(array: object) -> bool:
    return is_instance(array, "cupy", "ndarray")


def address_of(array: Array) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)
