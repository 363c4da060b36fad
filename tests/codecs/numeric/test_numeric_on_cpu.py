"""The C of the codecs for numbers, between pages that cannot be touched and under AddressSanitizer and UBSan."""

import ctypes
import dataclasses
import mmap
import random
import signal
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs import numeric
from shardpress.codecs.ans import Ans
from shardpress.codecs.bitpack import Bitpack
from shardpress.codecs.cascaded import Cascaded
from shardpress.codecs.numeric.item_types import ITEM_TYPES
from shardpress.codecs.sparse24 import Sparse24
from shardpress.cuda.device import HOST
from shardpress.native import steps
from shardpress.native.build import CODECS, STEPS
from tests.emulator import sanitizer_environment
from tests.support import backends, mutation, number_samples, sparse
from tests.support.files import python
from tests.support.formats.numeric_writer import random_chunk

RUNNABLE = CODECS[: CODECS.index(steps.codecs_library()) + 1]
SANITIZERS = ("-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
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


def random_codec(rng):
    item, kind = rng.choice(list(ITEM_TYPES.values())), rng.choice([Ans, Bitpack, Cascaded, Cascaded, Sparse24])
    if kind is Sparse24:
        return kind(dtype=rng.choice(kind._dtypes))
    options = {"level": rng.randint(1, 2)} if kind is Cascaded else {}
    if kind is Bitpack and item.is_float and item.nbytes > 1:
        options = rng.choice([{}, {"error_bound": 0.5}, {"relative_error": 0.01}])
    return kind(dtype=item.name, phase=rng.randrange(item.nbytes), **options)


def chunk_and_content(codec, seed):
    if codec.name != "sparse24":
        return random_chunk(codec, seed)
    content = sparse.masked(4 * seed + 4, codec.dtype, seed).tobytes() + bytes(seed % 4)
    return backends.encode(codec, HOST, [content])[0], content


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
        codec = random_codec(rng)
        written, content = chunk_and_content(codec, seed)
        encoded, again = (convert(codec.encode_batch, content, len(content) + 5, rng) for _ in range(2))
        assert encoded == again, seed
        decoded = convert(codec.decode_batch, encoded, len(content), rng)
        assert len(decoded) == len(content) and (codec.lossy or decoded == content), seed
        for chunk in (written, encoded) * 40:
            seen[convert(codec.decode_batch, mutated(chunk, rng), len(content), rng) is None] += 1
    assert min(seen[True], seen[False]) > seeds


def mutate_batches(count):
    for codec in (
        *map(backends.codec_for_any_data, ("ans", "bitpack", "cascaded", "sparse24")),
        *mutation.TYPED_CODECS,
    ):
        mutation.run(codec, HOST, count)


def overrun():
    data = Fenced().holding(bytes(16), at_end=True)
    print("done", flush=True)
    steps.for_each("checksum_chunk", 1, np.array([steps.address_of(data)]), np.array([data.size + 1]))


def overrun_the_scratch():
    print("done", flush=True)
    numeric.CPU_SCRATCH_MARGIN = 0
    Ans().encode_batch([bytes(2000)])


def use_build(path):
    load = steps._load
    steps._load = lambda library: load(library) if library is STEPS else ctypes.CDLL(path)


def run_apart(path, calls, **options):
    """With the build of the codecs at that path, in a process that may crash."""
    script = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    script += f"from tests.codecs.numeric.test_numeric_on_cpu import *; use_build({str(path)!r}); {calls}"
    return python("-c", script, **options)


def run_sanitized(library, folder, calls):
    path = dataclasses.replace(library, flags=library.flags + SANITIZERS).build(folder / "sanitized.so")
    result = run_apart(path, f"{calls}; overrun_the_scratch()", env=sanitizer_environment())
    # The overrun at the end shows that the sanitizer works.
    assert result.stdout == "done\n" and "heap-buffer-overflow" in result.stderr, result.stderr[-3000:]


@pytest.mark.long
def test_nothing_outside_a_chunk_or_its_slot_is_touched_by_the_plainest_build():
    result = run_apart(steps._load(CODECS[0])._name, "exercise(150); overrun()")
    # The overrun at the end shows that the fences work.
    assert (result.stdout, result.returncode) == ("done\n", -signal.SIGSEGV), result.stderr


@pytest.mark.long
def test_sound_and_damaged_chunks_pass_the_sanitizers(tmp_path):
    run_sanitized(RUNNABLE[-1], tmp_path, "exercise(150)")


@pytest.mark.slow
@pytest.mark.parametrize("library", RUNNABLE, ids=lambda library: library.name)
def test_many_more_pass_the_sanitizers_in_every_build(library, tmp_path):
    run_sanitized(library, tmp_path, "exercise(2000); mutate_batches(20_000)")


def test_every_build_writes_and_reads_the_same_bytes(monkeypatch):
    for seed in range(60):
        codec, results = random_codec(random.Random(seed)), []
        written, content = chunk_and_content(codec, seed)
        chunks = [content] if codec.name == "sparse24" else number_samples.chunks_of(codec, [700, 40_000], seed)
        for library in RUNNABLE:
            monkeypatch.setattr(numeric, "codecs_library", lambda library=library: library)
            encoded = backends.encode(codec, HOST, chunks)
            results.append(
                encoded + backends.decode(codec, HOST, [written, *encoded], [len(content), *map(len, chunks)])
            )
        assert results.count(results[0]) == len(results), seed


def test_the_chosen_build_is_the_best_that_linux_says_the_cpu_can_run():
    features = set(Path("/proc/cpuinfo").read_text().replace(" abm", " lzcnt").replace("bmi1", "bmi").split())
    suited = [library for library in CODECS if {flag[2:] for flag in library.flags if flag[:2] == "-m"} <= features]
    assert suited == RUNNABLE


FLOAT16_PROBE = """#include "on_cpu/floats.h"
void to_float16(float* values, i64* bits, int count) { while (count--) *bits++ = bits_of_float16(*values++); }
void from_float16(i64* bits, float* values, int count) { while (count--) *values++ = float16_of(*bits++); }"""


def test_every_float16_and_every_tie_converts_as_in_numpy(tmp_path):
    command = ["cc", "-shared", "-fPIC", f"-I{numeric.__path__[0]}", "-xc", "-", "-o", tmp_path / "probe.so"]
    subprocess.run(command, input=FLOAT16_PROBE, text=True, check=True)
    probe = ctypes.CDLL(str(tmp_path / "probe.so"))

    bits = np.concatenate([np.arange(0x7C01), np.arange(0x8000, 0xFC01)])
    values = np.empty(bits.size, np.float32)
    probe.from_float16(bits.ctypes, values.ctypes, bits.size)
    assert values.tobytes() == bits.astype(np.uint16).view(np.float16).astype(np.float32).tobytes()

    sizes = np.append(values[:0x7C00], np.float32(2**16))
    ties = (sizes[:-1] + sizes[1:]) / 2
    probes = np.concatenate([values, ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), sizes * 2**20])
    found = np.empty(probes.size, np.int64)
    probe.to_float16(probes.ctypes, found.ctypes, probes.size)
    with np.errstate(over="ignore"):
        assert np.array_equal(found, probes.astype(np.float16).view(np.uint16))
