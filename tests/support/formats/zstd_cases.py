"""Parts for building Zstandard frames, and assertions on what a back end makes of them."""

import random

import numpy as np

import shardpress as sp
from tests.support import samples
from tests.support.backends import decode
from tests.support.formats.zstd_random import case_of
from tests.support.formats.zstd_writer import (
    FIELDS,
    Frame,
    Sequence,
    Table,
    Tree,
    huffman_literals,
    raw_literals,
)

ZSTD = sp.get_codec("zstd")
CORRUPT = sp.Status.CORRUPT

TEXT = samples.text(np.random.default_rng(0), 3000)
NO_LITERALS = raw_literals(b"")
TREE = Tree([0] * ord("a") + [3, 2, 1, 1])
WEIGHTS_TABLE = Table([26, 2, 2, 2], 5)
LETTERS = bytes(random.Random(0).choices(b"abcd", k=1000))
SEQUENCES = [Sequence(9, 3 + 7, 5), Sequence(2, 1, 40), Sequence(20, 3 + 30, 4)]


def assert_decodes(backend, cases, spare_nbytes=0):
    """`cases` maps names to (chunk, content)."""
    chunks, contents = zip(*cases.values(), strict=True)
    results = decode(ZSTD, backend, chunks, [len(content) + spare_nbytes for content in contents])
    rows = zip(cases, results, contents, strict=True)
    assert {name: summary_of(result) for name, result, content in rows if result != content} == {}


def assert_refused(backend, chunks, capacity=10_000, status=CORRUPT):
    """`chunks` maps names to chunks. The slots are roomy, so that lack of room is not the reason."""
    results = decode(ZSTD, backend, list(chunks.values()), [capacity] * len(chunks))
    assert {name: summary_of(result) for name, result in zip(chunks, results, strict=True) if result != status} == {}


def summary_of(result):
    return result if isinstance(result, sp.Status) else f"{len(result)} bytes"


def assert_frames_decode(backend, frames):
    assert_decodes(backend, {name: case_of(frame) for name, frame in frames.items()})


def assert_frames_refused(backend, frames, capacity=10_000):
    """Also without a declared size, which could hide a missing check by failing the frame for its length."""
    sized = {(name, nbytes): frame.finish(size_nbytes=nbytes) for name, frame in frames.items() for nbytes in (0, 4)}
    assert_refused(backend, sized, capacity)


def letters(nbytes=100, size_format=0, **options):
    return huffman_literals(LETTERS[:nbytes], TREE, TREE.direct(), size_format, **options)


def one_block(literals, *arguments, **options):
    return Frame().compressed(literals, *arguments, **options)


def tables_with(field, table):
    return [table if other is field else other.predefined for other in FIELDS]


def even_table(symbols, log):
    """The lowest symbol takes what is left over."""
    present = set(symbols)
    shares = [(1 << log) // len(present) * (symbol in present) for symbol in range(max(present) + 1)]
    shares[min(present)] += (1 << log) - sum(shares)
    return Table(shares, log)
