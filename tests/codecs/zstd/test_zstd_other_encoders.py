"""The Zstandard decoder reads what libzstd and other tools write."""

import itertools
import random

import numpy as np
import zstandard

from tests.support import samples
from tests.support.backends import decode
from tests.support.formats.zstd_cases import (
    ZSTD,
    assert_decodes,
)
from tests.support.stock import through, vectors_of


def test_every_level_of_libzstd(decoder):
    cases = {}
    for seed, level in enumerate([-1000, *range(-7, 23)]):
        content = samples.mixed(20_000, seed)
        cases[level] = zstandard.ZstdCompressor(level=level, write_checksum=seed % 2).compress(content), content
    assert_decodes(decoder, cases)


def test_streams_of_libzstd_with_flushes(decoder):
    rng, cases = random.Random(9), {}
    for level in (-3, 1, 7, 19):
        content = samples.text(np.random.default_rng(9), 30_000) + samples.mixed(20_000)
        stream, parts = zstandard.ZstdCompressor(level=level, write_checksum=True).compressobj(), []
        cuts = [0, *sorted(rng.sample(range(len(content)), 40)), len(content)]
        for start, end in itertools.pairwise(cuts):
            parts += [stream.compress(content[start:end]), stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)]
        cases[level] = b"".join(parts) + stream.flush(), content
    assert_decodes(decoder, cases)


def test_streams_of_the_zstd_program(decoder):
    cases = {}
    runs = [("-3", 0), ("-3", 140_000), ("-19", 140_000), ("--fast=5", 30_000), ("--no-check", 30_000)]
    for option, nbytes in [*runs, ("--long=31", 140_000)]:
        content = samples.mixed(nbytes)
        cases[option, nbytes] = through(f"zstd {option}", content), content
    assert_decodes(decoder, cases)


def test_streams_of_other_tools(decoder, test_data):
    for vector in vectors_of(test_data, "zst"):
        assert vector.is_content(*decode(ZSTD, decoder, [vector.path.read_bytes()], [vector.size])), vector.path
