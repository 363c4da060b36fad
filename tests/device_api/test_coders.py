"""Encoder and Decoder in kernels of a user's, against the CPU's codecs and the batch kernels."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.numeric.item_types import parse_item_type
from shardpress.cuda.device import HOST
from tests.device_api.probes import WARP, probe
from tests.support import backends, mutation, number_samples, samples
from tests.support.formats.numeric_writer import random_chunk

LZ4, DEEP_LZ4 = probe("lz4", WARP), probe("lz4", 64, level=5)
BITPACK = probe("bitpack", 128, dtype="int16")
QUICK = [LZ4, DEEP_LZ4, BITPACK, probe("ans", WARP, dtype="bfloat16"), probe("cascaded", 64, dtype="float32")]
OTHERS = [
    *(probe("lz4", threads, level=level) for threads, level in [(WARP, 3), (WARP, 9), (128, 2), (256, 1), (256, 4)]),
    *(probe("snappy", threads, level=level) for threads, level in [(WARP, 1), (256, 3)]),
    *(probe("ans", WARP, dtype=dtype) for dtype in ("uint8", "int32", "float8_e4m3", "float32", "float64")),
    *(
        probe("bitpack", threads, dtype=dtype)
        for threads, dtype in [(WARP, "int32"), (64, "float16"), (256, "float64")]
    ),
    probe("cascaded", WARP, dtype="int8", level=2),
    probe("cascaded", WARP, dtype="float64", level=2),
    probe("cascaded", 128, dtype="uint64"),
    probe("cascaded", 256, dtype="int16"),
]
EDGES = [0, 1, 13, 1024, 2049, 4096, 9001]


def cases(condition=lambda probe: True, probes=(*QUICK, *OTHERS)):
    """The emulator takes seconds to build each one."""
    marks = pytest.mark
    found = []
    for each in filter(condition, probes):
        emulated = [marks.emulator] if each in QUICK else [marks.emulator, marks.slow]
        found.append(pytest.param(each, "emulator", marks=emulated, id=f"emulator-{each}"))
        found.append(pytest.param(each, "gpu", marks=marks.gpu, id=f"gpu-{each}"))
    return pytest.mark.parametrize(("coder", "backend"), found, indirect=["backend"])


def originals_for(coder, backend):
    sizes = [*EDGES, 70_001 if backend.label != "emulator" else 20_003]
    return number_samples.chunks_of(coder.codec, sizes) if coder.dtype else samples.chunks_of(sizes)


def sound_chunks_for(coder, backend):
    """What the CPU writes, with an entropy stage too, and modes that no encoder uses."""
    codec, originals = coder.codec, originals_for(coder, backend)
    writers = [codec, replace(codec, level=2)] if codec.name == "cascaded" else [codec]
    pairs = [
        pair for writer in writers for pair in zip(backends.encode(writer, HOST, originals), originals, strict=True)
    ]
    pairs += [random_chunk(codec, seed) for seed in range(40 if coder.dtype else 0)]
    return [list(column) for column in zip(*pairs, strict=True)]


def visited(coder, backend, chunks, capacities):
    out = backends.slots_of(backend, capacities)
    return backends.results_of(coder.visit_batch(backends.batch_of(backend, chunks), out))


def whole_items(coder, result):
    """Bytes after the last whole item are not visited."""
    if isinstance(result, sp.Status):
        return result
    trail = len(result) % parse_item_type(coder.dtype).nbytes
    return result[: len(result) - trail] + bytes([backends.CANARY]) * trail


@cases(lambda coder: coder.encodes)
def test_the_cpu_decodes_what_it_encodes(coder, backend):
    originals = originals_for(coder, backend)
    encoded = backends.encode(coder, backend, originals)
    assert backends.decode(coder.codec, HOST, encoded, [len(chunk) for chunk in originals]) == originals

    from_batch_kernel = backends.encode(coder.codec, backend, originals)
    if coder.dtype or coder.threads == 256:
        assert encoded == from_batch_kernel
    else:  # a smaller team has a smaller hash table
        assert sum(map(len, encoded)) < 1.1 * sum(map(len, from_batch_kernel))


@cases(lambda coder: coder.decodes)
def test_it_decodes_and_visits_what_the_cpu_encodes(coder, backend):
    encoded, originals = sound_chunks_for(coder, backend)
    sizes = [len(chunk) for chunk in originals]
    assert backends.decode(coder, backend, encoded, sizes) == originals
    if coder.dtype:
        assert visited(coder, backend, encoded, sizes) == [whole_items(coder, chunk) for chunk in originals]


@cases(lambda coder: coder.decodes)
def test_damaged_chunks_fare_as_in_a_batch(coder, backend):
    encoded, originals = sound_chunks_for(coder, backend)
    chunks, capacities = mutation.damaged_chunks(np.random.default_rng(1), originals, encoded, 400)
    expected = backends.decode(coder.codec, backend, chunks, capacities)
    assert 20 < expected.count(sp.Status.CORRUPT) < 390
    assert backends.decode(coder, backend, chunks, capacities) == expected
    assert backends.run_scattered(coder.decode_batch, backend, chunks[:60], capacities[:60]) == expected[:60]
    if coder.dtype:
        assert visited(coder, backend, chunks, capacities) == [whole_items(coder, result) for result in expected]


@cases(probes=[DEEP_LZ4])
def test_misuse_gets_a_status_and_writes_nothing(coder, backend):
    def status_of(coder, size=1000, slot=2000, **options):
        run = partial(coder.encode_batch, **options)
        out = run(backends.batch_of(backend, [bytes(size)]), backends.slots_of(backend, [slot]))
        [result] = backends.results_of(out)
        assert isinstance(result, bytes) or (backend.to_host(out.data) == backends.CANARY).all()
        return result if isinstance(result, sp.Status) else sp.Status.OK

    assert status_of(coder, slot=coder.max_encoded_size(1000), share=2000) == sp.Status.OK
    assert status_of(coder, slot=coder.max_encoded_size(1000) - 1) == sp.Status.OUTPUT_TOO_SMALL
    assert status_of(coder, size=coder.codec.max_chunk_size + 1) == sp.Status.TOO_LARGE
    assert status_of(coder, share=1999) == sp.Status.SCRATCH_TOO_SMALL
    assert status_of(replace(coder, scratch_skew=8)) == sp.Status.MISALIGNED_SCRATCH
    assert status_of(replace(coder, launch_threads=WARP)) == sp.Status.WRONG_BLOCK_SHAPE
    assert status_of(replace(coder, launch_threads=128)) == sp.Status.WRONG_BLOCK_SHAPE


@cases(probes=[BITPACK])
def test_a_chunk_of_another_type_or_past_the_limit_is_refused(coder, backend):
    [floats] = backends.encode(sp.get_codec("bitpack", dtype="float16"), HOST, [bytes(4000)])
    huge = bytes(coder.max_encoded_size(coder.codec.max_chunk_size) + 1)
    assert backends.decode(coder, backend, [floats, huge], [4000] * 2) == [sp.Status.CORRUPT, sp.Status.TOO_LARGE]
