"""Raw Snappy, element by element. On the CPU it is the `snap` library, which is thereby the reference."""

import random

import cramjam
import numpy as np
import pytest

import shardpress as sp
from tests.support.backends import decode, encode
from tests.support.stock import vectors_of

SNAPPY = sp.get_codec("snappy")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def literals(data, width=0):
    length = len(data) - 1
    return (bytes([59 + width << 2]) + length.to_bytes(width, "little") if width else bytes([length << 2])) + data


def copy(nbytes, distance, width=2):
    if width == 1:
        return bytes([distance >> 8 << 5 | nbytes - 4 << 2 | 1, distance % 256])
    return bytes([nbytes - 1 << 2 | {2: 2, 4: 3}[width]]) + distance.to_bytes(width, "little")


def random_case(seed):
    rng, elements, content = random.Random(seed), [], bytearray()
    wide_share = rng.choice([0, 0.02, 0.5])
    for _ in range(rng.choice([1, 5, 400])):
        if not content or rng.random() < 0.4:
            data = rng.randbytes(rng.choice([1, 1, 2, 5, 9, 59, 60, 61, 127, 128, 129, 256, 257]))
            fewest = (len(data) > 60) + (len(data) > 256)
            elements.append(literals(data, rng.randint(fewest, 4) if rng.random() < wide_share else fewest))
            content += data
            continue
        width = 4 if rng.random() < wide_share else rng.choice([1, 2])
        nbytes = rng.randint(4, 11) if width == 1 else rng.randint(1, 64)
        distance = min(rng.randint(1, 1 << rng.randint(0, 16)), len(content), 2047 if width == 1 else 65535)
        elements.append(copy(nbytes, distance, width))
        content += (content[-distance:][:nbytes] * nbytes)[:nbytes]
    return varint(len(content)) + b"".join(elements), bytes(content)


def test_random_choices_of_the_format(backend):
    far = np.random.default_rng(0).bytes(70_000)
    cases = [*map(random_case, range(90)), (varint(70_064) + literals(far, 3) + copy(64, 70_000, 4), far + far[:64])]
    encoded, contents = map(list, zip(*cases, strict=True))
    assert decode(SNAPPY, backend, encoded, list(map(len, contents))) == contents


def test_streams_from_other_tools(backend, test_data):
    for vector in vectors_of(test_data, "rawsnappy"):
        assert vector.is_content(*decode(SNAPPY, backend, [vector.path.read_bytes()], [vector.size])), vector.path


@pytest.mark.parametrize("start", [b"a", b"a" * 20], ids=["first bytes", "window"])
def test_invalid_streams(backend, start):
    def stream(more_nbytes, *elements):
        return varint(len(start) + more_nbytes) + literals(start) + b"".join(elements)

    streams = {
        "nothing": b"",
        "a size that is cut": b"\x80",
        "a size past 32 bits": b"\x81\x80\x80\x80\x10" + literals(b"a"),
        "less than its size": stream(1),
        "more than its size": stream(3, copy(4, 1)),
        "more literals than its size": stream(0, literals(b"a")),
        "literals that are cut": stream(3, literals(b"abc")[:-1]),
        "2^32 literals": stream(0, b"\xfc\xff\xff\xff\xff"),
        **{f"a distance of 0 in {width}": stream(4, copy(4, 0, width)) for width in (1, 2, 4)},
        **{f"a distance too far in {width}": stream(4, copy(4, len(start) + 1, width)) for width in (1, 2, 4)},
        **{f"a copy that is cut in {width}": stream(4, copy(4, 1, width)[:-1]) for width in (1, 2, 4)},
    }
    results = decode(SNAPPY, backend, list(streams.values()), [1000] * len(streams))
    assert dict(zip(streams, results, strict=True)) == dict.fromkeys(streams, sp.Status.CORRUPT)


@pytest.mark.parametrize("level", [1, 3])
def test_the_library_reads_every_kind_of_element_that_we_write(backend, level):
    rng = np.random.default_rng(1)
    phrases = [rng.bytes(size) for size in [*range(4, 14), *range(58, 78), *range(126, 134), 255, 256, 257]]
    near = b"".join(rng.bytes(9) + phrase + rng.bytes(1) + phrase for phrase in phrases)
    far = b"".join(phrase + rng.bytes(1) for phrase in phrases)
    chunks = [near + bytes(2048) + far + bytes(99), *(rng.bytes(size) for size in (60, 61, 256, 257, 65536, 65537))]
    encoded = encode(sp.get_codec("snappy", level=level), backend, chunks)
    assert [bytes(cramjam.snappy.decompress_raw(stream)) for stream in encoded] == chunks
