"""A user's source, with what NVRTC needs to compile it."""

import codecs
import functools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from shardpress.cuda.headers import include_dir, included_texts
from shardpress.cuda.images import is_code, read_file
from shardpress.display import type_name
from shardpress.errors import UsageError

SourceLike: TypeAlias = str | os.PathLike[str]
Defines: TypeAlias = Mapping[str, object]

TEXT_NAME = "source.cu"
TOOLKIT_MARKERS = ("cuda_runtime_api.h", "cuda/std/__cccl/version.h")

_MACRO_NAME = re.compile(r"[A-Za-z_]\w*(\([\w, .]*\))?", re.ASCII)
_INCLUDE_OPTION = re.compile(r"(?:-I=?|--include-path=)(.+)")
_FORCED_INCLUDE_OPTION = re.compile(r"--?(pre-)?include\b")
_OUR_OPTION = re.compile(r"--?(arch|gpu-architecture|dlto|dlink-time-opt|optix-ir)\b")


@dataclass(frozen=True)
class Settings:
    options: tuple[str, ...]
    folders: tuple[Path, ...]

    def arguments(self) -> list[str]:
        return [*self.options, *(f"-I{folder}" for folder in (*self.folders, *toolkit_folders()))]


@dataclass(frozen=True)
class Source:
    text: bytes
    path: Path

    def key_texts(self, settings: Settings) -> list[bytes] | None:
        """All that is compiled, or None if that cannot be told. CUDA's own headers are known by their release."""
        included = included_texts(self.text, self.path.parent, settings.folders)
        if included is None or any(map(_FORCED_INCLUDE_OPTION.match, settings.options)):
            return None
        return [os.fsencode(self.path.name), self.text, _toolkit_release(), *included]


def source_of(given: SourceLike) -> Source:
    if is_code(given) or (isinstance(given, str) and not given.endswith((".cu", ".cuh")) and not os.path.isfile(given)):
        text, path = str(given).encode(), Path(TEXT_NAME)
    elif isinstance(given, str | os.PathLike):
        text, path = read_file(given), Path(given)
    else:
        raise UsageError(f"the source must be a string of CUDA C++ or a path, not {type_name(given)}")
    if b"\0" in text:  # NVRTC would stop there without a word
        raise UsageError(f"{path.name} is not UTF-8 text; if it is compiled code, use shardpress.cuda.load")
    return Source(text.removeprefix(codecs.BOM_UTF8), path)


def settings_of(defines: Defines | None, include_dirs: Iterable[SourceLike], options: Iterable[str]) -> Settings:
    folders, kept = [Path(folder) for folder in listed(include_dirs)], []
    for option in listed(options):
        if not isinstance(option, str):
            raise UsageError(f"options must be strings, not {type_name(option)}")
        if _OUR_OPTION.match(option):
            raise UsageError(f"{option!r} is chosen for you; to choose it yourself, see shardpress.cuda.build")
        if match := _INCLUDE_OPTION.fullmatch(option):
            folders.append(Path(match[1]))
        else:
            kept.append(option)
    standard = [] if any(option.lstrip("-").startswith("std") for option in kept) else ["--std=c++17"]
    return Settings((*standard, "--generate-line-info", *_macros(defines), *kept), (*folders, Path(include_dir())))


def listed(given: Any) -> list[Any]:
    """Return the items as a list. A lone item counts as a list of one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes | bytearray) else [given]


@functools.cache
def toolkit_folders() -> tuple[Path, ...]:
    """Find the folders of cuda_fp16.h and of libcu++, as far as they are installed."""
    from cuda.pathfinder import find_nvidia_header_directory

    return tuple(Path(folder) for name in ("cudart", "cccl") if (folder := find_nvidia_header_directory(name)))


@functools.cache
def _toolkit_release() -> bytes:
    markers = (folder / marker for folder in toolkit_folders() for marker in TOOLKIT_MARKERS)
    return b"".join(path.read_bytes() for path in markers if path.is_file())


def _macros(defines: Defines | None) -> list[str]:
    if not isinstance(defines, Mapping | None):
        raise UsageError(f"defines must map names to values, not be {type_name(defines)}")
    macros = []
    for name, value in (defines or {}).items():
        if not (isinstance(name, str) and _MACRO_NAME.fullmatch(name)):
            raise UsageError(f"{name!r} cannot be the name of a macro")
        macros.append(f"-D{name}" if value is None else f"-D{name}={int(value) if isinstance(value, bool) else value}")
    return macros
