"""Finding devices. Only the calls that return a GPU start CUDA."""

import ctypes
import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import takewhile
from typing import TYPE_CHECKING

from shardpress.cuda.device import HOST, Array, Device, is_on_gpu
from shardpress.display import one_line
from shardpress.errors import INSTALL_HINT, DeviceError, UsageError

if TYPE_CHECKING:
    from shardpress.cuda.context import DeviceContext

DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # Linux, WSL
GPU_MODULES = ("cupy", "cuda.bindings")

_PLACE = re.compile(r"cpu|(?:gpu|cuda)(?::([0-9]{1,4}))?")


def gpu_is_present() -> bool:
    """Whether the user would expect a GPU to be used, which does not mean that it works."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    return not hidden and any(os.path.exists(path) for path in DRIVER_FILES)


def count_gpus() -> int:
    """Count the GPUs that this process may use. As for CUDA, an empty or negative entry ends the visible ones."""
    count = _count_in_driver() if gpu_is_present() else 0
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return count
    names = takewhile(lambda name: name and not name.startswith("-"), map(str.strip, visible.split(",")))
    return min(count, len(set(names)))


def _count_in_driver() -> int:
    """Ask NVML, which starts no CUDA. A container may have the device files of GPUs that it cannot use."""
    count = ctypes.c_uint(0)
    with suppress(OSError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInit_v2() == 0:
            nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
            nvml.nvmlShutdown()
    return count.value


def is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def can_try_gpu() -> bool:
    return gpu_is_present() and all(map(is_installed, GPU_MODULES))


def require_gpu_stack() -> None:
    if not gpu_is_present():
        raise DeviceError("no GPU is visible to this process; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    if missing := [module for module in GPU_MODULES if not is_installed(module)]:
        raise DeviceError(f"{' and '.join(missing)} cannot be imported: {INSTALL_HINT}")


def open_gpu(ordinal: int | None = None) -> "DeviceContext":
    """The context of a GPU, by default the thread's current one."""
    require_gpu_stack()
    try:
        from shardpress.cuda.context import context_for
    except ImportError as error:
        raise DeviceError(f"the GPU packages are broken ({one_line(error)}): {INSTALL_HINT}") from error
    return context_for(ordinal)


def start_gpu() -> "DeviceContext":
    """Open this thread's GPU, while other threads go on.

    The driver makes its context without the GIL, and meanwhile CuPy is imported. CuPy itself would hold the GIL for it.
    """

    def start_driver() -> None:
        with suppress(RuntimeError):
            if not driver.cuInit(0)[0] and not has_context:
                driver.cuDevicePrimaryCtxRetain(0)

    has_context = _current_context() is not None
    with suppress(ImportError):  # `open_gpu` will say what is wrong
        from cuda.bindings import driver

        (thread := threading.Thread(target=start_driver, name="shardpress-start")).start()
        import_module("shardpress.cuda.context")
        thread.join()
    return open_gpu()


def gpu_follower() -> Callable[[], object]:
    """Return a call that gives a new thread this one's current GPU, and not the first. It starts no CUDA."""
    if (context := _current_context()) is None:
        return lambda: None
    return partial(import_module("cuda.bindings.driver").cuCtxSetCurrent, context)


def _current_context() -> object:
    if any(library in sys.modules for library in ("cupy", "torch")) and can_try_gpu():
        with suppress(ImportError, RuntimeError):  # whoever needs the GPU will say what is wrong with it
            from cuda.bindings import driver

            status, context = driver.cuCtxGetCurrent()
            return context if not status and int(context) else None
    return None


def parse_place(name: object) -> tuple[bool, int | None]:
    """Whether it names a GPU, and which. A `torch.device` spells itself in the same way."""
    if not (match := _PLACE.fullmatch(str(name))):
        raise UsageError(f"device must be 'cpu', 'gpu' or a GPU's name such as 'cuda:1', not {name!r}")
    return match[0] != "cpu", None if match[1] is None else int(match[1])


def device_named(name: object) -> Device:
    is_gpu, ordinal = parse_place(name)
    return open_gpu(ordinal) if is_gpu else HOST


def device_of(array: Array) -> Device:
    return _gpu_numbered(array.device.id) if is_on_gpu(array) else HOST


_gpu_numbered = cache(open_gpu)  # looking for the driver's files is a good part of a small call
