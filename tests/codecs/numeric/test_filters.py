import json
import re

import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.batch import as_bytes
from shardpress.codecs.filters import FILTERS, get_filter
from shardpress.codecs.filters.filter import CPU_STEP_NBYTES
from shardpress.codecs.registry import stored_step
from shardpress.cuda.device import HOST
from tests.support.backends import CANARY, Scattered, batch_of
from tests.support.files import REPOSITORY
from tests.support.formats.filtered import filtered

TILE_NBYTES = 8192
ITEMS = [("u1", 0), ("<i2", 0), (">i2", 1), ("<f4", 0), ("<u4", 3), (">f4", 2), ("<i8", 0), ("<f8", 7), (">u8", 4)]
SIZES = [*range(20), 31, 32, 33, 63, 64, 65, 71, 127, 135, 500, 1031, *(TILE_NBYTES + more for more in (-1, 0, 1, 72))]

for_each_filter = pytest.mark.parametrize("name", FILTERS)


def run(convert, batch, out_nbytes=None):
    """Each chunk's place in the output, once the canaries around them have been checked."""
    device = batch._device
    whole = device.from_host(np.full(batch.data.size + 64, CANARY, np.uint8))
    out = whole[32:][: batch.data.size if out_nbytes is None else out_nbytes]
    before = device.to_host(batch.data).copy()
    with device.activate():
        convert(batch, out)
    assert np.array_equal(device.to_host(batch.data), before)
    whole, results = device.to_host(whole).copy(), []
    for offset, size in zip(device.to_host(batch.offsets).tolist(), device.to_host(batch.sizes).tolist(), strict=True):
        is_inside = 0 <= offset <= offset + size <= out.size
        results.append(whole[32 + offset :][:size].tobytes() if is_inside else None)
        if is_inside:
            whole[32 + offset :][:size] = CANARY
    assert (whole == CANARY).all(), "a canary was overwritten"
    return results


def alone(device, buffer):
    return sp.Batch(buffer, *device.from_host(np.array([[0], [buffer.size]], np.int64)), _device=device)


def split(device, data, chunk_size):
    host = sp.Batch.split(data, chunk_size)
    return sp.Batch(*map(device.from_host, (host.data, host.offsets, host.sizes)), _device=device)


@pytest.mark.parametrize(("dtype", "phase"), ITEMS)
@for_each_filter
def test_every_length_and_alignment_equals_the_reference(name, dtype, phase, backend):
    rng, step = np.random.default_rng(0), get_filter(name, dtype, phase)
    chunks = [rng.bytes(size) for size in [*SIZES, 3 * TILE_NBYTES + 1000]]
    expected = [filtered(chunk, name, dtype, phase) for chunk in chunks]
    assert run(step._apply, batch_of(backend, chunks)) == expected
    assert run(step._undo, batch_of(backend, expected)) == chunks


@pytest.mark.parametrize(("dtype", "phase"), [("u2", 0), ("u4", 0), ("u8", 0), (">u4", 1)])
@for_each_filter
def test_equal_aligned_chunks_are_independent(name, dtype, phase, backend):
    """The CPU takes several of them in one step, and a kernel needs no single bytes for them."""
    chunk_size = 2 * TILE_NBYTES
    data = np.random.default_rng(1).bytes((2 * chunk_size if backend.runs_kernels else CPU_STEP_NBYTES) + 20_000)
    chunks = [data[at : at + chunk_size] for at in range(0, len(data), chunk_size)]
    step, expected = get_filter(name, dtype, phase), [filtered(chunk, name, dtype, phase) for chunk in chunks]
    assert run(step._apply, split(backend, data, chunk_size)) == expected
    assert run(step._undo, split(backend, b"".join(expected), chunk_size)) == chunks


@pytest.mark.parametrize("dtype", ["i1", "i2", ">i4", "i8", ">i8"])
def test_delta_wraps_round(dtype, backend):
    limits = np.iinfo(dtype)
    extremes = np.tile([limits.min, limits.max, -1, 0, limits.max, limits.max], 400)
    chunks = [values.astype(dtype).tobytes() for values in (extremes, -1 - np.arange(2400))]  # every carry is taken
    step, expected = get_filter("delta", dtype), [filtered(chunk, "delta", dtype) for chunk in chunks]
    assert expected[1] == b"\xff" * len(chunks[1])
    assert run(step._apply, batch_of(backend, chunks)) == expected
    assert run(step._undo, batch_of(backend, expected)) == chunks


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("shuffle", "000110510071106100a11031009110c1000000000102050910192739516f96c5"),
        ("bitshuffle", "aaaa0000000000006c6ca00aa88000a2d0be206440e4802a005b002c00b000c0"),
    ],
)
def test_the_layouts_are_those_of_blosc(name, expected, backend):
    """The expected bytes are from c-blosc 1.21."""
    chunk = (np.arange(16) ** 4).astype("<u2").tobytes()
    assert run(get_filter(name, "uint16")._apply, batch_of(backend, [chunk])) == [bytes.fromhex(expected)]


@for_each_filter
def test_a_chunk_that_leaves_either_buffer_is_skipped(name, backend):
    data = np.random.default_rng(2).bytes(300)
    ranges = [(0, 100), (-1, 50), (100, -1), (100, 1 << 32), (1 << 62, 1 << 62), (250, 51), (200, 81), (100, 0)]
    tables = (backend.from_host(np.array(column, np.int64)) for column in zip(*ranges, strict=True))
    batch = sp.Batch(backend.from_host(np.frombuffer(data, np.uint8)), *tables, _device=backend)
    results = run(get_filter(name, "u4")._apply, batch, out_nbytes=280)
    assert results == [filtered(data[:100], name, "u4"), *[None] * 6, b""]


@pytest.mark.parametrize(("dtype", "phase"), [("u1", 0), ("u2", 1), ("u4", 0), ("u8", 3)])
@for_each_filter
def test_no_byte_around_a_chunk_is_read(name, dtype, phase, backend):
    """Each is an allocation of its own, so that a sanitizer would tell."""
    rng, step = np.random.default_rng(3), get_filter(name, dtype, phase)
    chunks = [rng.bytes(size) for size in [*range(60, 93, 2), TILE_NBYTES + 77]]
    expected = [filtered(chunk, name, dtype, phase) for chunk in chunks]
    for convert, sources, results in ((step._apply, chunks, expected), (step._undo, expected, chunks)):
        buffers = Scattered(backend, sources).chunks if backend.runs_kernels else map(as_bytes, sources)
        assert [run(convert, alone(backend, buffer))[0] for buffer in buffers] == results


@for_each_filter
def test_a_filter_is_a_value(name):
    step = get_filter(name, np.dtype(">f4"), 3)
    record = json.loads(json.dumps(step.to_dict()))
    assert record == {"name": name, "version": 1, "options": {"dtype": ">float32", "phase": 3}}
    assert {stored_step("filter", FILTERS, record)} == {step} != {get_filter(name, ">f4")}
    with pytest.raises(AttributeError):
        step.phase = 0


@for_each_filter
def test_without_a_dtype_the_items_are_bytes(name, backend):
    chunk = np.random.default_rng(4).bytes(100)
    assert run(get_filter(name)._apply, batch_of(backend, [chunk])) == [filtered(chunk, name, "u1")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["twist"], "unknown filter 'twist'; choose from shuffle, bitshuffle, delta"),
        ([["delta"]], "unknown filter"),
        (["delta", "complex64"], "unknown dtype 'complex64'"),
        (["delta", "int32", 4], "under the item size, 4, not 4"),
        (["delta", "int32", -1], "not -1"),
        (["delta", "int32", True], "not True"),
        (["delta", None, 1], "under the item size, 1"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    with pytest.raises(sp.UsageError, match=message):
        get_filter(*arguments)


@for_each_filter
def test_the_manuals_numpy_code_undoes_it(name):
    [code] = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/format-numbers.md").read_text(), re.DOTALL)
    manual, rng = {}, np.random.default_rng(5)
    exec(code, manual)
    for dtype, phase in [("u1", 0), ("<u8", 0), (">u4", 3)]:
        chunks = [rng.bytes(size) for size in (1, 30, 1001)]
        results = run(get_filter(name, dtype, phase)._apply, batch_of(HOST, chunks))
        assert [manual["undo"](result, name, dtype, phase) for result in results] == chunks
