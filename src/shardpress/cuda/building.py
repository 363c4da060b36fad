"""A user's source to an image for one architecture, through the cache."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from shardpress.cuda.advice import BUILD_ADVICE, advising
from shardpress.cuda.cache import cache_key, cached
from shardpress.cuda.compiler import compile_text, nvrtc_version
from shardpress.cuda.images import Image, ImageLike, image_of, is_code
from shardpress.cuda.linker import link_cubin, nvjitlink_version
from shardpress.cuda.sources import Settings, Source, listed, source_of
from shardpress.errors import CompileError


def parts_to_link(link: Iterable[ImageLike]) -> list[Source | Image]:
    return [_part_of(given, number) for number, given in enumerate(listed(link))]


def build_image(source: Source, settings: Settings, architecture: str, kind: str) -> Image:
    texts = source.key_texts(settings)
    key = None if texts is None else cache_key(texts, [nvrtc_version(), architecture, kind, *settings.options])
    return _made(
        key, source.path.name, lambda: compile_text(source.text, source.path, architecture, settings.arguments(), kind)
    )


def build_cubin(source: Source, others: Sequence[Source | Image], settings: Settings, architecture: str) -> Image:
    if not others:
        return build_image(source, settings, architecture, "cubin")
    images = [
        build_image(part, settings, architecture, "ltoir") if isinstance(part, Source) else part
        for part in (source, *others)
    ]
    return link_images(images, architecture)


def link_images(images: Sequence[Image], architecture: str) -> Image:
    key = cache_key([image.data for image in images], [nvjitlink_version(), architecture])
    linked = _made(key, images[0].name, lambda: link_cubin(images, architecture))
    return replace(linked, log="\n".join(image.log.rstrip() for image in (*images, linked) if image.log))


def _part_of(given: ImageLike, number: int) -> Source | Image:
    if isinstance(given, str | os.PathLike) and os.fspath(given).endswith(".cu"):
        return source_of(given)
    image = image_of(given)
    if image.name == Image.name:
        image = replace(image, name=f"link[{number}]")
    if image.kind != "unknown":
        return image
    if is_code(given):
        return source_of(str(given))
    raise CompileError(f"cannot link {image.name}. Give CUDA source, LTO-IR, PTX, a cubin, a fatbin or an object file.")


def _made(key: str | None, name: str, make: Callable[[], Image]) -> Image:
    """Make an image, through the cache if it has a key. An entry is the log, a zero byte and the code."""

    def entry() -> bytes:
        with advising(BUILD_ADVICE):
            image = make()
        return image.log.replace("\0", "").encode() + b"\0" + image.data

    log, _, data = (cached(f"{key}.image", entry) if key else entry()).partition(b"\0")
    return Image(data, name, log.decode())
