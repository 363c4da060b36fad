"""Feed every decoder damaged chunks, with no checksum in the way. Made to be run under a sanitizer:

compute-sanitizer --report-api-errors no python -m tests.support.mutation gpu --count 100000
"""

import argparse
import dataclasses
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import shardpress as sp
from shardpress.codecs.numeric import NumericCodec
from shardpress.codecs.registry import CODECS
from shardpress.cuda.device import HOST
from tests.support import backends, number_samples, samples, sparse
from tests.support.formats.deflate_writer import random_stream
from tests.support.formats.numeric_writer import random_chunk
from tests.support.formats.zstd_random import RandomFrames

BACKENDS = ["cpu", "emulator", "emulator-blocks", "emulator-planned", "gpu", "gpu-warps", "gpu-blocks", "gpu-planned"]
ROUND = 5000
SCATTERED_SHARE = 10
CRAFTED_STREAMS = 200
# From a seed to a stream, in modes that no encoder uses, and its content.
CRAFTERS = {"zstd": lambda seed: RandomFrames(seed).case(), "deflate": random_stream}
# Between them they reach every kernel, mapping and item size.
TYPED_CODECS = [
    *(sp.get_codec("ans", dtype=dtype) for dtype in ("fp8", ">float32", "float64")),
    sp.get_codec("bitpack", dtype="float16", error_bound=0.1),
    sp.get_codec("bitpack", dtype="float64", phase=3, relative_error=0.01),
    *(sp.get_codec("cascaded", dtype=dtype, level=2) for dtype in (">int16", "float32", "float64")),
]
# Nearly all damage to these shows.
CHECKSUMMED = ("zlib", "gzip")

# Faults to put into a copy of a decoder, to show that the test would catch them.
PLANTS = {
    "write": ("lz4", "lz/sequence_copier.cuh", "end > capacity_ ||", "end > capacity_ + 1 ||"),
    "read": ("zstd", "primitives/input.cuh", "at + WORD_NBYTES <= nbytes ?", "at < nbytes ?"),
}


def mutate(rng, chunk, others):
    data = bytearray(chunk)
    for _ in range(rng.integers(1, 4)):
        at, length = int(rng.integers(len(data) + 1)), int(rng.choice([1, 2, 3, 8, 40, 600]))
        match rng.integers(7):
            case 0 | 1 if at < len(data):
                data[at] ^= 1 << int(rng.integers(8))
            case 2:
                data[at : at + length] = bytes([rng.choice([0x00, 0x0F, 0xF0, 0xFF])]) * length
            case 3:
                data[at : at + length] = rng.bytes(length)
            case 4:
                del data[at : at + length]
            case 5:
                del data[at:]
            case _:
                other = others[rng.integers(len(others))]
                data[at:] = other[rng.integers(len(other)) :][:4096]
    return bytes(data)


def damaged_chunks(rng, originals, encoded, count):
    """The chunks, and slots that are mostly exact, and otherwise short or roomy."""
    picks = rng.integers(len(encoded), size=count).tolist()
    chunks = [mutate(rng, encoded[pick], encoded) for pick in picks]
    slack = rng.choice([0, 0, 0, -1, -40, 1, 1000], count).tolist()
    return chunks, [max(len(originals[pick]) + extra, 0) for pick, extra in zip(picks, slack, strict=True)]


def sound_chunks(codec, device, rng):
    """From both the device's encoder and the CPU's, and crafted ones."""
    if isinstance(codec, NumericCodec):
        return sound_chunks_of_numbers(codec, device, rng)
    originals = samples.chunks_of([*rng.integers(0, 4096, 39).tolist(), 20_000])
    encoded = backends.encode(codec, device, originals) + backends.encode(codec, HOST, originals)
    crafted = list(map(CRAFTERS[codec.name], range(CRAFTED_STREAMS))) if codec.name in CRAFTERS else []
    return originals * 2 + [content for _, content in crafted], encoded + [frame for frame, _ in crafted]


def sound_chunks_of_numbers(codec, device, rng):
    originals = number_samples.chunks_of(codec, [*rng.integers(0, 6000, 9).tolist(), 20_000])
    encoded = backends.encode(codec, device, originals) + backends.encode(codec, HOST, originals)
    if codec.name == "sparse24":
        encoded += backends.encode(
            codec, HOST, [sparse.masked(4 * size, codec.dtype or "int8").tobytes() for size in range(300)]
        )
    elif codec.name in ("ans", "bitpack", "cascaded"):
        encoded += [random_chunk(codec, seed)[0] for seed in range(CRAFTED_STREAMS // 4)]
    return backends.decode(codec, HOST, encoded, [codec.max_chunk_size // 64] * len(encoded)), encoded


def run(codec, device, count):
    rng, outcomes = np.random.default_rng(count), Counter()
    originals, encoded = sound_chunks(codec, device, rng)
    for first in range(0, count, ROUND):
        chunks, capacities = damaged_chunks(rng, originals, encoded, min(ROUND, count - first))
        results = backends.decode(codec, device, chunks, capacities)
        for result, on_cpu in zip(results, backends.decode(codec, HOST, chunks, capacities), strict=True):
            outcomes["refused" if isinstance(result, sp.Status) else "decoded"] += 1
            # Of our own formats, both must also refuse the same chunks.
            assert result == on_cpu or (sp.Status.CORRUPT in (result, on_cpu) and not isinstance(codec, NumericCodec))
        if device.runs_kernels:
            some = len(chunks) // SCATTERED_SHARE
            assert (
                backends.run_scattered(codec.decode_batch, device, chunks[:some], capacities[:some]) == results[:some]
            )

    assert backends.decode(codec, device, encoded, [len(chunk) for chunk in originals]) == originals
    assert outcomes["refused"] > count // 50, outcomes
    assert outcomes["decoded"] > count // 50 or codec.name in CHECKSUMMED, outcomes
    return outcomes


def plant(fault, folder):
    codec_name, name, sound, broken = PLANTS[fault]
    codec = CODECS[codec_name]
    home = codec._decode_kernel.source.parent
    copy = Path(shutil.copytree(home.parent, folder / "codecs"))
    assert sound in (copy / name).read_text()
    (copy / name).write_text((copy / name).read_text().replace(sound, broken))
    for source in (copy / home.name).glob("*decode.cu"):
        source.write_text(f"{source.read_text()}// {broken}\n")  # the caches do not look at copied headers
    codec._decode_kernel = dataclasses.replace(codec._decode_kernel, source=copy / home.name / "decode.cu")
    return sp.get_codec(codec_name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=BACKENDS)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--codecs", nargs="+", choices=CODECS, default=CODECS)
    parser.add_argument("--plant", choices=PLANTS)
    options = parser.parse_args()
    if options.backend.endswith("planned"):
        backends.plan_every_frame()
    with tempfile.TemporaryDirectory() as folder:
        codecs = [
            codec
            for codec in (*map(backends.codec_for_any_data, CODECS), *TYPED_CODECS)
            if codec.name in options.codecs
        ]
        for codec in [plant(options.plant, Path(folder))] if options.plant else codecs:
            print(codec, dict(run(codec, backends.device_named(options.backend), options.count)))


if __name__ == "__main__":
    main()
