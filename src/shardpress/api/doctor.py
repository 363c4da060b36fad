"""Checks of the installation, each of which really tries the thing."""

import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module, metadata
from typing import Literal

from shardpress.codecs.registry import CODECS
from shardpress.cuda.cache import cache_folder
from shardpress.cuda.discovery import gpu_is_present, is_installed, open_gpu
from shardpress.engine.devices import EXECUTORS, self_test
from shardpress.engine.executor import Executor
from shardpress.engine.sizing import usable_cores
from shardpress.errors import INSTALL_HINT, DeviceError
from shardpress.sizes import format_size
from shardpress.version import __version__


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "absent", "failed"]
    detail: str


def run_checks() -> Iterator[Check]:
    yield Check("shardpress", "ok", f"{__version__} on Python {platform.python_version()}, {platform.machine()}")
    yield _attempt("cpu", _check_cpu)
    yield _attempt("dask", _check_dask)
    if not gpu_is_present():
        yield Check("gpu", "absent", "no NVIDIA GPU is visible, so jobs use the CPU")
        return
    gpus = _attempt("cuda", _check_cuda)
    yield gpus
    if gpus.status == "ok":
        yield _attempt("nvrtc", _check_nvrtc)
        yield _attempt("dask-cuda", _check_dask_cuda)
        for ordinal in range(import_module("cupy").cuda.runtime.getDeviceCount()):
            yield _attempt(f"gpu {ordinal}", partial(_check_gpu, ordinal))


def _attempt(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, "ok", check())
    except Exception as error:  # whatever is broken, saying so is the point
        return Check(name, "failed", str(error) or type(error).__name__)


def _try_every_codec(executor: Executor) -> None:
    for codec in CODECS:
        self_test(executor, codec)


def _check_cpu() -> str:
    executor = EXECUTORS.get("cpu")
    _try_every_codec(executor)
    libraries = ", ".join(f"{name} {metadata.version(name)}" for name in ("cramjam", "deflate", "zstandard"))
    return f"round trip passed; {executor.lanes} lanes; {libraries}"


def _check_dask() -> str:
    distributed = import_module("distributed")
    distributed.Security.temporary()
    return f"distributed {distributed.__version__}; temporary TLS keys can be made"


def _check_cuda() -> str:
    open_gpu()
    cupy = import_module("cupy")
    major, minor = divmod(cupy.cuda.runtime.driverGetVersion() // 10, 100)
    return f"the driver offers CUDA {major}.{minor}; CuPy {cupy.__version__}"


def _check_nvrtc() -> str:
    from shardpress.cuda.compiler import nvrtc_version

    return f"{nvrtc_version().partition('+')[0]}; kernels are cached in {cache_folder()}"


def _check_dask_cuda() -> str:
    if not is_installed("dask_cuda"):
        raise DeviceError(f"it is missing, so a job cannot use several GPUs: {INSTALL_HINT}")
    return str(import_module("dask_cuda").__version__)


def _check_gpu(ordinal: int) -> str:
    from shardpress.cuda.compiler import fill_cache

    device = open_gpu(ordinal)
    fill_cache(device.architecture, usable_cores())
    with device.activate():
        executor = EXECUTORS.get("gpu")
        _try_every_codec(executor)
    lanes = f"{executor.lanes} lanes of {format_size(executor.batch_nbytes)}"
    return (
        f"{device.label}, {device.architecture}: round trip passed; {format_size(device.free_nbytes())} free; {lanes}"
    )
