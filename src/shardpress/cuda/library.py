"""Loading code through cuLibrary, and launching it."""

import ctypes
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from shardpress.errors import CompileError, DeviceError, DeviceMemoryError, PoisonedDeviceError

LOG_NBYTES = 1 << 14

_RESULT, _OPTION = driver.CUresult, driver.CUjit_option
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
    """Choose the error for a status of the driver, or of the runtime, which numbers these alike."""
    if status in STICKY_STATUSES:
        return PoisonedDeviceError(f"{message}; this process cannot use CUDA again")
    return DeviceMemoryError(message) if status == _RESULT.CUDA_ERROR_OUT_OF_MEMORY else DeviceError(message)


def call(function: Any, *arguments: object) -> Any:
    """Call the driver, check its status and return its result, if it has one."""
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise error_for(status, f"{function.__name__} failed: {status.name}")
    return results[0] if results else None


def struct_argument(fields: Sequence[int]) -> Any:
    """The list of a kernel's arguments, if that is one struct of 64-bit fields. It keeps the struct alive."""
    return ctypes.pointer((ctypes.c_uint64 * len(fields))(*fields))


class Library:
    """A `CUlibrary`. The driver loads it into each context that launches one of its kernels."""

    def __init__(self, image: bytes, name: str) -> None:
        self._name = name
        # The driver may use these for as long as the library lives.
        self._image, self._errors, self._remarks = image, bytearray(LOG_NBYTES), bytearray(LOG_NBYTES)
        self._kernels: dict[str, object] = {}
        options = {
            _OPTION.CU_JIT_ERROR_LOG_BUFFER: self._errors,
            _OPTION.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: LOG_NBYTES,
            _OPTION.CU_JIT_INFO_LOG_BUFFER: self._remarks,
            _OPTION.CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES: LOG_NBYTES,
        }
        jit = (list(options), list(options.values()), len(options))
        self.handle = self._load(driver.cuLibraryLoadData, image, *jit, [], [], 0)

    @property
    def log(self) -> str:
        return "".join(log.partition(b"\0")[0].decode(errors="replace") for log in (self._errors, self._remarks))

    def load_now(self) -> None:
        """Load it into the current context, so that an image that does not suit that fails here."""
        self._load(driver.cuLibraryGetModule, self.handle)

    def kernel_names(self) -> list[str]:
        count = call(driver.cuLibraryGetKernelCount, self.handle)
        kernels = call(driver.cuLibraryEnumerateKernels, count, self.handle) if count else []
        return sorted(call(driver.cuKernelGetName, kernel).decode() for kernel in kernels)

    def unload(self) -> None:
        call(driver.cuLibraryUnload, self.handle)

    def kernel(self, name: str) -> object:
        if name not in self._kernels:
            kernel = self._load(driver.cuLibraryGetKernel, self.handle, name.encode())
            # Loading is lazy: without this, an image for another GPU would fail only at its launch.
            self._load(driver.cuKernelGetFunction, kernel)
            self._kernels[name] = kernel
        return self._kernels[name]

    def launch(self, name: str, blocks: int, threads: int, arguments: Sequence[int], stream: int) -> None:
        parameters = struct_argument(arguments)
        shape = (blocks, 1, 1, threads, 1, 1)
        call(driver.cuLaunchKernel, self.kernel(name), *shape, 0, stream, ctypes.addressof(parameters), 0)

    def _load(self, function: Any, *arguments: object) -> Any:
        status, result = function(*arguments)
        if status == _RESULT.CUDA_SUCCESS:
            return result
        error = error_for(status, f"{function.__name__} failed: {status.name}")
        if isinstance(error, DeviceMemoryError | PoisonedDeviceError):
            raise error
        # The driver writes a log only when it compiles PTX.
        log = self.log or call(driver.cuGetErrorString, status).decode()
        raise CompileError(f"cannot load {self._name}: {error}", log)
