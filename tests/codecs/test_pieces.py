"""Cuts against their definition, and digests against the reference BLAKE3."""

import functools
import itertools

import numpy as np
import pytest
from blake3 import blake3

import shardpress as sp
from shardpress.codecs.batch import starts_of
from shardpress.codecs.pieces import SLICE_NBYTES, TILE_NBYTES
from shardpress.cuda.device import HOST, address_of
from shardpress.engine import pieces
from shardpress.engine.pieces import LOOKBACK_NBYTES, copy_pieces, find_cuts, hash_pieces
from shardpress.engine.pieces import MAX_PIECE_NBYTES as MAX
from shardpress.engine.pieces import MIN_PIECE_NBYTES as MIN
from shardpress.native.build import CODECS
from tests.codecs.numeric.test_numeric_on_cpu import RUNNABLE, Fenced
from tests.support.backends import CANARY, device_named, in_exact_allocation
from tests.support.lanes import lane_on

WINDOW, LIMIT = 32, 1 << 14


def finalised(value):
    value = (value ^ value >> 16) * 0x85EBCA6B % 2**32
    value = (value ^ value >> 13) * 0xC2B2AE35 % 2**32
    return value ^ value >> 16


GEAR = np.array([finalised(byte + 1) for byte in range(256)], np.uint32)


@pytest.fixture(
    params=[
        *(pytest.param(library, id=library.name) for library in RUNNABLE),
        pytest.param("emulator", marks=pytest.mark.emulator),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ]
)
def lane(request, monkeypatch):
    if request.param in CODECS:
        monkeypatch.setattr(pieces, "codecs_library", lambda: request.param)
    lane = lane_on(HOST if request.param in CODECS else device_named(request.param))
    with lane.device.activate(lane.stream):
        yield lane


def noise(nbytes, seed=0):
    return np.random.default_rng(seed).integers(0, 256, nbytes, np.uint8)


def placed(lane, data, skew=0):
    """Put the data on the device, `skew` bytes into an allocation that ends where it ends."""
    padded = np.concatenate([np.zeros(skew, np.uint8), data])
    on_device = (in_exact_allocation(lane.device, padded) if lane.device.runs_kernels else padded)[skew:]
    assert not data.size or address_of(on_device) % 16 == skew % 16
    return on_device


def candidates_in(data):
    if len(data) < WINDOW:
        return []
    gears = GEAR[data]
    hashes = sum(gears[WINDOW - 1 - k : len(data) - k] << k for k in range(WINDOW))
    return (np.flatnonzero(hashes < LIMIT) + WINDOW).tolist()


def cuts_in(data):
    return [
        position for before, position in itertools.pairwise([-MIN, *candidates_in(data)]) if position - before >= MIN
    ]


@functools.cache
def window():
    """Return 32 bytes that make a candidate of their end, and between zeros of no other position."""
    data = noise(1 << 20)
    windows = (data[end - WINDOW : end] for end in candidates_in(data))
    return next(found for found in windows if candidates_in(np.pad(found, WINDOW)) == [2 * WINDOW])


def planted(nbytes, positions):
    data = np.zeros(WINDOW + nbytes, np.uint8)
    for position in positions:
        data[position : position + WINDOW] = window()
    return data[WINDOW:]


def assert_digests(lane, data, on_device, starts, sizes):
    found = hash_pieces(lane, on_device, np.array(starts, np.int64), np.array(sizes, np.int64))
    expected = [blake3(data[start : start + size].data).digest() for start, size in zip(starts, sizes, strict=True)]
    assert found.dtype == np.uint8 and found.shape == (len(sizes), 32) and list(map(bytes, found)) == expected


def test_no_run_of_one_byte_has_a_candidate():
    assert not any(candidates_in(np.full(WINDOW, byte, np.uint8)) for byte in range(256))


@pytest.mark.parametrize("kind", ["random", "low entropy", "constant", "short period", "long period"])
@pytest.mark.long
def test_cuts_follow_the_definition(lane, kind):
    data = {
        "random": lambda: noise(2_000_003, 1),
        "low entropy": lambda: noise(2_000_003, 2) % 2,
        "constant": lambda: np.full(100_000, 255, np.uint8),
        "short period": lambda: np.resize(np.append(window(), np.uint8(7)), 100_000),
        "long period": lambda: np.resize(np.append(noise(MIN), window()), 300_000),
    }[kind]()
    cuts = find_cuts(lane, placed(lane, data, 5))
    assert cuts.dtype == np.int64 and cuts.tolist() == cuts_in(data) and (cuts.size or kind == "constant")


@pytest.mark.parametrize("skew", [0, 1, 15])
def test_candidates_at_the_edges_of_tiles_rows_and_lanes_are_found(lane, skew):
    steps = [-16, -15, -1, 0, 1, 2, 15, 31, 32, 33, 1023, 1024, 1025, 1055]
    positions = [2 * number * TILE_NBYTES + step - skew for number, step in enumerate(steps, 1)]
    assert find_cuts(lane, placed(lane, planted(positions[-1] + 9, positions), skew)).tolist() == positions


@pytest.mark.parametrize("first", [100, TILE_NBYTES, TILE_NBYTES + 1])
def test_a_candidate_prevents_a_cut_for_the_least_size_even_if_it_is_no_cut(lane, first):
    positions = np.cumsum([first, MIN - 1, MIN, 64, MIN - 1, MIN + 1, 40, 40, MIN]).tolist()
    data = planted(positions[-1], positions)
    assert candidates_in(data) == positions
    assert find_cuts(lane, placed(lane, data)).tolist() == [positions[number] for number in (0, 2, 5, 8)]


def test_cuts_at_either_end_in_exact_allocations(lane):
    for skew, nbytes in zip(itertools.cycle([0, 3, 15]), [0, 1, 31, 32, 33, 47, 1024, MIN - 3, MIN - 2, MIN, MIN + 1]):
        assert find_cuts(lane, placed(lane, planted(nbytes, [nbytes]), skew)).tolist() == [nbytes] * (nbytes >= WINDOW)
    for position in (31, 32, 33):
        data = planted(100, [position])
        assert find_cuts(lane, placed(lane, data, 9)).tolist() == [position] * (position >= WINDOW)


def test_the_bytes_around_the_data_make_no_candidate(lane):
    data = placed(lane, planted(200, [34, 150]))
    assert find_cuts(lane, data[3:149]).tolist() == []
    assert find_cuts(lane, data[2:149]).tolist() == [32]


def test_a_cut_depends_only_on_the_bytes_just_before_it(lane):
    data = noise(400_000, 3)
    for end in np.random.default_rng(4).integers(WINDOW, len(data), 12):
        data[end - WINDOW : end] = window()
    data = placed(lane, data)
    cuts = find_cuts(lane, data)
    assert len(cuts) > 2
    for shift in (1, 7, 16, 1000, TILE_NBYTES - 1, int(cuts[-1]) - LOOKBACK_NBYTES):
        shifted, first = find_cuts(lane, data[shift:]) + shift, shift + LOOKBACK_NBYTES
        assert shifted[shifted >= first].tolist() == cuts[cuts >= first].tolist()


def test_digests_around_every_block_leaf_and_tree_boundary(lane):
    leaves = [*range(2, 35), 63, 64, 65, 127, 128, 255, 256, 257, 384, 512, 1024, 1536]
    edges = [*range(192, 2048, 64), *(1024 * count for count in leaves)]
    sizes = [*range(1, 131), *(edge + step for edge in edges for step in (-1, 0, 1)), MAX - 1024, MAX - 1, MAX]
    data = noise(MAX + len(sizes))
    assert_digests(lane, data, placed(lane, data), range(len(sizes)), sizes)


def test_digests_at_every_alignment_in_exact_allocations(lane):
    for skew, size in itertools.product(range(16), [1, 63, 64, 81, 1024, 2049, 17_500]):
        data = noise(size, skew)
        assert_digests(lane, data, placed(lane, data, skew), [0, size - 1], [size, 1])


def test_digests_of_many_small_pieces_among_large_ones(lane, monkeypatch):
    monkeypatch.setattr(pieces, "_MAX_PARENT_BLOCKS", 3)
    sizes = (20_480 ** np.random.default_rng(5).random(3000)).astype(np.int64)
    sizes[::700] = 300_001
    data = noise(sizes.sum())
    assert_digests(lane, data, placed(lane, data, 3), starts_of(sizes), sizes)


def test_the_caller_owns_the_digests(lane):
    data = placed(lane, noise(100))
    digests = hash_pieces(lane, data, np.array([0]), np.array([100]))
    hash_pieces(lane, data, np.array([1]), np.array([99]))
    assert digests.tobytes() == blake3(noise(100).data).digest()


@pytest.mark.parametrize("at_end", [False, True])
def test_nothing_is_read_from_the_pages_around_the_data(lane, at_end):
    if lane.device.ordinal >= 0:
        pytest.skip("only host memory can be fenced")
    fenced = Fenced()
    for size in (1, 31, 63, 65, 1025, 40_001):
        data = fenced.holding(planted(size, [size]).tobytes(), at_end)
        assert find_cuts(lane, data).tolist() == cuts_in(data)
        assert_digests(lane, data, data, [0], [size])


def test_copies_one_after_another_in_exact_allocations(lane):
    sizes = np.array([*range(100), SLICE_NBYTES - 1, SLICE_NBYTES, 0, 0, SLICE_NBYTES + 1, MAX + 1, 5000])
    data, starts, offsets = noise(sizes.sum()), starts_of(sizes), starts_of(sizes[::-1] + 3)[::-1]
    expected = np.full((sizes + 3).sum() - 3, CANARY, np.uint8)
    on_device, out = placed(lane, data, 1), placed(lane, expected, 2)
    for part in (slice(0, None, 2), slice(1, None, 2), slice(0, 1)):
        copy_pieces(lane, on_device, starts[part], sizes[part], out, offsets[part])
    for start, size, offset in zip(starts, sizes, offsets, strict=True):
        expected[offset : offset + size] = data[start : start + size]
    assert np.array_equal(lane.device.to_host(out), expected)


@pytest.mark.emulator
def test_no_table_is_overwritten_while_its_copy_is_queued(monkeypatch):
    device, queue = device_named("emulator"), []
    lane, copy, launch = lane_on(device), device.copy, device.launch
    monkeypatch.setattr(device, "copy", lambda *given: queue.append(functools.partial(copy, *given)))
    monkeypatch.setattr(device, "launch", lambda *given: queue.append(functools.partial(launch, *given)))
    monkeypatch.setattr(device, "wait", lambda: [queue.pop(0)() for _ in list(queue)])
    data, out = noise(300), np.zeros(300, np.uint8)
    for _ in range(2):  # the first round waits anyway, since it allocates
        out[:] = 0
        for start in np.array([[0], [100], [200]]):
            copy_pieces(lane, data, start, np.array([100]), out, start)
        assert_digests(lane, data, out, [0], [300])


def test_there_may_be_no_pieces(lane):
    data, none = lane.device.empty(0), np.empty(0, np.int64)
    assert hash_pieces(lane, data, none, none).shape == (0, 32)
    copy_pieces(lane, data, none, none, data, none)


def test_a_piece_outside_its_buffer_or_of_a_wrong_size_is_refused(lane):
    data, zero = lane.device.empty(MAX + 1), np.array([0])
    outside = np.array([(-1, 1), (MAX, 2), (2**63 - 1, 1), (0, -1)])
    for start, size in [*outside, (0, 0), (0, MAX + 1)]:
        with pytest.raises(sp.UsageError):
            hash_pieces(lane, data, np.array([start]), np.array([size]))
    for start, size in outside[:, :, None]:
        for starts, offsets in ((start, zero), (zero, start)):
            with pytest.raises(sp.UsageError):
                copy_pieces(lane, data, starts, size, data, offsets)


@pytest.mark.slow
def test_data_past_4_gib(lane):
    if lane.device.label == "emulator":
        pytest.skip("the emulator would take too long")
    far, tail = 2**32 - 50_000, planted(200_000, [50_000, 150_001])
    data = (
        np.zeros_like(lane.device.empty(far + tail.size))
        if lane.device.runs_kernels
        else np.zeros(far + tail.size, np.uint8)
    )
    data[far:] = lane.device.from_host(tail)
    assert find_cuts(lane, data).tolist() == [far + 50_000, far + 150_001]
    starts, sizes = np.array([far, far + 100_000]), np.array([60_000, 60_000])
    copy_pieces(lane, data, starts[:1], sizes[:1], data, starts[1:])
    assert list(map(bytes, hash_pieces(lane, data, starts, sizes))) == [blake3(tail[:60_000].data).digest()] * 2
