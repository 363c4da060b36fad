"""What the Deflate decoders take and refuse. On the CPU that is zlib, which is thereby the reference."""

import base64
import gzip
import itertools
import struct
import zlib

import deflate
import numpy as np
import pytest

import shardpress as sp
from tests.support import samples
from tests.support.backends import decode
from tests.support.formats.deflate_writer import END, FIXED_MAIN, Stream, codes_of, random_stream
from tests.support.stock import through, vectors_of

DEFLATE, ZLIB, GZIP = map(sp.get_codec, ["deflate", "zlib", "gzip"])
CORRUPT = sp.Status.CORRUPT
FIXED_CODES = codes_of(FIXED_MAIN)
A, LENGTH_3 = ord("a"), 257


def lengths(by_symbol, size=258):
    return [by_symbol.get(symbol, 0) for symbol in range(size)]


SMALL_MAIN = lengths({A: 1, END: 2, LENGTH_3: 2})


def assert_decoded(codec, backend, cases):
    encoded, contents = zip(*cases, strict=True)
    assert decode(codec, backend, list(map(bytes, encoded)), list(map(len, contents))) == list(contents)


def assert_refused(codec, backend, streams):
    results = decode(codec, backend, list(map(bytes, streams.values())), [100_000] * len(streams))
    assert dict(zip(streams, results, strict=True)) == dict.fromkeys(streams, CORRUPT)


def by_zlib(data, level=6, strategy=zlib.Z_DEFAULT_STRATEGY, memory=8, flushes=()):
    compressor, ends = zlib.compressobj(level, zlib.DEFLATED, -15, memory, strategy), [0, *flushes]
    parts = [compressor.compress(data[a:b]) + compressor.flush(zlib.Z_SYNC_FLUSH) for a, b in itertools.pairwise(ends)]
    return b"".join(parts) + compressor.compress(data[ends[-1] :]) + compressor.flush()


def test_every_level_and_strategy_of_zlib_and_libdeflate(backend):
    data = samples.mixed(90_000)
    streams = [by_zlib(data, level) for level in range(10)]
    streams += [
        by_zlib(data, 6, strategy) for strategy in (zlib.Z_FILTERED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE, zlib.Z_FIXED)
    ]
    streams += [by_zlib(data, memory=1), by_zlib(data, flushes=[0, 0, 1, 20_000, 20_001])]
    streams += [deflate.deflate_compress(data, level) for level in range(1, 13)]
    assert_decoded(DEFLATE, backend, [(stream, data) for stream in streams])


@pytest.mark.parametrize(("program", "levels"), [("gzip -", range(1, 10)), ("bgzip -l", range(10))])
def test_every_level_of_the_stock_programs(backend, program, levels):
    data = samples.mixed(70_000, seed=1)
    assert_decoded(GZIP, backend, [(through(f"{program}{level}", data), data) for level in levels])


def test_streams_from_other_tools(backend, test_data):
    for vector in vectors_of(test_data, "deflate", "zlib", "gz"):
        codec = {"deflate": DEFLATE, "zlib": ZLIB, "gz": GZIP}[vector.format]
        assert vector.is_content(*decode(codec, backend, [vector.path.read_bytes()], [vector.size])), vector.path


def test_random_choices_of_the_format(backend):
    assert_decoded(DEFLATE, backend, [random_stream(seed, 100 if seed % 8 else 3000) for seed in range(160)])


def test_codes_of_equal_lengths_which_never_fall_into_step(backend):
    rng = np.random.default_rng(0)
    noise, main = rng.bytes(3000), lengths(dict.fromkeys([*range(31), END], 5))
    streams = [
        Stream().fixed([200, *(byte % 144 for byte in noise)]),
        Stream().dynamic([b % 31 for b in noise], main, [0]),
    ]
    text = base64.b64encode(rng.bytes(9000))
    assert_decoded(DEFLATE, backend, [(by_zlib(text), text), *((stream, stream.content) for stream in streams)])


def test_the_extremes_of_the_format(backend):
    window = np.random.default_rng(1).bytes(32768)
    longest = lengths({**{symbol: symbol + 1 for symbol in range(14)}, END: 15, 284: 15}, 285)
    furthest = lengths({**{symbol: symbol + 1 for symbol in range(14)}, 28: 15, 29: 15}, 30)
    streams = [
        Stream().stored(window, last=False).fixed([(nbytes, 32768) for nbytes in range(3, 259)]),
        Stream().stored(window, last=False).dynamic([(257, 32768)] * 400, longest, furthest),  # 48 bits each
        Stream().dynamic([A] * 20_000, SMALL_MAIN, [0]),  # a bit each, and no distance code
        Stream().dynamic([A] + [(3, 1)] * 9000, lengths({A: 2, END: 2, LENGTH_3: 1}), [1]),  # two bits each
        Stream().dynamic([], lengths({END: 1}), [0]),
        Stream().stored(bytes(65535), last=False).stored(b""),
    ]
    assert_decoded(DEFLATE, backend, [(stream, stream.content) for stream in streams])


def test_a_length_of_258_may_also_be_spelt_with_extra_bits(backend):
    assert_decoded(DEFLATE, backend, [(Stream().fixed([A, FIXED_CODES[284], "11111", "00000"]), b"a" * 259)])


def test_invalid_streams(backend):
    window = Stream().stored(bytes(60_000), last=False)
    listed = [(length, 0) for length in SMALL_MAIN]
    streams = {
        "nothing": b"",
        "the reserved type": Stream().number(7, 3).number(0, 40),
        "no last block": Stream().fixed([A], last=False),
        "a trailing byte": bytes(Stream().fixed([A])) + b"\0",
        "a stored size that fails its check": Stream().stored(b"abc", check=0),
        "a stored block that is cut": bytes(Stream().stored(b"abc"))[:-1],
        "a distance before the start": Stream().fixed([A, (3, 2)]),
        "the main symbol 286": Stream().fixed([A, FIXED_CODES[286], "00000"]),
        "the main symbol 287": Stream().fixed([A, FIXED_CODES[287], "00000"]),
        "the distance symbol 30": window.fixed([FIXED_CODES[LENGTH_3], "11110", "0" * 14]),
        "287 main symbols": Stream().dynamic([A], SMALL_MAIN + [0] * 29, [0]),
        "31 distance symbols": Stream().dynamic([A], SMALL_MAIN, [1, 1] + [0] * 29),
        "too many main codes": Stream().dynamic([A], lengths({A: 1, END: 1, LENGTH_3: 1}), [0]),
        "too few main codes": Stream().dynamic([A], lengths({A: 1, END: 2}), [0]),
        "too many distance codes": Stream().dynamic([A], SMALL_MAIN, [1, 1, 1]),
        "too few distance codes": Stream().dynamic([A], SMALL_MAIN, [2]),
        "too few header codes": Stream().dynamic([A], SMALL_MAIN, [0], header=[5] * 19),
        "the unused distance code": Stream().dynamic([A, "11", "1", "0" * 14], SMALL_MAIN, [1]),
        "a match with no distance code": Stream().dynamic([A, "11", "0"], SMALL_MAIN, [0]),
        "no code for the end": Stream().dynamic([A], lengths({A: 1, LENGTH_3: 1}), [0]),
        "a repeat of nothing": Stream().dynamic([A], SMALL_MAIN, [0], runs=[(16, 0), *listed[3:], (0, 0)]),
        "a run past the list": Stream().dynamic([A], SMALL_MAIN, [0, 0], runs=[*listed, (17, 0)]),
    }
    assert_refused(DEFLATE, backend, streams)


def zlib_header(method, flags=0):
    return struct.pack(">H", (method << 8 | flags) + -(method << 8 | flags) % 31)


def test_zlib_headers_and_checksums(backend):
    data = b"\xff" * 70_001  # the sums wrap most often
    sound = zlib.compress(data)
    assert_decoded(ZLIB, backend, [(sound, data), (zlib.compress(b"abc", wbits=9), b"abc")])
    streams = {
        "the header's check": b"\x78\x9d" + sound[2:],
        "another method": zlib_header(0x77) + sound[2:],
        "a window of 64 KiB": zlib_header(0x88) + sound[2:],
        "two streams": zlib.compress(b"a") * 2,
        **{
            f"checksum byte {n}": sound[:-n] + bytes([sound[-n] ^ 1]) + sound[len(sound) - n + 1 :] for n in range(1, 5)
        },
    }
    assert_refused(ZLIB, backend, streams)
    compressor = zlib.compressobj(zdict=b"abcdef")
    assert decode(ZLIB, backend, [compressor.compress(b"abcd") + compressor.flush()], [9]) == [
        sp.Status.NEEDS_DICTIONARY
    ]


def member(data, flags=0, header_crc_error=0):
    header = b"\x1f\x8b\x08" + bytes([flags]) + bytes(6)
    for flag, field in {4: b"\x05\x00ab\x01\x00\x00", 8: b"n" * 70 + b"\0", 16: b"\0"}.items():
        header += field * bool(flags & flag)
    header += struct.pack("<H", zlib.crc32(header) & 0xFFFF ^ header_crc_error) * bool(flags & 2)
    return header + by_zlib(data) + struct.pack("<II", zlib.crc32(data), len(data))


def test_gzip_members(backend):
    data, empty = b"some words, some words", gzip.compress(b"")
    cases = [(member(data, flags), data) for flags in range(32)]
    cases += [(member(data) * 2, data * 2), (empty + member(data) + empty * 2, data), (empty, b"")]
    assert_decoded(GZIP, backend, cases)

    sound, across = member(data), Stream().fixed([(3, 1)])
    streams = {
        "nothing": b"",
        "a reserved flag": member(data, 32),
        "the header's checksum": member(data, 10, header_crc_error=1),
        "a name without end": sound[:3] + b"\x08" + sound[4:10] + b"n" * 100,
        "extra data past the end": sound[:3] + b"\x06" + sound[4:10] + b"\xff\xff" + sound[10:],
        "trailing zeros": sound + bytes(8),
        "no stream, and the trailer of nothing": sound[:10] + b"\xff\xff" + bytes(8),
        "its trailer twice": sound + sound[-8:],
        "a match into the member before": member(b"a") + sound[:10] + bytes(across) + member(b"aaa")[-8:],
        **{f"byte {at}": sound[:at] + bytes([sound[at] ^ 1]) + sound[at:][1:] for at in [0, 1, 2, *range(-8, 0)]},
        **{f"cut to {size}": sound[:size] for size in range(len(sound))},
    }
    assert_refused(GZIP, backend, streams)
