"""From a dataset's pipeline of filters to the recipe that undoes it."""

from collections.abc import Sequence
from typing import NamedTuple

from shardpress.codecs.containers.chains import GROUP_ITEMS, MIN_BLOCK_NBYTES, Chains, Link
from shardpress.codecs.containers.zarr_chunks import ZarrChunks
from shardpress.codecs.filters.foreign import ByteShuffle, InnerFletcher32, Undoable
from shardpress.engine.recipe import Recipe
from shardpress.formats.chunked.coding import need, recipe_for

DEFLATE, SHUFFLE, FLETCHER32, LZ4, BITSHUFFLE, ZSTD = 1, 2, 3, 32004, 32008, 32015
WHOLE_STREAMS = {DEFLATE: "zlib", ZSTD: "zstd"}
BITSHUFFLE_CODECS = {0: None, 2: "lz4", 3: "zstd"}
USUAL_BLOCK_NBYTES, LEAST_BLOCK_ITEMS = 8192, 128  # of bitshuffle, unless its block size is given
CHECKSUM_NBYTES = 4


class Filter(NamedTuple):
    id: int
    values: tuple[int, ...]
    name: str

    def value(self, index: int) -> int:
        return self.values[index] if index < len(self.values) else 0


def recipe_of(pipeline: Sequence[Filter], nbytes: int, mask: int = 0) -> Recipe:
    """A set bit of `mask` stands for a filter that a chunk has skipped.

    h5py puts its checksum last, and netCDF puts it first.
    """
    steps, filters = [step for bit, step in enumerate(pipeline) if not mask >> bit & 1], list[Undoable]()
    has_checksums = bool(steps) and steps[-1].id == FLETCHER32
    steps = steps[: len(steps) - has_checksums]
    compressor = steps.pop() if steps and steps[-1].id in (*WHOLE_STREAMS, LZ4, BITSHUFFLE) else None
    for place, step in enumerate(steps):
        is_known = step.id == SHUFFLE or (step.id, place) == (FLETCHER32, 0)
        need(
            is_known,
            f"its filters are {', '.join(repr(own.name[:40]) if own.name else str(own.id) for own in pipeline)}",
        )
        filters.append(ByteShuffle(max(step.value(0), 1)) if step.id == SHUFFLE else InnerFletcher32())
        nbytes += CHECKSUM_NBYTES * (step.id == FLETCHER32)
    if compressor and compressor.id in WHOLE_STREAMS:
        return recipe_for(WHOLE_STREAMS[compressor.id], ZarrChunks(has_checksums, True), nbytes, filters)
    if compressor and compressor.id == LZ4:
        need(not 0 < compressor.value(0) < MIN_BLOCK_NBYTES, f"its LZ4 blocks are under {MIN_BLOCK_NBYTES} bytes")
        container = Chains(has_checksums, True, Link.SIZED_OR_PLAIN)
        return recipe_for("lz4", container, nbytes, filters, compressor.value(0) or None)
    if not compressor:
        return recipe_for(
            "lz4", Chains(has_checksums, has_checksums), nbytes, filters, block_nbytes=0
        )  # which is never called

    width, block_items, kind = map(compressor.value, (2, 3, 4))
    is_valid = width and not nbytes % width and not block_items % GROUP_ITEMS
    need(is_valid and kind in BITSHUFFLE_CODECS, f"its bitshuffle filter has the settings {compressor.values}")
    block_nbytes = width * (
        block_items or max(USUAL_BLOCK_NBYTES // width // GROUP_ITEMS * GROUP_ITEMS, LEAST_BLOCK_ITEMS)
    )
    codec = BITSHUFFLE_CODECS[kind]
    container = Chains(has_checksums, True, Link.SIZED if codec else Link.PLAIN, width, block_nbytes)
    return recipe_for(codec or "lz4", container, nbytes, filters, block_nbytes if codec else 0)
