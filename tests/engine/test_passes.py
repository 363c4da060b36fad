"""Filtered and lossy recipes through a lane."""

import itertools
import zlib

import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.bitpack import Bitpack
from shardpress.cuda.device import HOST
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.lane import USES_BEFORE_RECORDING
from shardpress.engine.recipe import Recipe
from tests.support.formats.filtered import filtered
from tests.support.lanes import decode, encode, lane_on
from tests.support.stock import through

CHUNK_SIZE = 1024
CHAINS = [["shuffle"], ["delta", "bitshuffle"], ["delta", "delta", "shuffle"]]
DATA = np.cumsum(np.random.default_rng(0).integers(0, 9, 600)).astype("<u4").tobytes()[:-1]


def buffers_of(lane):
    return {key: buffer.size for buffers in lane._buffers.values() for key, buffer in buffers.items()}


def chunks_of(data):
    return [data[at : at + CHUNK_SIZE] for at in range(0, len(data), CHUNK_SIZE)]


@pytest.mark.parametrize("chain", CHAINS, ids="+".join)
@pytest.mark.parametrize("codec", ["zstd", "lz4", "gzip", "snappy", "ans"])
def test_filtered_chunks_come_back_with_the_checksums_of_the_users_bytes(codec, chain, backend):
    recipe = Recipe.from_options(codec, CHUNK_SIZE, chain).with_items("uint32", 1)
    data = b"!" + DATA + np.random.default_rng(1).bytes(2 * CHUNK_SIZE)  # a container stores noise as it is
    records, table = encode(lane_on(backend), recipe, data)
    assert table.checksums == list(map(zlib.crc32, chunks_of(data)))
    for device in (backend, HOST):
        assert decode(lane_on(device), recipe, records, table) == (data, [])


@pytest.mark.parametrize("chain", CHAINS, ids="+".join)
def test_stock_zstd_gives_the_filtered_chunks(chain, backend):
    recipe = Recipe.from_options("zstd", CHUNK_SIZE, chain).with_items(">int16")
    expected = chunks_of(DATA)
    for name in chain:
        expected = [filtered(chunk, name, ">i2") for chunk in expected]
    assert through("zstd -d", encode(lane_on(backend), recipe, DATA)[0]) == b"".join(expected)


@pytest.mark.parametrize("chain", CHAINS[:2], ids="+".join)
def test_bytes_that_are_on_the_device_are_filtered_there(chain, backend):
    recipe, lane = Recipe.from_options("lz4", CHUNK_SIZE, chain).with_items("uint32"), lane_on(backend)

    def source_of(data):
        return pipeline.Source(lambda offset, buffer: backend.copy(buffer, data[offset:]), backend)

    with backend.activate():
        source, sizes = backend.from_host(np.frombuffer(DATA, np.uint8)), ChunkTable.covering(len(DATA), CHUNK_SIZE)
        [(table, records)] = pipeline.encode(lane, recipe, sizes, source_of(source), backend)
        [decoded] = pipeline.decode(lane, recipe, table, source_of(records.copy()), backend)
        assert backend.to_host(decoded.data).tobytes() == backend.to_host(source).tobytes() == DATA
    assert not decoded.damaged() and ("staging", True) not in buffers_of(lane)


@pytest.mark.parametrize("piece_nbytes", [1, 2500, 1 << 20])
def test_neither_batches_nor_pieces_change_the_bytes(piece_nbytes, backend):
    recipe, data = Recipe.from_options("lz4", CHUNK_SIZE), DATA * 5 + np.random.default_rng(0).bytes(9000)
    lane, (records, table) = lane_on(backend, 8 * CHUNK_SIZE), encode(lane_on(backend), recipe, data)
    lane.piece_nbytes = piece_nbytes
    in_pieces = encode(lane, recipe, data)
    assert in_pieces[0] == records and np.array_equal(in_pieces[1].columns, table.columns)
    assert decode(lane, recipe, records, table) == (data, [])


def test_recorded_passes_share_a_lane_and_filters_take_no_memory(backend):
    plain, lane = Recipe.from_options("lz4", CHUNK_SIZE), lane_on(backend)
    decode(lane, plain, *encode(lane, plain, DATA))
    reserved = buffers_of(lane)
    for turn in range(USES_BEFORE_RECORDING + 2):
        for chain in CHAINS:
            recipe, data = Recipe.from_options("lz4", CHUNK_SIZE, chain).with_items("uint32"), DATA[turn:]
            assert decode(lane, recipe, *encode(lane, recipe, data)) == (data, [])
    assert buffers_of(lane) == reserved


@pytest.mark.parametrize("chain", CHAINS[:2], ids="+".join)
def test_a_damaged_or_short_chunk_spoils_no_other(chain, backend):
    recipe, lane = Recipe.from_options("zstd", CHUNK_SIZE, chain).with_items("uint64", 5), lane_on(backend)
    records, table = encode(lane, recipe, DATA)
    first, middle, last = (records[start:end] for start, end in itertools.pairwise(table.bounds[1]))
    for other in (bytes(len(middle)), encode(lane, recipe, DATA[:3])[0], encode(lane, recipe, DATA[:300])[0]):
        columns = table.columns.copy()
        columns[[1, 3], 1] = len(other), zlib.crc32(other)
        data, damaged = decode(lane, recipe, first + other + last, ChunkTable(columns))
        assert damaged == [1] and chunks_of(data)[::2] == chunks_of(DATA)[::2]


@pytest.mark.parametrize(("noise_nbytes", "longest"), [(0, 16), (CHUNK_SIZE, 8)])
def test_a_check_takes_longer_batches_if_their_records_fit_one(noise_nbytes, longest, backend):
    recipe, rng = Recipe.from_options("lz4", CHUNK_SIZE), np.random.default_rng(2)
    data = b"".join(rng.bytes(noise_nbytes).ljust(CHUNK_SIZE, bytes([number])) for number in range(32))
    records, table = encode(lane_on(HOST), recipe, data)
    damaged = np.frombuffer(records, np.uint8).copy()
    damaged[table.bounds[1, 30] - 1] ^= 1
    lane = lane_on(backend, 8 * CHUNK_SIZE)
    assert decode(lane, recipe, damaged, table, to=None)[1] == [29]
    assert {count for _, _, count, _ in lane._passes} == {longest}
    assert buffers_of(lane).get(("staging", True), 0) <= lane.batch_nbytes


def test_another_filter_than_the_writers_fails_the_checksums(backend):
    recipe, lane = Recipe.from_options("lz4", CHUNK_SIZE, "shuffle"), lane_on(backend)
    records, table = encode(lane, recipe.with_items("uint32"), DATA)
    assert decode(lane, recipe.with_items("uint16"), records, table)[1] == [0, 1, 2]


def test_a_lossy_chunks_checksum_is_of_what_a_reader_gets(backend, other_backend):
    recipe = Recipe.from_options(sp.get_codec("bitpack", dtype="float32", error_bound=0.01), CHUNK_SIZE)
    lane = lane_on(backend)
    for turn in range(USES_BEFORE_RECORDING + 2):
        values = np.sin(np.arange(700 + turn, dtype=np.float32) / (50 + turn))
        records, table = encode(lane, recipe, values.tobytes())
        data, damaged = decode(lane_on(other_backend), recipe, records, table)
        assert not damaged and table.checksums == list(map(zlib.crc32, chunks_of(data)))
        assert 0 < np.abs(np.frombuffer(data, np.float32) - values).max() <= 0.01


def test_a_lossy_batch_fails_if_it_does_not_decode(backend, monkeypatch):
    def decode_with_a_cut_record(codec, chunks, out):
        chunks.sizes[1:2] -= 1
        sp.Codec._decode(codec, chunks, out)

    monkeypatch.setattr(Bitpack, "_decode", decode_with_a_cut_record)
    recipe = Recipe.from_options(sp.get_codec("bitpack", dtype="float32", relative_error=0.01), CHUNK_SIZE)
    with pytest.raises(sp.DeviceError, match="cannot decode what it wrote"):
        encode(lane_on(backend), recipe, np.linspace(1, 2, 700, dtype=np.float32).tobytes())
