"""The chunks of `sparse24`, on every back end."""

import numpy as np
import pytest

import shardpress as sp
from shardpress.cuda.device import HOST
from tests.support import mutation, sparse
from tests.support.backends import decode, encode, run_scattered

DTYPES = [sparse.DTYPES[index] for index in (0, 1, 3, 4)]  # the kernels know only the size, and whether it is a float
SIZES = [*range(70), 127, 128, 129, 1000, 4111, 8192, 16384 + 29, 40_000]


@pytest.fixture(params=DTYPES, ids=str)
def dtype(request):
    return request.param


@pytest.fixture
def codec(dtype):
    return sp.get_codec("sparse24", dtype=dtype)


def chunks_of(dtype):
    """A part of a group at the end may hold anything."""
    whole = [make(40_000, dtype).tobytes() for make in (sparse.matrix, sparse.masked)]
    group_nbytes = 4 * dtype.itemsize
    chunks = [data[: size - size % group_nbytes].ljust(size, b"\xff") for size in SIZES for data in whole]
    return [*chunks, sparse.every_group(dtype).tobytes(), bytes(5000)]


def test_every_back_end_writes_the_same_bytes_and_they_follow_the_specification(codec, dtype, backend):
    chunks = chunks_of(dtype)
    encoded = encode(codec, backend, chunks)
    assert encoded == encode(codec, HOST, chunks)
    assert list(map(sparse.decode_by_the_specification, encoded)) == chunks
    assert decode(codec, backend, encoded, list(map(len, chunks))) == chunks


def test_its_size_is_that_of_the_values_and_their_positions(codec, dtype, backend):
    plain, masked = encode(codec, backend, [make(4096, dtype).tobytes() for make in (sparse.matrix, sparse.masked)])
    assert len(plain) == 16 + 2048 * dtype.itemsize + 512
    assert len(masked) == len(plain) + (0 if dtype.kind == "i" else 256)


def test_a_negative_zero_costs_nothing_where_there_is_room_for_it(backend):
    groups = np.tile(np.array([0, 1, 0, -0.0], np.float16), 100).tobytes()
    assert len(encode(sp.get_codec("sparse24", dtype="float16"), backend, [groups])[0]) == 16 + 400 + 50


def test_one_crowded_group_anywhere_fails_its_chunk_alone_unless_that_is_allowed(codec, dtype, backend):
    sound, chunks = sparse.matrix(9000, dtype), []
    for length, group in [(4, 0), (9000, 0), (9000, 1027), (9000, 2249)]:
        crowded = sound[:length].copy()
        # The sign alone is no zero in an integer, and the least magnitude is none in a float.
        crowded.view(f"u{dtype.itemsize}")[4 * group : 4 * group + 3] = 0x80 if dtype.kind == "i" else 1
        chunks.append(crowded.tobytes())
    chunks.append(sound.tobytes())
    *failed, packed = encode(codec, backend, chunks)
    assert failed == [sp.Status.NOT_SPARSE] * 4

    encoded = encode(sp.get_codec("sparse24", dtype=dtype, strict=False), backend, chunks)
    assert [chunk[1] for chunk in encoded] == [0, 0, 0, 0, 1] and encoded[-1] == packed
    assert decode(codec, backend, encoded, list(map(len, chunks))) == chunks


def test_what_breaks_a_rule_of_the_format_is_refused(codec, dtype, backend):
    content = sparse.matrix(4 * 301, dtype).tobytes()
    [chunk] = encode(codec, HOST, [content])
    signed = chunk[:1] + b"\2" + chunk[2:] + bytes(76)
    last_positions = [chunk[:-1] + bytes([0xF0 | positions]) for positions in range(16)]
    broken = [chunk[:-1], chunk + b"\0", chunk[:1] + b"\3" + chunk[2:], signed[:-1], chunk[:20]]
    results = decode(codec, backend, [*last_positions, signed, *broken], [len(content)] * 22)
    assert [isinstance(result, bytes) for result in results[:16]] == [p & 3 < p >> 2 for p in range(16)]
    assert results[16] == (sp.Status.CORRUPT if dtype.kind == "i" else content)
    assert results[17:] == [sp.Status.CORRUPT] * len(broken)


def test_nothing_outside_a_sparse_chunk_is_touched_even_if_it_is_damaged(codec, dtype, backend):
    if not backend.runs_kernels:
        pytest.skip("the kernels are compared with it")
    originals = chunks_of(dtype)[-40:]
    encoded = run_scattered(codec.encode_batch, backend, originals, [len(chunk) + 5 for chunk in originals])
    assert encoded == encode(codec, HOST, originals)
    chunks, capacities = mutation.damaged_chunks(np.random.default_rng(0), originals, encoded, 200)
    expected = decode(codec, HOST, chunks, capacities)
    assert 10 < expected.count(sp.Status.CORRUPT) < 195
    assert run_scattered(codec.decode_batch, backend, chunks, capacities) == expected


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"dtype": "float64"}, "takes float32, .* not float64"),
        ({"dtype": ">f2"}, "not >float16"),
        ({"dtype": "float16", "phase": 1}, "phase must be 0"),
        ({"strict": 1}, "True or False"),
    ],
)
def test_options_that_it_lacks_are_named(options, complaint):
    with pytest.raises(sp.UsageError, match=complaint):
        sp.get_codec("sparse24", **options)
