"""CUDA source to compiled code, with NVRTC. It needs no GPU."""

import functools
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc
from cuda.pathfinder import load_nvidia_dynamic_lib

from shardpress.cuda.cache import cache_folder, cache_key, cached
from shardpress.cuda.headers import PACKAGE_ROOT
from shardpress.cuda.images import Image
from shardpress.errors import INSTALL_HINT, CompileError, DeviceError
from shardpress.threads import Threads

BASE_OPTIONS = ("--std=c++17", "--generate-line-info")
GETTERS = {
    "cubin": (nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
    "ptx": (nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX),
    "ltoir": (nvrtc.nvrtcGetLTOIRSize, nvrtc.nvrtcGetLTOIR),
}


def tool_version(tool: str, library_name: str, get_version: Callable[[], Sequence[int]]) -> str:
    try:
        major, minor = get_version()
        library = load_nvidia_dynamic_lib(library_name).abs_path
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"{tool} cannot be loaded ({str(error).splitlines()[0]}): {INSTALL_HINT}") from error
    # The tools report no patch number, so their size tells such releases apart.
    return f"{major}.{minor}+{os.path.getsize(library) if library else 0}"


@functools.cache
def nvrtc_version() -> str:
    return tool_version("NVRTC", "nvrtc", lambda: _call(nvrtc.nvrtcVersion))


def compile_text(text: bytes, path: Path, architecture: str, options: Sequence[str], kind: str = "cubin") -> Image:
    """Compile the text to that kind of image. `path` names it in the log, and is not read."""
    nvrtc_version()
    all_options = [os.fsencode(option) for option in (f"--gpu-architecture={architecture}", *options)]
    all_options += [b"-dlto", b"--relocatable-device-code=true"] if kind == "ltoir" else []
    [program] = _call(nvrtc.nvrtcCreateProgram, text, os.fsencode(path), 0, [], [])
    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(all_options), all_options)
        raw_log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        log = raw_log.rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(f"cannot compile {path.name} for {architecture}: {status.name}", log)
        data = _fetch(program, *GETTERS[kind])
        return Image(data.rstrip(b"\0") if kind == "ptx" else data, path.name, log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def compile_cubin(source: Path, architecture: str) -> bytes:
    """Compile a kernel of ours to a cubin. A driver older than NVRTC would refuse PTX."""
    return compile_text(source.read_bytes(), source, architecture, [*BASE_OPTIONS, f"-I{source.parent}"]).data


def cached_cubin(source: Path, architecture: str) -> bytes:
    """Return the cubin of a kernel of ours. It may include any header of this package or of its own folder."""
    return cached(_entry_for(source, architecture), lambda: compile_cubin(source, architecture))


def fill_cache(architecture: str, threads: int, sources: Iterable[Path] = ()) -> None:
    """Compile those kernels, or else all of ours, side by side."""
    with Threads(threads, "shardpress-compiler") as pool:
        for cubin in [pool.begin(cached_cubin, path, architecture) for path in sources or PACKAGE_ROOT.rglob("*.cu")]:
            cubin.result()


def fill_cache_apart(architecture: str, sources: Iterable[Path]) -> "subprocess.Popen[bytes] | None":
    """Start a process that compiles those that are not cached. It outlives us, so a short command need not wait."""
    if not (missing := [path for path in sources if not (cache_folder() / _entry_for(path, architecture)).exists()]):
        return None
    settings = {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "SHARDPRESS_CACHE_DIR": os.path.abspath(cache_folder()),
    }
    quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    command = [sys.executable, "-P", "-m", __name__, architecture, *map(str, missing)]
    compiler = subprocess.Popen(command, env=os.environ | settings, cwd="/", start_new_session=True, **quiet)
    threading.Thread(target=compiler.wait, name="shardpress-compiler", daemon=True).start()  # so it leaves no zombie
    return compiler


def _entry_for(source: Path, architecture: str) -> str:
    """Name a cubin in the cache after its source, all headers, the options, the architecture and NVRTC's version."""
    texts = [source.read_bytes(), _headers_key(PACKAGE_ROOT).encode()]
    texts += [path.read_bytes() for path in sorted(source.parent.glob("*.cuh"))]
    return f"{cache_key(texts, [nvrtc_version(), architecture, *BASE_OPTIONS])}.cubin"


@functools.cache
def _headers_key(folder: Path) -> str:
    """Hash all the headers below the folder. That includes C's, since some kernels share them with the CPU."""
    return cache_key([path.read_bytes() for path in sorted([*folder.rglob("*.cuh"), *folder.rglob("*.h")])], [])


def _call(function: Any, *arguments: object) -> list[Any]:
    status, *results = function(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise CompileError(f"{function.__name__} failed: {status.name}")
    return list(results)


def _fetch(program: object, get_size: Any, get_bytes: Any) -> bytes:
    [size] = _call(get_size, program)
    buffer = bytearray(size)
    if buffer:
        _call(get_bytes, program, buffer)
    return bytes(buffer)


if __name__ == "__main__":
    fill_cache(sys.argv[1], len(sys.argv), list(map(Path, sys.argv[2:])))
