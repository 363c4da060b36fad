"""The formats of single files, and choosing one to write."""

import os
from collections.abc import Mapping
from typing import Any

from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.container import Container
from shardpress.codecs.registry import CONTAINERS, resolve_codec
from shardpress.engine.auto import Auto
from shardpress.engine.method import Method
from shardpress.engine.recipe import MIN_CHUNK_SIZE, Recipe, wrong_chunk_size
from shardpress.errors import UsageError
from shardpress.lazy_table import LazyTable, imported
from shardpress.sizes import MIB, parse_size

# By the codec that a suffix stands for. With no index beside them, they all carry their own checksums.
FILE_CONTAINERS: Mapping[str, Container] = LazyTable(
    {
        "zstd": lambda: imported("shardpress.codecs.containers", "zstd_frames:ZstdFrames")(has_checksums=True),
        "gzip": lambda: CONTAINERS["bgzf"],
        "lz4": lambda: imported("shardpress.codecs.containers", "lz4_frame:Lz4Frame")(has_checksums=True),
        "snappy": lambda: CONTAINERS["snappy-frames"],
    }
)
CODECS_BY_SUFFIX = {".zst": "zstd", ".gz": "gzip", ".lz4": "lz4", ".sz": "snappy"}
CODECS_BY_SUFFIX |= {".zstd": "zstd", ".tzst": "zstd", ".bgz": "gzip", ".tgz": "gzip"}
SEEKABLE_SUFFIX = ".bgz"
MEMBER_CHUNK_SIZE, MEMBER_LEVEL = MIB, 6  # which come within 1% of the size of `gzip -6`
TAR_SUFFIXES = (".tzst", ".tgz")


def codec_by_suffix(name: str) -> str | None:
    return CODECS_BY_SUFFIX.get(os.path.splitext(name)[1].lower())


def name_of_content(name: str) -> str | None:
    """What the file is called once it is decompressed, if its suffix says."""
    stem, suffix = os.path.splitext(name)
    return stem + ".tar" * (suffix.lower() in TAR_SUFFIXES) if codec_by_suffix(name) else None


def file_recipe(
    name: str, seekable: bool, codec: str | Codec | None, chunk_size: int | str | None, **encoding: Any
) -> Recipe:
    implied = codec_by_suffix(name)
    method = Method.checked(codec=codec, default_codec=implied, **encoding)
    if isinstance(recipe := method.template, Auto) or recipe.uses_items:
        what = "an error bound" if method.lossy_codec else "--filter" if method.filters else method.name
        raise UsageError(
            f"{what} needs a dataset, whose index says how to decode it; "
            "a single file or stream holds only what stock tools read"
        )
    method.warn_of_unused_dtype()
    own = CODECS_BY_SUFFIX[recipe.container.suffix]
    if implied not in (None, own):
        raise UsageError(f"{name!r} is named for {implied}, but {recipe.codec.name} writes {recipe.container.suffix}")
    if recipe.codec.name != own and not implied:
        raise UsageError(f"{recipe.codec.name} has no file format of its own; choose {own}")
    if own in ("zstd", "gzip") and not (seekable or name.lower().endswith(SEEKABLE_SUFFIX)):
        has_level = encoding.get("level") is not None or isinstance(codec, Codec)
        return _one_stream(recipe.codec, own, chunk_size, has_level)
    if seekable and own not in ("zstd", "gzip"):
        raise UsageError(f"--seekable is for zstd and gzip; {own} has no index")
    return Recipe(recipe.codec, FILE_CONTAINERS[own], Recipe.from_options(recipe.codec, chunk_size).chunk_size)


def _one_stream(codec: Codec, format: str, chunk_size: int | str | None, has_level: bool) -> Recipe:
    from shardpress.codecs.containers.one_stream import OneFrame, OneMember

    container, nbytes = (OneMember(), MEMBER_CHUNK_SIZE) if format == "gzip" else (OneFrame(), codec._long_chunk_size)
    nbytes = nbytes if chunk_size is None else parse_size(chunk_size, "the chunk size")
    if not MIN_CHUNK_SIZE <= nbytes <= container.max_chunk_size:
        raise wrong_chunk_size(codec.name, container.max_chunk_size, chunk_size)
    return Recipe(codec if has_level or format == "zstd" else resolve_codec(codec, MEMBER_LEVEL), container, nbytes)
