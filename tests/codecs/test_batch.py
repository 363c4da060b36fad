"""The batch calls as a user writes them."""

import numpy as np
import pytest

import shardpress as sp
from tests.support import samples

LZ4 = sp.get_codec("lz4")


def test_a_list_of_buffers_round_trips():
    chunks = [b"", bytearray(b"abc" * 100), np.arange(500, dtype=np.int32)[::2], memoryview(b"xyz")]
    decoded = LZ4.decode_batch(LZ4.encode_batch(chunks).check(), 1000).check()
    assert [bytes(chunk) for chunk in decoded] == [b"", b"abc" * 100, chunks[2].tobytes(), b"xyz"]


def test_split_makes_views():
    data = np.frombuffer(samples.mixed(2500), np.uint8)
    batch = sp.Batch.split(data, 1000)
    assert batch.sizes.tolist() == [1000, 1000, 500]
    assert np.shares_memory(batch[-1], data)
    assert b"".join(map(bytes, LZ4.decode_batch(LZ4.encode_batch(batch), batch.sizes))) == data.tobytes()


def test_check_names_the_first_failure():
    with pytest.raises(sp.DamageError, match="1 of 2 chunks failed; chunk 1: corrupt"):
        LZ4.decode_batch([b"\x10a", b"\xff"], 10).check()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sp.get_codec("lz5"), "unknown codec 'lz5'; choose from zstd, lz4, gzip, deflate, zlib, snappy"),
        (lambda: LZ4.encode_batch(b"one buffer"), "Batch.split"),
        (lambda: LZ4.encode_batch(["text"]), "not str"),
        (lambda: LZ4.encode_batch([np.array([None])]), "Python objects"),
        (lambda: LZ4.decode_batch([b"\0"]), "either sizes or out"),
        (lambda: LZ4.decode_batch([b"\0"], [1, 2]), "1 chunks but 2"),
        (lambda: LZ4.decode_batch([b"\0"], -1), "none negative"),
        (lambda: LZ4.decode_batch([b"\0"], 1 << 40), "at most 4194304"),
        (lambda: sp.Batch(np.zeros(4, np.uint8), np.zeros(1, np.int32), np.zeros(1, np.int64)), "offsets must be"),
        (lambda: sp.Batch.split(b"abc", 0), "must be positive"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(sp.UsageError, match=message):
        call()
