"""Numba checks no bounds, so the codecs for numbers are run between pages that cannot be touched."""

import ctypes
import mmap
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.ans import Ans
from shardpress.codecs.bitpack import Bitpack
from shardpress.codecs.cascaded import Cascaded
from shardpress.codecs.jit import jit
from shardpress.codecs.numeric.item_types import ITEM_TYPES
from shardpress.codecs.numeric.on_cpu import floats, machine
from tests.support.numeric_writer import random_chunk

ROOM_NBYTES = 1 << 17
PROT_NONE = 0


class Fenced:
    def __init__(self):
        self.pages = np.frombuffer(mmap.mmap(-1, ROOM_NBYTES + 2 * mmap.PAGESIZE), np.uint8)
        for fence in (self.pages, self.pages[-mmap.PAGESIZE :]):
            address, nbytes = ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE)
            assert ctypes.CDLL(None).mprotect(address, nbytes, PROT_NONE) == 0

    def holding(self, data, at_end):
        start = mmap.PAGESIZE + (ROOM_NBYTES - len(data)) * at_end
        view = self.pages[start : start + len(data)]
        view[:] = np.frombuffer(data, np.uint8)
        return view


def mutated(chunk, rng):
    """Mostly near the front, where the sizes and the first tile's head are."""
    mutant = bytearray(chunk)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(rng.choice([8, 24, 64, len(chunk)]), len(chunk)))
        mutant[at] = rng.choice([0, 255, mutant[at] ^ 1 << rng.randrange(8), rng.randrange(256)])
    return rng.choice([mutant, mutant, mutant[: rng.randrange(len(chunk))], chunk[: rng.randrange(len(chunk))]])


def exercise(seeds):
    inputs, outputs, seen = Fenced(), Fenced(), Counter()

    def convert(call, data, capacity, rng):
        # What a slot held before must not show in the result.
        slot = outputs.holding(bytes([rng.randrange(256)]) * capacity, rng.random() < 0.8)
        start, size, room, result, status = np.array([[0], [len(data)], [capacity], [-1], [-1]])
        call(
            sp.Batch(inputs.holding(data, rng.random() < 0.8), start, size),
            out=sp.Output(slot, start, result, room, status),
        )
        return None if status == sp.Status.CORRUPT else slot[: result[0]].tobytes()

    for seed in range(seeds):
        rng = random.Random(seed)
        item, kind = rng.choice(list(ITEM_TYPES.values())), rng.choice([Ans, Bitpack, Cascaded, Cascaded])
        options = {"level": rng.randint(1, 2)} if kind is Cascaded else {}
        if kind is Bitpack and item.is_float and item.nbytes > 1:
            options = rng.choice([{}, {"error_bound": 0.5}, {"relative_error": 0.01}])
        codec = kind(dtype=item.name, phase=rng.randrange(item.nbytes), **options)
        written, content = random_chunk(codec, seed)
        encoded, again = (convert(codec.encode_batch, content, len(content) + 5, rng) for _ in range(2))
        assert encoded == again, seed
        decoded = convert(codec.decode_batch, encoded, len(content), rng)
        assert len(decoded) == len(content) and (codec.lossy or decoded == content), seed
        for chunk in (written, encoded) * 40:
            seen[convert(codec.decode_batch, mutated(chunk, rng), len(content), rng) is None] += 1
    assert min(seen[True], seen[False]) > seeds


@jit
def load_last_bytes(data, nbytes):
    return machine.load64(data, data.size - nbytes)


def overrun():
    data = Fenced().holding(bytes(16), at_end=True)
    print(load_last_bytes(data, 8), flush=True)
    load_last_bytes(data, 7)


def run_apart(call, **environment):
    """In a process that may crash."""
    script = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    script += f"from tests.codecs.test_numeric_on_cpu import *; {call}"
    command, root = [sys.executable, "-c", script], Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True, text=True)


def test_nothing_outside_a_chunk_or_its_slot_is_touched():
    result = run_apart("exercise(300); overrun()")
    # The overrun at the end shows that the fences work.
    assert (result.stdout, result.returncode) == ("0\n", -signal.SIGSEGV), result.stderr


@pytest.mark.slow
def test_no_index_leaves_a_scratch_array():
    result = run_apart("exercise(4000); overrun()", NUMBA_BOUNDSCHECK="1")
    assert result.stdout == "0\n" and "IndexError" in result.stderr, result.stderr


@jit
def to_float16(values, bits):
    for i in range(values.size):
        bits[i] = floats.bits_of_float16(values[i])


@jit
def from_float16(bits, values):
    for i in range(bits.size):
        values[i] = floats.float16_of_bits(bits[i])


def test_every_float16_and_every_tie_converts_as_in_numpy():
    bits = np.concatenate([np.arange(0x7C01), np.arange(0x8000, 0xFC01)])
    values = np.empty(bits.size, np.float32)
    from_float16(bits, values)
    assert values.tobytes() == bits.astype(np.uint16).view(np.float16).astype(np.float32).tobytes()

    sizes = np.append(values[:0x7C00], np.float32(2**16))
    ties = (sizes[:-1] + sizes[1:]) / 2
    probes = np.concatenate([values, ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), sizes * 2**20])
    found = np.empty(probes.size, np.int64)
    to_float16(probes, found)
    with np.errstate(over="ignore"):
        assert np.array_equal(found, probes.astype(np.float16).view(np.uint16))
