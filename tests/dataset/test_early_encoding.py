"""Compressing while the scan goes on."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.operations.compress import early
from shardpress.sources import scan
from shardpress.sources.local import walk
from shardpress.sources.table import SourceTable
from tests.support import files

PIECE_NBYTES = 4096
OPTIONS = {"device": "cpu", "chunk_size": 1024, "shard_size": 3 * PIECE_NBYTES}


@pytest.fixture(autouse=True)
def pieces(tmp_path, monkeypatch):
    """Make a small tree take many batches. The plan waits for every piece, and they are listed here."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(walk, "BATCH_ROWS", (3, 10))
    monkeypatch.setattr(scan, "RUN_ROWS", 5)
    monkeypatch.setattr(early, "PIECE_NBYTES", PIECE_NBYTES)
    made, close = [], early.EarlyEncoder.close

    def close_when_done(encoder):
        encoder._runs.put(None)
        while encoder._thread.is_alive():
            time.sleep(0.01)
        made.extend(encoder.pieces.values())
        close(encoder)

    monkeypatch.setattr(early.EarlyEncoder, "close", close_when_done)
    return made


def write_tree(seed):
    """Its names sort around the slash, and some are not UTF-8."""
    random = np.random.default_rng(seed)
    parts = ["a", "a.b", "a-", "a0", "b", "é", *(["\udc80", "\ue000"] if seed % 2 else [])]
    names = [f"d/{'/'.join(random.choice(parts, random.integers(1, 4)))}/{number}" for number in range(300)]
    contents = {name: random.bytes(random.integers(500)) * 2 for name in names}
    files.write(Path(), contents)
    return contents


def shards_of(dataset):
    return [Path(path).read_bytes() for path in sp.open(dataset).info(shards=True)["shard_files"]]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("sources", [["d"], ["d/b", "d/a", "d/a.b"]])
@pytest.mark.parametrize("codec", ["zstd", "lz4"])
@pytest.mark.long
def test_the_shards_are_those_of_a_job_that_waits_for_its_scan(monkeypatch, pieces, seed, sources, codec):
    write_tree(seed)
    dataset = sp.compress(sources, "early", codec=codec, **OPTIONS)
    assert pieces and sp.verify("early", against=sources).ok
    names = [entry.name for entry in dataset.entries()]
    assert names == sorted(names)
    monkeypatch.setattr(scan, "RUN_ROWS", 10**6)
    sp.compress(sources, "late", codec=codec, **OPTIONS)
    assert shards_of("early") == shards_of("late")


def test_most_is_read_during_the_scan_and_nothing_twice(monkeypatch, pieces):
    nbytes, read, real = sum(map(len, write_tree(0).values())), [], SourceTable.read
    monkeypatch.setattr(SourceTable, "read", lambda *arguments: read.append(arguments[-1].size) or real(*arguments))
    job = sp.submit("d", "ds", **OPTIONS)
    job.result()
    assert sum(read) == nbytes == job.progress.done
    assert len(pieces) * PIECE_NBYTES > nbytes / 2


def test_a_piece_is_at_least_one_chunk(pieces):
    write_tree(0)
    sp.compress("d", "ds", device="cpu", chunk_size=2 * PIECE_NBYTES, shard_size=4 * PIECE_NBYTES)
    assert {len(piece.stream) for piece in pieces} == {2 * PIECE_NBYTES} and sp.verify("ds", against="d").ok


def test_it_stops_when_its_memory_is_full(monkeypatch, pieces):
    monkeypatch.setattr(early, "MOST_STORED_NBYTES", 1)
    write_tree(0)
    sp.compress("d", "ds", **OPTIONS)
    assert 0 < len(pieces) <= os.cpu_count()


def test_a_file_that_changed_after_it_was_seen_is_read_again(monkeypatch):
    first, add = min(name for name, data in write_tree(0).items() if data), early.EarlyEncoder.add
    monkeypatch.setattr(early.EarlyEncoder, "add", lambda *given: (Path(first).write_bytes(b"new" * 999), add(*given)))
    monkeypatch.setattr(scan, "RUN_ROWS", 200)
    assert sp.compress("d", "ds", **OPTIONS).read(first) == b"new" * 999 and sp.verify("ds", against="d").ok


def test_a_job_that_the_scan_refuses_has_written_nothing(pieces):
    write_tree(0)
    files.write(Path(), {"e/d/é/x": b"1", "d/é/x": b"2"})
    with pytest.raises(sp.UsageError, match="both be stored"):
        sp.compress(["d", "e/d"], "ds", **OPTIONS)
    assert pieces and not Path("ds").exists()
