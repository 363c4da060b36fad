"""The chunks of `delta`, in allocations that end where their bytes do."""

from collections import Counter

import ml_dtypes
import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.delta import Delta
from shardpress.cuda.device import HOST
from tests.deltas.support import BF16, decode_chunk, drifting
from tests.support import backends
from tests.support.mutation import mutate

DTYPES = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, BF16, "f2", "f4", "f8", ">f4", ">f8", "i1", ">i2", "u4", "i8"]


def laid_out(device, contents):
    """A batch whose chunks start at multiples of 8, and whose buffer ends with the last."""
    sizes = np.array(list(map(len, contents)))
    offsets = np.append(0, np.cumsum(sizes + -sizes % 8 + 8)[:-1])
    data = np.full(offsets[-1] + sizes[-1], backends.CANARY, np.uint8)
    for offset, content in zip(offsets, contents, strict=True):
        data[offset : offset + len(content)] = np.frombuffer(content, np.uint8)
    return sp.Batch(
        backends.in_exact_allocation(device, data), *map(device.from_host, (offsets, sizes)), _device=device
    )


def encode(device, dtype, contents, bases):
    codec = Delta(dtype=np.dtype(dtype))._against(laid_out(device, bases).data)
    out = backends.slots_of(device, [codec.max_encoded_size(len(content)) for content in contents])
    with device.activate():
        scratch = backends.in_exact_allocation(device, HOST.empty(codec.scratch_size(len(out), max(map(len, bases)))))
    return backends.results_of(codec.encode_batch(laid_out(device, contents), out=out, scratch=scratch))


def decode(device, dtype, chunks, bases):
    codec = Delta(dtype=np.dtype(dtype))._against(laid_out(device, bases).data)
    room = laid_out(device, [bytes([backends.CANARY]) * len(base) for base in bases])
    unset = [device.from_host(np.full(len(bases), backends.UNSET)) for _ in range(2)]
    out = sp.Output(room.data, room.offsets, unset[0], room.sizes, unset[1], _device=device)
    return backends.results_of(codec.decode_batch(backends.batch_of(device, chunks), out=out))


def pairs_of(dtype, sizes, seed=0):
    """Contents and their bases: steps of every size, no change, noise, and the extremes of each difference."""
    rng, width, contents, bases = np.random.default_rng(seed), np.dtype(dtype).itemsize, [], []
    for number, size in enumerate(sizes):
        run = drifting(size // width + 1, [1e-2, 1e-5, 1e-3, 0.2, 0][number % 5], dtype, seed + number)
        old, new = (np.frombuffer(next(run).tobytes(), np.uint8).copy() for _ in range(2))
        if number % 3 == 2:
            words, top = new.view(f"u{width}"), 8 * width - 1
            edges = np.array([1 << top, 1 << top - 1, (1 << top) - 1, 3 << top - 1, (2 << top) - 1], words.dtype)
            places = rng.integers(len(words), size=len(words) // 40)
            words[places] = old.view(words.dtype)[places] + rng.choice(edges, len(places))
        contents.append(rng.bytes(size) if number % 7 == 6 else new[:size].tobytes())
        bases.append(old[:size].tobytes())
    return contents, bases


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_back_end_writes_the_same_bytes_and_reads_them(other_backend, dtype):
    contents, bases = pairs_of(dtype, [9000, 131_072, 20_003, 2048, 777, 131_071, 5000, 7, 1, 0, 8, 140_001])
    chunks = encode(other_backend, dtype, contents, bases)
    assert chunks == encode(HOST, dtype, contents, bases)
    assert {chunk[1] for chunk in chunks} == {0, 1, 2, 4}
    assert decode(other_backend, dtype, chunks, bases) == contents


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_specification_is_enough_to_decode(dtype):
    contents, bases = pairs_of(dtype, [131_075, 4000, 6001, 3000, 99])
    chunks, name = encode(HOST, dtype, contents, bases), Delta(dtype=np.dtype(dtype)).dtype
    assert [decode_chunk(chunk, base, name) for chunk, base in zip(chunks, bases, strict=True)] == contents


@pytest.mark.parametrize("dtype", ["i1", BF16, "f4", "f8"], ids=str)
def test_a_strand_of_rare_long_differences_is_read_or_stored(other_backend, dtype):
    """One quarter is noise, whose tokens the others make as costly as can be."""
    rng, nbytes = np.random.default_rng(1), 1 << 17
    base = rng.bytes(nbytes)
    contents = [rng.bytes(size) + base[size:] for size in (2048, 8192, nbytes // 4)]
    chunks = encode(other_backend, dtype, contents, [base] * 3)
    assert chunks == encode(HOST, dtype, contents, [base] * 3) and chunks[0][1] == 4
    assert decode(other_backend, dtype, chunks, [base] * 3) == contents


@pytest.mark.parametrize("dtype", ["i1", BF16, ">f4", "f8"], ids=str)
def test_damaged_chunks_are_refused_alike_and_nothing_outside_is_touched(other_backend, dtype):
    rng = np.random.default_rng(2)
    contents, bases = pairs_of(dtype, [*rng.integers(8, 4000, 10).tolist(), 131_072])
    sound = encode(HOST, dtype, contents, bases)
    count = 400 if other_backend.label == "emulator" else 4000
    picks = rng.choice(len(sound), count, p=[0.099] * 10 + [0.01]).tolist()
    chunks, own = [mutate(rng, sound[pick], sound) for pick in picks], [bases[pick] for pick in picks]
    results = decode(other_backend, dtype, chunks, own)
    assert results == decode(HOST, dtype, chunks, own)
    outcomes = Counter(isinstance(result, bytes) for result in results)
    assert min(outcomes[True], outcomes[False]) > count // 50


def test_a_chunk_past_the_end_of_its_base_is_refused(other_backend):
    codec = Delta(dtype="int8")._against(other_backend.empty(100))
    assert backends.encode(codec, other_backend, [bytes(100), bytes(100)])[1] == sp.Status.OUT_OF_BOUNDS
