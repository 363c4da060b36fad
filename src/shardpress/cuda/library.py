"""Loading code through cuLibrary, and launching it."""

import ctypes
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from shardpress.errors import CompileError, DeviceError, DeviceMemoryError, PoisonedDeviceError

LOG_NBYTES = 1 << 14

_RESULT = driver.CUresult
STICKY_STATUSES = {
    _RESULT.CUDA_ERROR_ASSERT,
    _RESULT.CUDA_ERROR_ECC_UNCORRECTABLE,
    _RESULT.CUDA_ERROR_HARDWARE_STACK_ERROR,
    _RESULT.CUDA_ERROR_ILLEGAL_ADDRESS,
    _RESULT.CUDA_ERROR_ILLEGAL_INSTRUCTION,
    _RESULT.CUDA_ERROR_INVALID_ADDRESS_SPACE,
    _RESULT.CUDA_ERROR_INVALID_PC,
    _RESULT.CUDA_ERROR_LAUNCH_FAILED,
    _RESULT.CUDA_ERROR_LAUNCH_TIMEOUT,
    _RESULT.CUDA_ERROR_MISALIGNED_ADDRESS,
    _RESULT.CUDA_ERROR_NVLINK_UNCORRECTABLE,
}


def error_for(status: int, message: str) -> DeviceError:
    """The runtime numbers these statuses as the driver does."""
    if status in STICKY_STATUSES:
        return PoisonedDeviceError(f"{message}; this process cannot use CUDA again")
    return DeviceMemoryError(message) if status == _RESULT.CUDA_ERROR_OUT_OF_MEMORY else DeviceError(message)


def call(function: Any, *arguments: object) -> Any:
    """Call the driver, check its status and return its result, if it has one."""
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise error_for(status, f"{function.__name__} failed: {status.name}")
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
        except (DeviceMemoryError, PoisonedDeviceError):
            raise
        except DeviceError as error:
            log = self._log.partition(b"\0")[0].decode(errors="replace")
            raise CompileError(f"cannot load {self._name}: {error}", log) from None
