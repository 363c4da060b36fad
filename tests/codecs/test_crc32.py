import zlib

import numpy as np

from shardpress.codecs.primitives.crc32 import NO_CHECKSUM, crc32
from tests.support.backends import Scattered, batch_of


def checksums_of(batch):
    out = batch._device.from_host(np.zeros(len(batch), np.int64))
    crc32(batch, out)
    return batch._device.to_host(out).tolist()


def test_it_equals_zlib_at_every_length_and_alignment(backend):
    rng = np.random.default_rng(0)
    chunks = [rng.bytes(size) for size in [*range(1100), 2047, 2048, 2560, 65535, 65536, 300_001]]
    batch = Scattered(backend, chunks) if backend.runs_kernels else None
    assert checksums_of(batch.as_batch() if batch else batch_of(backend, chunks)) == list(map(zlib.crc32, chunks))


def test_few_long_chunks_get_a_block_each_and_it_equals_zlib(backend, monkeypatch):
    monkeypatch.setattr(backend, "multiprocessors", 100)
    rng = np.random.default_rng(1)
    chunks = [rng.bytes(size) for size in (0, 1, 511, 16383, 16384, 16385, 1_000_003)]
    assert checksums_of(batch_of(backend, chunks)) == list(map(zlib.crc32, chunks))


def test_the_standard_check_value(backend):
    assert checksums_of(batch_of(backend, [b"123456789"])) == [0xCBF43926]


def test_a_range_outside_the_buffer_has_none(backend):
    batch = batch_of(backend, [b"abc"])
    batch.sizes[0] = 4
    assert checksums_of(batch) == [NO_CHECKSUM]
