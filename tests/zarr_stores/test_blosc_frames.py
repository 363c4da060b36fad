"""Frames from Blosc's own library, as the one chunk of a store."""

import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import zarr
from numcodecs import blosc
from zarr.codecs import BloscCodec

import shardpress as sp
from shardpress.codecs.containers.blosc import STORED, UNSPLIT
from tests.support import arrays
from tests.zarr_stores.stores import load, on_host

SHUFFLES = [blosc.NOSHUFFLE, blosc.SHUFFLE, blosc.BITSHUFFLE]


def frame_of(data, cname, shuffle, item_nbytes, block_nbytes=0, level=5):
    return blosc.compress(data, cname.encode(), level, shuffle, block_nbytes, typesize=item_nbytes)


def store_of(frames, nbytes, cname):
    zarr.create_array(
        "a", shape=(len(frames) * nbytes,), chunks=(nbytes,), dtype="u1", compressors=BloscCodec(cname=cname)
    )
    Path("a/c").mkdir()
    for number, frame in enumerate(frames):
        Path(f"a/c/{number}").write_bytes(frame)
    return "a"


def items(nbytes, item_nbytes):
    """Their first byte starts as noise, so that a stream of those is stored as it is."""
    rows = np.zeros((nbytes // item_nbytes + 1, item_nbytes), np.uint8)
    rows[:] = np.arange(len(rows))[:, None] // 48 + np.arange(item_nbytes)
    noisy = rows[: len(rows) // 2, 0]
    noisy[:] = arrays.noise(noisy.shape, "u1")
    return rows.tobytes()[:nbytes]


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("cname", ["lz4", "lz4hc", "zstd", "zlib"])
def test_items_of_every_width_in_one_batch(device, cname, shuffle):
    """3,072 bytes hold whole eights of most of them, and 3,077 leave some bytes over."""
    widths = (1, 2, 3, 4, 8, 12, 16, 24, 255)
    chunks = [items(3077, width) for width in widths]
    frames = [frame_of(chunk, cname, shuffle, width, 1536) for chunk, width in zip(chunks, widths, strict=True)]
    assert sum(bool(frame[2] & STORED) for frame in frames) <= 1
    assert load(store_of(frames, 3077, cname), device).tobytes() == b"".join(chunks)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_split_blocks_leftovers_and_stored_frames_in_one_batch(device, shuffle):
    nbytes = 2 * 65536 + 1000
    chunks = [items(nbytes, 4), arrays.noise((nbytes,), "u1").tobytes(), items(nbytes, 2), items(nbytes, 8)]
    frames = [frame_of(chunk, "lz4", shuffle, width, 4096) for chunk, width in zip(chunks, (4, 4, 2, 8), strict=True)]
    assert [frame[2] & (STORED | UNSPLIT) for frame in frames] == [0, STORED, 0, 0]
    assert struct.unpack_from("<I", frames[0], 8) == (65536,)
    assert load(store_of(frames, nbytes, "lz4"), device).tobytes() == b"".join(chunks)


@pytest.mark.parametrize(
    ("offset", "form", "value"),
    [
        (0, "B", 3),  # the version
        (2, "B", 0x28),  # a reserved flag
        (2, "B", 0x22),  # stored, but too short for that
        (3, "B", 0),  # the item's size
        (4, "I", 1 << 30),  # the chunk's size
        (8, "I", 0),  # the block's
        (8, "I", 1),
        (8, "I", 1 << 31),
        (12, "I", 1 << 20),  # the frame's
        (12, "I", 17),
        (16, "I", 1 << 31),  # the first block's start
        (20, "I", 1 << 20),  # its first stream's size
        (20, "I", 0),
    ],
)
def test_a_false_header_is_damage(device, offset, form, value):
    sound = frame_of(items(2048, 4), "lz4", blosc.SHUFFLE, 4)
    frame = bytearray(sound)
    struct.pack_into(f"<{form}", frame, offset, value)
    with pytest.raises(sp.DamageError, match=r"a/c/1' is damaged: chunk \(1,\)"):
        load(store_of([sound, frame, sound], 2048, "lz4"), device)


@pytest.mark.parametrize("cname", ["lz4", "zstd"])
def test_a_mutated_frame_is_damage_or_what_blosc_makes_of_it(device, cname):
    sound, random = frame_of(items(1100, 4), cname, blosc.BITSHUFFLE, 4, 512), np.random.default_rng(1)
    [block] = sp.from_zarr(store_of([sound], 1100, cname), device=device).to_delayed()
    refused = 0
    for _ in range(40):
        frame = bytearray(sound)
        frame[int(len(frame) * random.random() ** 4)] ^= 1 << random.integers(8)
        Path("a/c/0").write_bytes(frame)
        try:
            decoded = on_host(block.compute(scheduler="sync"))
        except sp.DamageError:
            refused += 1
        else:
            with suppress(RuntimeError):  # liblz4 also refuses some blocks whose meaning is plain
                assert decoded.tobytes() == blosc.decompress(frame)
    assert 0 < refused < 40
