"""Loading code through cuLibrary, and launching it."""

import ctypes
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from shardpress.errors import CompileError, DeviceError

LOG_NBYTES = 1 << 14


def call(function: Any, *arguments: object) -> Any:
    """Call the driver, check its status and return its result, if it has one."""
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"{function.__name__} failed: {status.name}")
    return results[0] if results else None


class Library:
    """A `CUlibrary`. The driver loads it into each context that launches one of its kernels."""

    def __init__(self, image: bytes, name: str) -> None:
        self._name = name
        self._log = bytearray(LOG_NBYTES)  # the driver may write to it for as long as the library lives
        self._kernels: dict[str, object] = {}
        options = [driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER, driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        self._handle = self._load(driver.cuLibraryLoadData, image, options, [self._log, LOG_NBYTES], 2, [], [], 0)

    def kernel(self, name: str) -> object:
        if name not in self._kernels:
            kernel = self._load(driver.cuLibraryGetKernel, self._handle, name.encode())
            # Loading is lazy: without this, an image for another GPU would fail only at its launch.
            self._load(driver.cuKernelGetFunction, kernel)
            self._kernels[name] = kernel
        return self._kernels[name]

    def launch(self, name: str, blocks: int, threads: int, arguments: Sequence[int], stream: int) -> None:
        fields = (ctypes.c_uint64 * len(arguments))(*arguments)
        parameters = ctypes.c_void_p(ctypes.addressof(fields))
        shape = (blocks, 1, 1, threads, 1, 1)
        call(driver.cuLaunchKernel, self.kernel(name), *shape, 0, stream, ctypes.addressof(parameters), 0)

    def _load(self, function: Any, *arguments: object) -> Any:
        try:
            return call(function, *arguments)
        except DeviceError as error:
            log = self._log.partition(b"\0")[0].decode(errors="replace")
            raise CompileError(f"cannot load {self._name}: {error}", log) from None
