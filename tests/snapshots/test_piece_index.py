import pickle
import tracemalloc

import numpy as np
import pytest

import shardpress as sp
from benchmarks.snapshots import add_made_up_pieces
from shardpress.formats.dataset.pages.pieces import HASHED
from shardpress.formats.dataset.storage import storage_at
from shardpress.formats.ranges import Ranges
from shardpress.operations.snapshot.ledger import _first_rows
from shardpress.operations.snapshot.piece_index import UNKNOWN, PieceIndex


def random_pieces(count, seed=0):
    pieces = np.ones(count, HASHED)
    pieces["digest"] = np.frombuffer(np.random.default_rng(seed).bytes(32 * count), "S32")
    pieces["offset"] = np.arange(count)
    return pieces


def index_of(pieces, lost=()):
    sp.compress(np.zeros(1), "ds")
    add_made_up_pieces("ds", pieces)
    return PieceIndex(storage_at("ds"), Ranges.of(lost))


@pytest.mark.parametrize("count", [10**6, pytest.param(10**7, marks=pytest.mark.slow)])
def test_a_piece_takes_eight_bytes_of_memory(count):
    """A Python environment of 8 GB has about a tenth of a million."""
    index = index_of(pieces := random_pieces(count))
    tracemalloc.start()
    absent = index.find(random_pieces(1000, seed=1)["digest"])
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (absent == UNKNOWN).all() and 8 * count < kept < 8 * count + 2**21 and peak < 8 * count + 2**24
    assert np.array_equal(index.find(pieces["digest"][::997]), pieces["offset"][::997])


def test_hashes_that_start_alike_or_end_in_zeros_are_told_apart():
    pieces = random_pieces(40_000)
    alike = [b"12345678" + bytes([number]) * number for number in range(1, 25)]
    pieces["digest"][::2000] = alike[:20]
    found = index_of(pieces, lost=[range(2000, 2001)]).find(np.array(alike, "S32"))
    assert found.tolist() == [0, UNKNOWN, *range(4000, 40_000, 2000), *[UNKNOWN] * 4]


def test_a_jobs_own_hashes_that_start_alike_are_told_apart():
    known = np.array([b"12345678a", b"x", b"12345678b", b"12345678b", b"x"], "S32")
    assert _first_rows(known, np.array([b"12345678b", b"x", b"12345678c", b"12345678a"], "S32")).tolist() == [
        2,
        1,
        -1,
        0,
    ]


def test_the_tasks_that_reach_one_process_share_their_index():
    index = PieceIndex(None, Ranges())
    first, second = (pickle.loads(pickle.dumps(index)) for _ in range(2))
    digests = random_pieces(2)["digest"][[0, 1, 0]]
    assert first.claim(digests, np.array([0, 5, 9])).tolist() == [True, True, False]
    assert second.claim(digests[:2], np.array([0, 77])).tolist() == [True, False]
