"""The C that reads HDF5's records, under AddressSanitizer, with each buffer in an allocation of its own."""

import dataclasses
import random

import lz4.block
import numpy as np
import pytest

from shardpress.cuda.device import address_of
from shardpress.native import steps
from tests.codecs.numeric.test_numeric_on_cpu import SANITIZERS, mutated, run_apart
from tests.emulator import sanitizer_environment

pytestmark = pytest.mark.long


def run_step(step, *arguments):
    return steps.for_each(step, 1, *arguments, library=steps.codecs_library())[0]


def row_of(buffer):
    return np.array([address_of(buffer)]), np.array([buffer.size])


def alone(data):
    return np.frombuffer(data, np.uint8).copy()


def exercise(turns):
    rng = random.Random(0)
    for _ in range(turns):
        content = b"".join(
            rng.randbytes(rng.randint(1, 40)) * rng.choice([1, 1, 2, 9]) for _ in range(rng.randint(1, 6))
        )
        sound, out = lz4.block.compress(content, store_size=False), np.empty(len(content), np.uint8)
        for stored in map(alone, (mutated(sound, rng), sound[: rng.randint(1, len(sound))], sound)):
            nbytes = run_step("decode_lz4", *row_of(out), *row_of(stored))
            run_step("fletcher32_holds", *row_of(stored))
        assert out[:nbytes].tobytes() == content

        width, source = rng.randint(1, 17), alone(content)
        run_step("unshuffle_bytes", *row_of(out), width, row_of(source)[0])
        block = alone(rng.randbytes(8 * width * rng.randint(1, 9)))
        run_step("unshuffle_bits", *row_of(block), width, np.empty_like(block))

        frame, count = alone(bytes(rng.choices([0, 0, 0, 0, 3, 255], k=rng.randint(1, 30)))), rng.randint(1, 4)
        blocks = [np.full(count, value) for value in (3, 0, frame.size, rng.randrange(4))]
        offsets, sizes, _ = found = np.zeros((3, count), np.int64)
        run_step("follow_chain", frame, np.array([0, count]), rng.randint(0, frame.size), *blocks, *found)
        assert (sizes >= 0).all() and (offsets + sizes <= frame.size).all()
    print("done", flush=True)
    run_step("fletcher32_holds", row_of(source)[0], np.array([source.size + 8]))


def test_no_step_leaves_its_buffers(tmp_path):
    library = steps.codecs_library()
    path = dataclasses.replace(library, flags=library.flags + SANITIZERS).build(tmp_path / "sanitized.so")
    result = run_apart(path, f"from {__name__} import exercise; exercise(5000)", env=sanitizer_environment())
    # The overrun at the end shows that the sanitizer works.
    assert result.stdout == "done\n" and "heap-buffer-overflow" in result.stderr, result.stderr[-3000:]
