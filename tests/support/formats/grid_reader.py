"""A decoder of `grid`'s tiles that follows docs/format-numbers.md, and shares no code with the real ones."""

import io
import itertools
import math
import re
from fractions import Fraction
from pathlib import Path

import numpy as np

import shardpress.codecs.grid

GRID_MODE = 16


def code_lengths():
    """For each context: its symbols with their lengths, in the order of the text. The escape is None."""
    text = Path(shardpress.codecs.grid.__file__).with_name("codes.h").read_text()
    for line in re.findall(r'"([\d ]+);"', text):
        escape, *words = line.split()
        pairs = [((run, size), int(n)) for run, word in enumerate(words) for size, n in enumerate(word) if n != "0"]
        yield [(None, int(escape)), *pairs]


def _canonical(pairs):
    codes, share = {}, 0
    for symbol, length in sorted(pairs, key=lambda pair: pair[1]):
        codes[format(int(share * 2**length), f"0{length}b")] = symbol
        share += 2**-length
    return codes


CODES = list(map(_canonical, code_lengths()))


def _number(body, nbytes):
    return int.from_bytes(body.read(nbytes), "little")


def _varint(body):
    byte = _number(body, 1)
    return byte if byte < 128 else byte - 128 + (_varint(body) << 7)


def _tokens(data, count, has_signs):
    bits, densities = iter(np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").tolist()), [0] * 8

    def take(count):
        return sum(next(bits) << shift for shift in range(count))

    for number in range(count):
        wanted = max(20 + sum(densities[-8:]) // 4, 0)
        excess, code = max((wanted - 30) // 2, 0), ""
        while code not in (codes := CODES[wanted - 2 * excess]):
            code += str(take(1))
        r, m = codes[code] or (take(5), take(5))
        densities += [m + excess - r] * (1 if number else 8)
        run = 2 ** (r - 1) + take(r - 1) if r else 0
        size = 2 ** (m - 1 + excess) + take(m - 1 + excess) if m else take(excess)
        yield run, (size + 1) * (-1 if has_signs and take(1) else 1)
    assert len(list(bits)) < 8


def _sequence(body, length, has_signs):
    numbers, position = np.zeros(length, np.int64), 0
    if count := _varint(body):
        nbytes = _varint(body)
        starts = [(0, 0), *((_number(body, 3), _number(body, 3)) for _ in range((count - 1) // 1024)), (0, nbytes)]
        for strand, ((first, offset), (_, end)) in enumerate(itertools.pairwise(starts)):
            assert first == position
            for run, number in _tokens(body.read(end - offset), min(count - 1024 * strand, 1024), has_signs):
                numbers[position + run], position = number, position + run + 1
    return numbers


def _summed(numbers, axes):
    for axis in range(4):
        numbers = numbers.cumsum(axis) if axes >> axis & 1 else numbers
    return numbers


def _sixteenths(line, kinds, at, s, smoothness):
    """Lagrange's formula, for a point of a line of levels."""
    inside = [k for k in (-3, -1, 1, 3) if 0 <= at + k * s < len(line)]
    used = inside if kinds[at] else [k for k in inside if not kinds[at + k * s]] or inside
    if not smoothness:
        used = [k for k in used if k < 0][-1:] + [k for k in used if k > 0][:1]
    for k in (-5, 5) if smoothness > 1 and not kinds[at] and used in ([-3, -1], [1, 3]) else ():
        used += [k] if k * used[0] > 0 and 0 <= at + k * s < len(line) and not kinds[at + k * s] else []
    weights = (
        Fraction(16 * math.prod(j for j in used if j != k), math.prod(j - k for j in used if j != k)) for k in used
    )
    return sum(weight * int(line[at + k * s]) for weight, k in zip(weights, used, strict=True))


def _wrapped(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def _interpolated(kinds, anchor, passes, codes, step, top):
    levels, codes = np.zeros_like(kinds), iter(codes.tolist())
    levels.flat[0], spacings = anchor, [2 ** (length - 1).bit_length() for length in kinds.shape]
    for byte in passes:
        axis, own_step = byte & 3, max(step * (16 - (byte >> 4)) // 16, 1)
        s = spacings[axis] = spacings[axis] // 2
        indices = [range(0, length, spacing) for length, spacing in zip(kinds.shape, spacings, strict=True)]
        indices[axis] = indices[axis][1::2]
        for point in itertools.product(*indices):
            line = (*point[:axis], slice(None), *point[axis + 1 :])
            total = _sixteenths(levels[line], kinds[line], point[axis], s, byte >> 2 & 3)
            level = min(max((total + 8) // 16, 0), top) + _wrapped(next(codes), 28) * own_step
            levels[point] = min(max(_wrapped(level, 32), 0), top)
    return levels


def read_tile(chunk, dtype):
    """Return the tile's items with their four axes."""
    assert chunk[1] == GRID_MODE
    little, body = np.dtype(dtype).newbyteorder("<"), io.BytesIO(chunk[2:])
    count, (flags, axes, step) = _number(body, 3) // little.itemsize, body.read(3)
    shape, top = (-1, _varint(body), _varint(body), _varint(body)), _varint(body)
    ends, specials, avoided = (
        np.frombuffer(body.read(n * little.itemsize), little) for n in (2, flags & 15, flags >> 3 & 2)
    )
    kinds = np.zeros(count, np.int64).reshape(shape)
    interpolates, anchor = flags >> 5, _varint(body)
    passes = body.read(interpolates * sum((length - 1).bit_length() for length in kinds.shape))
    if specials.size:
        kinds = _summed(_sequence(body, count, False).reshape(shape), axes >> 4) % 2 ** specials.size.bit_length()
    codes = _sequence(body, count - interpolates, True)
    assert not body.read()
    if interpolates:
        levels = _interpolated(kinds, anchor, passes, codes, step, top)
    else:
        levels = np.minimum((anchor + _summed(codes.reshape(shape), axes)) % 2**28 * step % 2**32, top)
    least, most = ends.tolist()
    items = np.minimum(least + levels * ((most - least) / top if top else 0.0), most).astype(little)
    if avoided.size:
        items[items == avoided[0]] = avoided[1]
    items[kinds > 0] = specials[np.minimum(kinds[kinds > 0], specials.size) - 1]
    return items.astype(dtype)
