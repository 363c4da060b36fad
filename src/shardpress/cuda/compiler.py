"""CUDA source to a cubin, with NVRTC. It needs no GPU."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc
from cuda.pathfinder import load_nvidia_dynamic_lib

from shardpress.cuda.cache import CubinCache, cache_key
from shardpress.cuda.discovery import INSTALL_HINT
from shardpress.errors import CompileError, DeviceError

PACKAGE_ROOT = Path(__file__).parent.parent
BASE_OPTIONS = ("--std=c++17", "--generate-line-info")


@functools.cache
def nvrtc_version() -> str:
    try:
        major, minor = _call(nvrtc.nvrtcVersion)
        library = load_nvidia_dynamic_lib("nvrtc").abs_path
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"NVRTC cannot be loaded ({str(error).splitlines()[0]}): {INSTALL_HINT}") from error
    # NVRTC reports no patch number, so its size tells such releases apart.
    return f"{major}.{minor}+{os.path.getsize(library) if library else 0}"


def compile_cubin(source: Path, architecture: str, options: Sequence[str] = ()) -> bytes:
    """A cubin rather than PTX, which a driver older than NVRTC would refuse."""
    nvrtc_version()
    all_options = [*BASE_OPTIONS, f"--gpu-architecture={architecture}", f"-I{source.parent}", *options]
    [program] = _call(nvrtc.nvrtcCreateProgram, source.read_bytes(), os.fsencode(source), 0, [], [])
    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(all_options), [os.fsencode(text) for text in all_options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            message = f"cannot compile {source.name} for {architecture}: {status.name}"
            raise CompileError(message, log.rstrip(b"\0").decode(errors="replace"))
        return _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cached_cubin(source: Path, architecture: str, options: Sequence[str] = ()) -> bytes:
    """The source may include any header of this package or of its own folder."""
    headers = sorted({*PACKAGE_ROOT.rglob("*.cuh"), *source.parent.glob("*.cuh")})
    texts = [path.read_bytes() for path in (source, *headers)]
    key = cache_key(texts, [nvrtc_version(), architecture, *BASE_OPTIONS, *options])
    return CubinCache.default().get(key, lambda: compile_cubin(source, architecture, options))


def _call(function: Any, *arguments: object) -> list[Any]:
    status, *results = function(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise CompileError(f"{function.__name__} failed: {status.name}")
    return list(results)


def _fetch(program: object, get_size: Any, get_bytes: Any) -> bytes:
    [size] = _call(get_size, program)
    buffer = bytearray(size)
    _call(get_bytes, program, buffer)
    return bytes(buffer)
