"""Every container's records: what stock tools make of them, and what damage to them does."""

from itertools import pairwise

import cramjam
import numpy as np
import pytest

import shardpress as sp
from shardpress.cuda.device import HOST
from shardpress.engine.recipe import Recipe
from shardpress.formats.single_file.formats import FILE_CONTAINERS
from tests.support import backends, samples
from tests.support.lanes import encode, lane_on
from tests.support.stock import through

READERS = {"zstd": ["zstd -d"], "lz4": ["lz4 -d"], "gzip": ["gzip -d", "bgzip -d"]}

for_each_container = pytest.mark.parametrize("name", FILE_CONTAINERS)


def records_of(name, backend, data, chunk_size=None):
    recipe = Recipe(sp.get_codec(name), FILE_CONTAINERS[name], chunk_size or len(data))
    stored, chunks = encode(lane_on(backend), recipe, data)
    return [stored[start:end] for start, end in pairwise(chunks.bounds[1])]


def decode_records(name, backend, records, capacities):
    def call(batch, out):
        payloads = sp.Batch(batch.data, batch.offsets.copy(), batch.sizes.copy(), _device=backend)
        with backend.activate():
            FILE_CONTAINERS[name].decode(sp.get_codec(name), batch, payloads, out)
        return out

    if backend.runs_kernels:
        return backends.run_scattered(call, backend, records, capacities)
    return backends.results_of(call(backends.batch_of(backend, records), backends.slots_of(backend, capacities)))


@for_each_container
def test_stock_tools_read_the_records_and_their_checksums(name, backend):
    container, chunk_size = FILE_CONTAINERS[name], min(FILE_CONTAINERS[name].max_chunk_size, 65536)
    data = np.random.default_rng(0).bytes(chunk_size) + samples.mixed(chunk_size + 33)
    tiny = [samples.mixed(size, size) for size in range(1, 40, 3)]
    records = records_of(name, backend, data, chunk_size) + [records_of(name, backend, chunk)[0] for chunk in tiny]
    head = bytes.fromhex("04224d18 7040ad") if name == "lz4" else container.head(chunk_size)
    file, content = head + b"".join(records) + container.tail(), data + b"".join(tiny)
    if name == "snappy":
        assert bytes(cramjam.snappy.decompress(file)) == content
    for command in READERS.get(name, []):
        assert through(command, file) == content
    assert b"".join(decode_records(name, backend, records, [chunk_size] * len(records))) == content


@pytest.mark.parametrize("shape", [samples.noise, samples.text])
@for_each_container
def test_no_flipped_bit_or_cut_gives_other_bytes(name, backend, shape):
    data = shape(np.random.default_rng(1), 100) * (1 if shape is samples.noise else 2)
    [record] = records_of(name, HOST, data)
    flipped = [record[:at] + bytes([record[at] ^ 1 << at % 8]) + record[at + 1 :] for at in range(len(record))]
    results = decode_records(name, backend, flipped, [len(data)] * len(flipped))
    assert all(isinstance(result, sp.Status) or result == data for result in results)
    assert results[-1] == results[0] == sp.Status.CORRUPT

    misfits = [*(record[:size] for size in range(len(record))), record + b"\0"]
    assert set(decode_records(name, backend, misfits, [len(data)] * len(misfits))) == {sp.Status.CORRUPT}
    assert decode_records(name, backend, [record] * 2, [len(data) - 1, len(data)]) == [sp.Status.CORRUPT, data]


def test_a_snappy_record_past_the_formats_limit(backend):
    checksum = bytes(cramjam.snappy.compress(b"a" * 20_000))[14:18]
    payloads = [b"\xa0\x9c\x01" + element * 20_000 for element in (b"\xf0\0a", b"\xf4\0\0a")]
    records = [b"\0" + (4 + len(payload)).to_bytes(3, "little") + checksum + payload for payload in payloads]
    assert decode_records("snappy", backend, records, [65536] * 2) == [b"a" * 20_000, sp.Status.CORRUPT]
