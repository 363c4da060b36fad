"""From the codecs in an array's metadata, of either version, to the recipe that decodes its chunks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardpress.codecs.containers.blosc import BloscFrames
from shardpress.codecs.containers.chains import Chains, Link
from shardpress.codecs.containers.zarr_chunks import ZarrChunks
from shardpress.codecs.filters.delta import Delta
from shardpress.codecs.filters.foreign import ByteShuffle, Differences, Undoable
from shardpress.engine.recipe import Recipe
from shardpress.formats.chunked.coding import need, recipe_for
from shardpress.formats.zarr.numbers import settings as numbers
from shardpress.sizes import format_size

BLOSC_CODECS = {"lz4": "lz4", "lz4hc": "lz4", "zstd": "zstd", "zlib": "zlib"}
COMPRESSORS = {2: ("blosc", "zstd", "zlib", "gzip", "lz4"), 3: ("blosc", "zstd", "gzip")}

Settings = dict[str, Any]


def recipe_of_v3(codecs: Sequence[Settings], nbytes: int) -> Recipe:
    """Return the recipe that decodes a chunk of Zarr 3, given the codecs after `bytes`."""
    names = [codec["name"] for codec in codecs]
    has_checksums = names[-1:] == ["crc32c"]
    compressor = {"id": names[0], **codecs[0].get("configuration", {})} if len(names) > has_checksums else None
    is_known = len(names) - has_checksums <= 1 and (not compressor or compressor["id"] in COMPRESSORS[3])
    need(is_known, f"its codecs are bytes, {', '.join(names)}")
    return _recipe(compressor, nbytes, has_checksums, [])


def recipe_of_numbers(codecs: Sequence[Settings], dtype: np.dtype[Any], nbytes: int) -> Recipe:
    """Return the recipe that decodes a chunk whose first codec is one of our own for numbers."""
    need(len(codecs) == 1, f"its codecs are {', '.join(codec['name'] for codec in codecs)}")
    codec = numbers.Settings.from_dict(codecs[0]).decoder(dtype)
    need(nbytes <= codec.max_chunk_size, f"its {codec.name} chunks are over {format_size(codec.max_chunk_size)}")
    return Recipe(codec, ZarrChunks(has_checksums=True), nbytes)


def recipe_of_v2(codecs: Sequence[Settings], nbytes: int) -> Recipe:
    """Return the recipe for Zarr 2's filters and then any compressor. Some writers list that among the filters."""
    has_compressor = bool(codecs) and codecs[-1]["id"] in COMPRESSORS[2]
    filters: list[Undoable] = []
    for codec in codecs[: len(codecs) - has_compressor]:
        need(codec["id"] in ("shuffle", "delta"), f"its codecs are {', '.join(own['id'] for own in codecs)}")
        if codec["id"] == "shuffle":
            width = max(int(codec.get("elementsize", 4)), 1)
            need(not nbytes % width, "its shuffle is for items of another size")
            filters.append(ByteShuffle(width))
        else:
            dtype, differences = np.dtype(codec["dtype"]), np.dtype(codec.get("astype") or codec["dtype"])
            filters.append(_delta(dtype, differences, nbytes))
            nbytes = nbytes // dtype.itemsize * differences.itemsize
    return _recipe(codecs[-1] if has_compressor else None, nbytes, False, filters)


def _delta(dtype: np.dtype[Any], differences: np.dtype[Any], nbytes: int) -> Undoable:
    """Other pairs of types are summed in a third, by NumPy's rules."""
    are_integers = {dtype.kind, differences.kind} <= {"i", "u"}
    are_floats = all(own.kind == "f" and own.itemsize in (4, 8) for own in (dtype, differences))
    is_usual = (are_integers or are_floats) and np.can_cast(differences, dtype) and not nbytes % dtype.itemsize
    need(is_usual, f"its delta filter keeps {dtype} as {differences}")
    return Delta(dtype=dtype) if are_integers and dtype == differences else Differences(dtype, differences)


def _recipe(compressor: Settings | None, nbytes: int, has_checksums: bool, filters: list[Undoable]) -> Recipe:
    if compressor is None:
        return recipe_for("lz4", Chains(has_checksums), nbytes, filters, block_nbytes=0)  # which is never called
    if compressor["id"] == "lz4":
        return recipe_for("lz4", Chains(has_checksums, link=Link.TO_THE_END), nbytes, filters)
    if compressor["id"] != "blosc":
        return recipe_for(compressor["id"], ZarrChunks(has_checksums), nbytes, filters)
    need((name := compressor["cname"]) in BLOSC_CODECS, f"its Blosc codec is {name}")
    return recipe_for(BLOSC_CODECS[name], BloscFrames(has_checksums), nbytes, filters, compressor.get("blocksize", 0))
