"""A user's kernels, loaded."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Self

from cuda.bindings import driver

from shardpress.cuda.advice import advising, load_advice
from shardpress.cuda.arguments import packed_arguments, three_lengths
from shardpress.cuda.building import link_images
from shardpress.cuda.context import DeviceContext
from shardpress.cuda.device import Array, Stream
from shardpress.cuda.discovery import open_gpu
from shardpress.cuda.images import Image
from shardpress.cuda.library import Library, call, error_for
from shardpress.errors import DeviceError, UsageError


class KernelLibrary:
    """What `compile` and `load` return. Each use is on the current GPU, where the code is loaded when first needed."""

    def __init__(self, image_for: Callable[[str], Image]) -> None:
        self._image_for = image_for
        self._lock = threading.RLock()
        self._loaded: dict[str, tuple[Image, Library]] = {}  # by architecture
        self._users: set[DeviceContext] = set()
        self._release = weakref.finalize(self, _unload_quietly, self._loaded, self._users)
        self._release.atexit = False
        with self._use():
            pass

    @property
    def image(self) -> Image:
        """The code for the current GPU."""
        with self._use() as (device, _):
            return self._loaded[device.architecture][0]

    @property
    def log(self) -> str:
        """What the compiler, the linker and the driver printed, even if the code came from the cache."""
        with self._use() as (_, library):
            return "\n".join(log.rstrip() for log in (self.image.log, library.log) if log)

    @property
    def handle(self) -> int:
        """The `CUlibrary`."""
        with self._use() as (_, library):
            return int(library.handle)

    @property
    def kernel_names(self) -> list[str]:
        with self._use() as (_, library):
            return library.kernel_names()

    def kernel(self, name: str) -> LibraryKernel:
        with self._use() as (device, library):
            if name not in (names := library.kernel_names()):
                found = ", ".join(names) or "none"
                raise UsageError(f'there is no kernel {name!r}; is it extern "C"? The library has: {found}')
            with advising(load_advice(self.image, device.architecture)):
                library.kernel(name)
        return LibraryKernel(self, name)

    def variable(self, name: str) -> Array:
        """The bytes of a `__device__` or `__constant__` variable, as a CuPy array that is valid until `unload`."""
        with self._use() as (device, library):
            status, address, nbytes = driver.cuLibraryGetGlobal(library.handle, name.encode())
            if status == driver.CUresult.CUDA_ERROR_NOT_FOUND:
                raise UsageError(f"there is no variable {name!r}; it must be declared outside any namespace")
            if status:
                raise error_for(status, f"cuLibraryGetGlobal failed: {status.name}")
            return device.borrow(int(address), nbytes, self)

    def unload(self) -> None:
        """Wait for the GPUs that it was used on, and free it. That also happens once nothing refers to it."""
        with self._lock:
            if self._release.detach():
                _unload(self._loaded, self._users)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.unload()

    @contextmanager
    def _use(self, stream: Stream = None) -> Iterator[tuple[DeviceContext, Library]]:
        device = open_gpu()
        with self._lock, device.activate(stream):
            if not self._release.alive:
                raise UsageError("the library is unloaded")
            if device.architecture not in self._loaded:
                self._loaded[device.architecture] = _load(self._image_for(device.architecture), device.architecture)
            self._users.add(device)
            yield device, self._loaded[device.architecture][1]


class LibraryKernel:
    def __init__(self, library: KernelLibrary, name: str) -> None:
        self.library, self.name = library, name
        self._parameter_sizes: dict[str, list[int]] = {}  # by architecture
        self._shared_allowance: dict[int, int] = {}  # by GPU

    def __call__(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        arguments: Sequence[object] = (),
        *,
        shared_nbytes: int = 0,
        stream: Stream = None,
    ) -> None:
        """Queue it on `stream`, or else on CuPy's current one. An empty grid does nothing.

        A Python number takes its parameter's size, a NumPy scalar or bytes go as they are, and an array is its address.
        """
        shape = (*three_lengths(grid, "grid"), *three_lengths(block, "block"))
        with self.library._use(stream) as (device, library):
            kernel = library.kernel(self.name)
            if device.architecture not in self._parameter_sizes:
                self._parameter_sizes[device.architecture] = _parameter_sizes(kernel)
            packed = packed_arguments(self.name, arguments, self._parameter_sizes[device.architecture], device.ordinal)
            if not all(shape[:3]):
                return
            self._allow_shared(kernel, device.ordinal, shared_nbytes)
            parameters = (ctypes.c_char_p * len(packed))(*packed)
            where = (shared_nbytes, device.stream_handle(), ctypes.addressof(parameters), 0)
            [status] = driver.cuLaunchKernel(kernel, *shape, *where)
            if status:
                launch = f"{shape[:3]} blocks of {shape[3:]} threads and {shared_nbytes:,} bytes of shared memory"
                raise error_for(status, f"cannot launch {self.name} with {launch}: {status.name}")

    def _allow_shared(self, kernel: object, ordinal: int, nbytes: int) -> None:
        if not isinstance(nbytes, int) or not 0 <= nbytes < 1 << 31:
            raise UsageError(f"shared_nbytes must be a whole number of bytes, not {nbytes!r}")
        if nbytes > self._shared_allowance.get(ordinal, 0):
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            gpu = call(driver.cuDeviceGet, ordinal)
            needs_more = nbytes > call(driver.cuKernelGetAttribute, limit, kernel, gpu)
            if needs_more and driver.cuKernelSetAttribute(limit, nbytes, kernel, gpu)[0]:
                raise UsageError(f"this GPU cannot give {self.name} {nbytes:,} more bytes of shared memory")
            self._shared_allowance[ordinal] = nbytes


def _parameter_sizes(kernel: object) -> list[int]:
    """Ask for each parameter's size. The driver has no count of them, but refuses the index past the last."""
    sizes = []
    for index in count():
        status, _, nbytes = driver.cuKernelGetParamInfo(kernel, index)
        if status:
            break
        sizes.append(int(nbytes))
    return sizes


def _load(image: Image, architecture: str) -> tuple[Image, Library]:
    if image.is_relocatable:  # the driver would load it with a symbol missing
        image = link_images([image], architecture)
    with advising(load_advice(image, architecture)):
        library = Library(image.data + b"\0", image.name)  # text must end so
        try:
            library.load_now()
        except BaseException:
            library.unload()
            raise
    return image, library


def _unload(loaded: dict[str, tuple[Image, Library]], users: set[DeviceContext]) -> None:
    for device in users:
        with device.activate():
            call(driver.cuCtxSynchronize)
    while loaded:
        loaded.popitem()[1][1].unload()


def _unload_quietly(loaded: dict[str, tuple[Image, Library]], users: set[DeviceContext]) -> None:
    with suppress(DeviceError):  # a failed GPU has told whoever used it
        _unload(loaded, users)
