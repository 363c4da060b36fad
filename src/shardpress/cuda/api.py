"""The public calls. Each imports CUDA only when it is made."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from shardpress.cuda.discovery import is_installed, open_gpu
from shardpress.cuda.images import Image, ImageLike, image_of
from shardpress.cuda.sources import Defines, SourceLike, settings_of, source_of
from shardpress.errors import INSTALL_HINT, DeviceError, UsageError

if TYPE_CHECKING:
    from shardpress.cuda.kernel_library import KernelLibrary

KINDS = ("cubin", "ptx", "ltoir")

_ARCHITECTURE = re.compile(r"sm_\d{2,3}[af]?")


def compile(
    source: SourceLike,
    *,
    defines: Defines | None = None,
    link: Iterable[ImageLike] = (),
    include_dirs: Iterable[SourceLike] = (),
    options: Iterable[str] = (),
) -> KernelLibrary:
    """Compile CUDA C++, given as a string or a path, and load it. The result is cached on disk.

    With `link`, the source becomes LTO-IR and nvJitLink joins it with those parts: more source, LTO-IR, PTX,
    relocatable cubins, fatbins or object files. A GPU of another architecture gets its own build when first used.

    LTO-IR and PTX may be for an older architecture, but not from a newer CUDA than nvJitLink's.
    """
    main, settings = source_of(source), settings_of(defines, include_dirs, options)
    open_gpu()
    from shardpress.cuda.building import build_cubin, parts_to_link
    from shardpress.cuda.kernel_library import KernelLibrary

    others = parts_to_link(link)
    return KernelLibrary(lambda architecture: build_cubin(main, others, settings, architecture))


def build(
    source: SourceLike,
    architecture: str,
    *,
    kind: Literal["cubin", "ptx", "ltoir"] = "cubin",
    defines: Defines | None = None,
    link: Iterable[ImageLike] = (),
    include_dirs: Iterable[SourceLike] = (),
    options: Iterable[str] = (),
) -> Image:
    """As `compile`, but for a named architecture such as "sm_90", and without loading. It needs no GPU."""
    main, settings = source_of(source), settings_of(defines, include_dirs, options)
    if not (isinstance(architecture, str) and _ARCHITECTURE.fullmatch(architecture)):
        raise UsageError(f"an architecture is spelled like 'sm_90', not {architecture!r}")
    if kind not in KINDS:
        raise UsageError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
    if not is_installed("cuda.bindings"):
        raise DeviceError(f"cuda.bindings cannot be imported: {INSTALL_HINT}")
    from shardpress.cuda.building import build_cubin, build_image, parts_to_link

    others = parts_to_link(link)
    if kind == "cubin":
        return build_cubin(main, others, settings, architecture)
    if others:
        raise UsageError(f"linking gives a cubin, not {kind}")
    return build_image(main, settings, architecture, kind)


def load(image: ImageLike) -> KernelLibrary:
    """Load ready PTX, a cubin or a fatbin, given as bytes, a string of PTX, an `Image` or a path."""
    checked = image_of(image)
    open_gpu()
    from shardpress.cuda.kernel_library import KernelLibrary

    return KernelLibrary(lambda _: checked)
