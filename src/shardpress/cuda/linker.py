"""Linking at run time, with nvJitLink. It needs no GPU."""

import functools
from collections.abc import Sequence
from typing import Any

from cuda.bindings import nvjitlink

from shardpress.cuda.compiler import tool_version
from shardpress.cuda.images import Image
from shardpress.errors import CompileError


@functools.cache
def nvjitlink_version() -> str:
    return tool_version("nvJitLink", "nvJitLink", nvjitlink.version)


def link_cubin(images: Sequence[Image], architecture: str) -> Image:
    """Link the images, and optimise across all the LTO-IR. The result is named after the first image."""
    nvjitlink_version()
    has_ltoir = any(image.kind == "ltoir" for image in images)
    options = [f"-arch={architecture}", "-lineinfo", *(["-lto"] if has_ltoir else [])]
    try:
        linker = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError as error:
        raise CompileError(f"cannot link for {architecture}: {_status_of(error)}") from None
    failing_step = ""
    try:
        for image in images:
            failing_step = f"cannot link {image.name} for {architecture}"
            kind = getattr(nvjitlink.InputType, image.kind.upper())
            data = image.data + b"\0" if image.kind == "ptx" else image.data
            nvjitlink.add_data(linker, kind, data, len(data), image.name)
        failing_step = f"cannot link {images[0].name} for {architecture}"
        nvjitlink.complete(linker)
        cubin = _fetch(linker, nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin)
        return Image(cubin, images[0].name, _log_of(linker))
    except nvjitlink.nvJitLinkError as error:
        raise CompileError(f"{failing_step}: {_status_of(error)}", _log_of(linker) or str(error)) from None
    finally:
        nvjitlink.destroy(linker)


def _status_of(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _log_of(linker: int) -> str:
    errors = _fetch(linker, nvjitlink.get_error_log_size, nvjitlink.get_error_log)
    remarks = _fetch(linker, nvjitlink.get_info_log_size, nvjitlink.get_info_log)
    return b"".join(log.rstrip(b"\0") for log in (errors, remarks)).decode(errors="replace")


def _fetch(linker: int, get_size: Any, get_bytes: Any) -> bytes:
    buffer = bytearray(get_size(linker))
    if buffer:
        get_bytes(linker, buffer)
    return bytes(buffer)
