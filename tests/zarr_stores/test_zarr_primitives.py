"""The primitives that only Zarr's records use."""

import zlib
from itertools import pairwise

import google_crc32c
import numpy as np

import shardpress as sp
from shardpress.codecs.containers.zarr_chunks import ZarrChunks
from shardpress.codecs.primitives.copy_chunks import copy_chunks
from shardpress.engine.recipe import Recipe
from tests.support import arrays
from tests.support.backends import CANARY, batch_of
from tests.support.lanes import decode, encode, lane_on

CHUNKS = [arrays.noise((size,), "u1", size).tobytes() for size in (0, 1, 4, 15, 16, 511, 512, 513, 4099)]


def test_a_record_ends_in_its_crc32c_and_is_damaged_without_it(backend):
    recipe = Recipe(sp.get_codec("lz4"), ZarrChunks(has_checksums=True), 300)
    data = CHUNKS[-1][:1000] + bytes(1001)
    stored, table = encode(lane_on(backend), recipe, data)
    for start, end in pairwise(table.bounds[1]):
        assert stored[end - 4 : end] == google_crc32c.value(stored[start : end - 4]).to_bytes(4, "little")
    assert decode(lane_on(backend), recipe, stored, table) == (data, [])
    damaged = stored[:-1] + bytes([stored[-1] ^ 1])
    table.columns[3, -1] = zlib.crc32(damaged[table.bounds[1, -2] :])
    assert decode(lane_on(backend), recipe, damaged, table)[1] == [6]


def test_chunks_are_copied_to_their_places_unless_they_would_leave_the_buffer(backend):
    places = [0, 9000, 8000, -1, 9990, 7001, 6002, 5003, 7]
    out, expected = backend.from_host(np.full(10_000, CANARY, np.uint8)), bytearray([CANARY]) * 10_000
    copy_chunks(batch_of(backend, CHUNKS), out, backend.from_host(np.array(places)))
    for place, chunk in zip(places, CHUNKS, strict=True):
        if place not in (-1, 9990):
            expected[place : place + len(chunk)] = chunk
    assert backend.to_host(out).tobytes() == expected
