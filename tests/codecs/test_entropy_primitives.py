"""The Huffman builder against an exhaustive search, and the bit writer against Python's integers."""

import heapq
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from shardpress.cuda.device import Kernel, address_of
from tests.support.backends import CANARY

PROBES = Path(__file__).with_name("entropy_probes.cu")


@pytest.fixture
def launch(backend):
    """Runs a probe on copies of the arrays among its arguments, and returns them."""
    if not backend.runs_kernels:
        pytest.skip("these are kernels only")

    def run(name, threads, blocks, *arguments, skews=None):
        with backend.activate():
            arrays = {i: backend.from_host(a) for i, a in enumerate(arguments) if isinstance(a, np.ndarray)}
            fields = [
                address_of(arrays[i]) + (skews or {}).get(i, 0) if i in arrays else a for i, a in enumerate(arguments)
            ]
            backend.launch(Kernel(PROBES, f"{name}_by_{threads}", threads), blocks, fields)
            return [backend.to_host(array) for array in arrays.values()]

    return run


def least_bits(counts, max_bits):
    """Tries every number of leaves at every depth, the most frequent symbols first."""
    used = np.sort(counts[counts > 0])[::-1].astype(float)
    unplaced_bits = np.append(np.cumsum(used[::-1])[::-1], 0)
    # By the symbols placed so far, and the free nodes at this depth. More nodes than symbols are of no use.
    best = np.full((len(used) + 1, len(used) + 1), np.inf)
    best[0, 1] = 0
    for _ in range(max_bits):
        deeper = np.full_like(best, np.inf)
        for nodes in range(len(best)):
            doubled = min(2 * nodes, len(used))
            deeper[:, doubled] = np.minimum(deeper[:, doubled], best[:, nodes] + unplaced_bits)
        for placed in range(len(used)):
            deeper[placed + 1, :-1] = np.minimum(deeper[placed + 1, :-1], deeper[placed, 1:])
        best = deeper
    return best[-1].min()


def unlimited_bits(counts):
    weights, total = sorted(counts[counts > 0].tolist()), 0
    while len(weights) > 1:
        joined = heapq.heappop(weights) + heapq.heappop(weights)
        heapq.heappush(weights, joined)
        total += joined
    return total


@pytest.mark.parametrize(
    ("symbols", "max_bits", "threads"), [(32, 7, 32), (256, 11, 32), (288, 15, 32), (288, 15, 512)]
)
def test_code_lengths_are_complete_limited_and_optimal(launch, symbols, max_bits, threads):
    rng = np.random.default_rng(symbols)
    fibonacci = [round(1.618034**n / 5**0.5) for n in range(1, 31)]
    shapes = [[1, 1], [1, (1 << 23) - 2], [5, 5, 5], [7] * symbols, [7] * (symbols - 1), fibonacci]
    shapes += [[*fibonacci[:24], *[1] * (symbols - 24)], 1 << np.arange(22)]
    shapes += [np.exp(rng.uniform(0, spread, rng.integers(2, symbols + 1))) for spread in (1, 3, 6, 9, 10) * 4]
    counts = np.array([rng.permutation(np.pad(shape, (0, symbols - len(shape)))) for shape in shapes], np.uint32)

    _, lengths = launch(
        f"lengths_{symbols}_{max_bits}", threads, len(counts), counts, np.full(counts.shape, CANARY, np.uint8), 0
    )
    assert ((lengths > 0) == (counts > 0)).all() and lengths.max() == max_bits
    assert all(sum(Fraction(1, 2 ** int(length)) for length in row if length) == 1 for row in lengths)
    bits = (counts.astype(np.int64) * lengths).sum(axis=1).tolist()
    assert bits == [least_bits(row, max_bits) for row in counts]
    needed_the_limit = [ours > unlimited_bits(row) for ours, row in zip(bits, counts, strict=True)]
    assert any(needed_the_limit) and not all(needed_the_limit)


@pytest.mark.parametrize("skew", range(4))
@pytest.mark.parametrize("most_bits", [0, 1, 9, 48])
@pytest.mark.parametrize("threads", [32, 96])
def test_bits_are_packed_lowest_first_and_stop_at_the_capacity(launch, skew, most_bits, threads):
    rng, rounds = np.random.default_rng(most_bits), 5
    counts = rng.integers(0, most_bits + 1, rounds * 2 * threads).astype(np.uint64)
    counts[2 * threads : 4 * threads] = most_bits
    values = rng.integers(0, 1 << 62, len(counts)).astype(np.uint64) & ((np.uint64(1) << counts) - np.uint64(1))
    starts = (np.cumsum(counts) - counts).tolist()
    stream = sum(value << start for value, start in zip(values.tolist(), starts, strict=True))
    expected = stream.to_bytes(-(-int(counts.sum()) // 8), "little")

    for capacity in {0, 1, 2, 5, max(len(expected) - 1, 0), len(expected), len(expected) + 9}:
        room, nbytes = np.full(len(expected) + 32, CANARY, np.uint8), np.zeros(1, np.uint64)
        *_, room, nbytes = launch(
            "write_bits", threads, 1, values, counts, rounds, room, capacity, nbytes, skews={3: 4 + skew}
        )
        assert nbytes[0] == len(expected)
        assert room.tobytes() == (bytes([CANARY] * (4 + skew)) + expected[:capacity]).ljust(len(room), bytes([CANARY]))
