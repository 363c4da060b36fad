"""On the CPU a container takes a batch in one call. That must agree with taking it record by record."""

import numpy as np
import pytest

from shardpress.codecs.containers import blocks, snappy_frames, together
from shardpress.codecs.deflate import on_cpu
from shardpress.cuda.device import HOST
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.recipe import Recipe
from shardpress.storage.files import filling_from

pytestmark = pytest.mark.parametrize("codec", ["lz4", "snappy", "gzip"])


def sample(nbytes):
    """Words, then noise, then zeros."""
    random = np.random.default_rng(nbytes)
    words = random.integers(0, 256, (50, 8), np.uint8)[random.integers(0, 50, nbytes)].ravel()
    return np.concatenate([words[: nbytes // 2], random.integers(0, 256, nbytes // 3, np.uint8), 0 * words])[:nbytes]


def encode(codec, data):
    recipe = Recipe.from_options(codec, None)
    with EXECUTORS.of(HOST).lane() as lane:
        sizes = ChunkTable.covering(data.size, recipe.chunk_size)
        [(chunks, records)] = pipeline.encode(lane, recipe, sizes, pipeline.Source(filling_from(data)))
        return chunks, records.copy()


def decode(codec, chunks, records):
    """Return the bytes of each chunk that decodes."""
    with EXECUTORS.of(HOST).lane() as lane:
        source = pipeline.Source(filling_from(records))
        [(_, data, found)] = pipeline.decode(lane, Recipe.from_options(codec, None), chunks, source, checksums=False)
        rows = zip(chunks.bounds[0], found[0], found[-1], strict=False)
        return [None if status else data[at : at + size].tobytes() for at, size, status in rows]


def go_one_by_one(monkeypatch):
    monkeypatch.setattr(together, "addresses_for", lambda step: [])
    monkeypatch.setattr(snappy_frames, "_end_to_end", lambda *_: None)


@pytest.mark.parametrize("nbytes", [1, 13, 65_536, 65_537, 500_000])
def test_each_way_reads_the_other(monkeypatch, codec, nbytes):
    data = sample(nbytes)
    batched = encode(codec, data)
    with monkeypatch.context() as patch:
        go_one_by_one(patch)
        assert b"".join(decode(codec, *batched)) == data.tobytes()
        single = encode(codec, data)
    monkeypatch.delattr(blocks, "map_chunks")
    monkeypatch.delattr(on_cpu, "decode")
    assert b"".join(decode(codec, *single)) == data.tobytes()
    assert batched[1].tobytes() == single[1].tobytes()


def test_both_ways_refuse_the_same_damage(monkeypatch, codec):
    chunks, records = encode(codec, sample(400_000))
    random, refused = np.random.default_rng(0), 0
    for _ in range(200):
        damaged, start = records.copy(), random.choice(chunks.bounds[1, :-1])
        damaged[(start + random.integers(random.choice([4, 30, 3000]))) % records.size] ^= 1 << random.integers(8)
        with monkeypatch.context() as patch:
            go_one_by_one(patch)
            expected = decode(codec, chunks, damaged)
        assert decode(codec, chunks, damaged) == expected
        refused += None in expected
    assert refused > 50
