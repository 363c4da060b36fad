"""Seeded data of the shapes that codecs meet, and of those that break them."""

import numpy as np


def noise(rng, size):
    return rng.bytes(size)


def text(rng, size):
    words = [bytes(rng.integers(97, 123, rng.integers(2, 12), np.uint8)) for _ in range(300)]
    return b" ".join(words[rank % 300] for rank in rng.zipf(1.3, size // 3 + 1).tolist())[:size].ljust(size)


def zeros(rng, size):
    return bytes(size)


def periodic(rng, size):
    return np.resize(
        np.frombuffer(rng.bytes(int(rng.choice([1, 2, 3, 5, 7, 31, 32, 33, 300]))), np.uint8), size
    ).tobytes()


def integers(rng, size):
    return np.cumsum(rng.integers(0, 3, size // 4 + 1)).astype("<i4").tobytes()[:size]


def patchwork(rng, size):
    """Literals and matches with lengths and distances at the edges of the formats' fields."""
    lengths = [0, 1, 4, 5, 14, 15, 16, 18, 19, 20, 24, 25, 35, 36, 37, 64, 65, 142, 143, 269, 270, 273, 274, 525, 9000]
    weights = 1 / (np.array(lengths) + 20.0)
    data = bytearray(rng.bytes(1))
    while len(data) < size:
        literal_nbytes, match_nbytes = rng.choice(lengths, 2, p=weights / weights.sum()).tolist()
        data += rng.bytes(literal_nbytes)
        distance = min(int(rng.choice([1, 2, 31, 32, 33, 65535, 65536, rng.integers(1, 5000)])), len(data))
        data += (data[-distance:][:match_nbytes] * (match_nbytes // distance + 1))[:match_nbytes]
    return bytes(data[:size])


def shortest_matches(rng, size, word_nbytes=4):
    """Short words in no order, which make about as many sequences as a chunk can have."""
    words = np.frombuffer(rng.bytes(word_nbytes * 400), f"V{word_nbytes}")
    return rng.choice(words, size // word_nbytes + 1).tobytes()[:size]


SHAPES = (noise, text, zeros, periodic, integers, patchwork)


def mixed(size, seed=0):
    """Stretches of every shape, some of which do not compress."""
    rng = np.random.default_rng(seed)
    stretch = min(size // len(SHAPES) + 1, 150_000)
    once = b"".join(shape(rng, stretch) for shape in SHAPES)
    return (once * (size // len(once) + 1))[:size]


def chunks_of(sizes, seed=0):
    rng = np.random.default_rng(seed)
    return [shape(rng, size) for size in sizes for shape in SHAPES]
