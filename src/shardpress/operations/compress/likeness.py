"""Which files repeat their neighbours. The default's long chunks gain by that, so `auto` must not part such files."""

import itertools
from collections.abc import Sequence

import zstandard

from shardpress.engine.auto.baseline import TOLERATED
from shardpress.engine.auto.candidates import ZSTD
from shardpress.engine.auto.sampling import spread
from shardpress.sizes import KIB, MIB
from shardpress.sources.files import SOURCES_AT_ONCE, Source, SourceReader, Watch
from shardpress.storage.requests import all_at_once

FARTHEST_NBYTES = 4 * MIB  # no long chunk holds the same place of two larger files
MOST_PAIRS, WINDOWS, WINDOW_NBYTES = 16, 4, 32 * KIB
FRAME_NBYTES = 512  # about what a second frame's header and tables cost, which is no gain from repeats


def alike_neighbours(sources: Sequence[Source]) -> list[tuple[Source, Source]]:
    """Try some pairs of neighbours, and return those that are smaller together than apart."""
    pairs = list(itertools.pairwise(source for source in sources if source.size < FARTHEST_NBYTES))
    tried = [pairs[number] for number in spread(len(pairs), MOST_PAIRS)]
    return list(itertools.compress(tried, all_at_once(_are_alike, tried, SOURCES_AT_ONCE)))


def _are_alike(pair: tuple[Source, Source]) -> bool:
    nbytes = min(source.size for source in pair)
    starts = range(0, nbytes, max(-(-nbytes // WINDOWS), WINDOW_NBYTES))
    with SourceReader(Watch()) as reader:
        first, second = (
            b"".join(reader.read_bytes(source, start, min(WINDOW_NBYTES, nbytes - start)) for start in starts)
            for source in pair
        )
    # libzstd would pick other parameters for the longer input, and their gain would pass for repeats.
    parameters = zstandard.ZstdCompressionParameters.from_level(ZSTD.level or 0, source_size=FARTHEST_NBYTES)
    compress = zstandard.ZstdCompressor(compression_params=parameters).compress
    return len(compress(first)) + len(compress(second)) - FRAME_NBYTES > TOLERATED * len(compress(first + second))
