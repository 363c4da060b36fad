"""Weights that drift, and a decoder of deltas that follows docs/format-numbers.md and uses no code of ours."""

import io
import itertools

import ml_dtypes
import numpy as np

import shardpress as sp
from tests.support.formats.specification import Reader

BF16 = np.dtype(ml_dtypes.bfloat16)
MANTISSA_BITS = {"float8_e4m3": 3, "float8_e5m2": 2, "bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


def drifting(count, rate, dtype=BF16, seed=0):
    """Yield weights without end. Each step moves a master copy by about `rate`, as an optimiser does."""
    rng = np.random.default_rng(seed)
    master = rng.normal(0, 0.1, count)
    while True:
        yield (master * 1000 if np.dtype(dtype).kind in "iu" else master).astype(dtype)
        master = master + rng.normal(0, rate, count)


def states(sizes, rate=1e-4, seed=0):
    """Yield dicts of such weights."""
    runs = {name: drifting(count, rate, seed=seed + number) for number, (name, count) in enumerate(sizes.items())}
    while True:
        yield {name: next(run) for name, run in runs.items()}


def bits_of(state):
    return {name: array.tobytes() for name, array in state.items()}


def loaded(at=None, dest="run", **options):
    return bits_of(sp.open(dest, at=at, **options).load())


def shards_of(dest="run"):
    """The rows of the plain shards, and of the deltas."""
    shards = list(Reader(dest).shards())
    return [own for own in shards if not own.get("base")], [own for own in shards if own.get("base")]


def decode_chunk(chunk, base, dtype):
    """`dtype` is the name in the recipe."""
    file = io.BytesIO(chunk)

    def number(nbytes):
        return int.from_bytes(file.read(nbytes), "little")

    kind, mode, size = number(1), number(1), number(3)
    if mode == 0:
        return file.read()
    width, order = 1 << (kind & 3), "big" if kind & 16 else "little"
    bits, count = 8 * width, size // width
    trail = file.read(size % width)
    if mode == 2:
        assert not file.read()
        return base[: count * width] + trail
    counts, tables = [number(4) for _ in range(4)], []
    for _ in range(16 if kind >> 2 & 3 else 1):
        present = number(bits // 4)
        stored = {token: number(1) for token in range(2 * bits) if present >> token & 1}
        known = {token: byte if byte <= 128 else 4 * byte - 384 for token, byte in stored.items() if byte != 255}
        frequencies = {token: known.get(token, 1024 - sum(known.values())) for token in stored}
        tables.append([(token, own, offset) for token, own in frequencies.items() for offset in range(own)])
    rows = -(-count // 256)
    bases = [int.from_bytes(base[at * width :][:width], order) for at in range(count)] + [0] * (rows * 256 - count)
    shift, items = MANTISSA_BITS.get((dtype or "").lstrip(">"), 0), []
    for strand in range(mode):
        words, states = [number(2) for _ in range(counts[strand])], [number(4) for _ in range(32)]
        for step in range(strand * rows // mode * 8, (strand + 1) * rows // mode * 8):
            own = bases[32 * step : 32 * step + 32]
            slots = [tables[(b >> shift) % len(tables)][x % 1024] for b, x in zip(own, states, strict=True)]
            states = _refilled([f * (x // 1024) + at for (_, f, at), x in zip(slots, states, strict=True)], words)
            raws = [0] * 32
            for first in range(0, bits - 1, 15):
                takes = [min(max(token % bits - first, 0), 15) for token, _, _ in slots]
                raws = [raw | x % 2**take << first for raw, x, take in zip(raws, states, takes, strict=True)]
                states = _refilled([x >> take for x, take in zip(states, takes, strict=True)], words)
            for b, (token, _, _), raw in zip(own, slots, raws, strict=True):
                length = token % bits
                difference = raw if 2 * raw >= 2**length else raw - 2**length + 1
                items.append((b + difference + token // bits * 2 ** (bits - 1)) % 2**bits)
        assert (words, states) == ([], [1 << 15] * 32)
    assert not file.read()
    return b"".join(item.to_bytes(width, order) for item in itertools.islice(items, count)) + trail


def _refilled(states, words):
    return [x if x >= 1 << 15 else x * 65536 + words.pop() for x in states[::-1]][::-1]
