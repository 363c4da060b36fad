"""Zstandard frames (RFC 8878) built to order, in forms that no compressor would choose and forms that none may.

It shares nothing with the decoder. It does not check that an order is valid, only that each value fits its field.
Bits are strings of "0" and "1", the most significant first.
"""

from bisect import bisect_right
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import accumulate, groupby, zip_longest
from typing import NamedTuple

MAGIC = bytes.fromhex("28b52ffd")
MAX_BLOCK_NBYTES = 128 << 10
LESS_THAN_ONE = -1
FIRST_REPEATS = (1, 4, 8)

BlockType = IntEnum("BlockType", "RAW RLE COMPRESSED RESERVED", start=0)
LiteralsType = IntEnum("LiteralsType", "RAW RLE HUFFMAN TREELESS", start=0)
Mode = IntEnum("Mode", "PREDEFINED RLE DESCRIBED REPEAT", start=0)


def little(value, nbytes):
    return value.to_bytes(nbytes, "little")


def bits_of(value, nbits):
    assert 0 <= value < 1 << nbits
    return format(value, f"0{nbits}b") if nbits else ""


def forward_stream(fields):
    """The first field goes into the lowest bits."""
    bits = "".join(reversed(fields))
    return little(int(bits, 2), (len(bits) + 7) // 8)


def backward_stream(bits):
    """The bits in the order of reading, below their end mark. Tests pass a variant as `seal` to damage a stream."""
    return forward_stream(["1" + bits])


@dataclass(frozen=True)
class Table:
    """An FSE table, and how a block announces it."""

    probabilities: list[int]
    log: int
    mode: Mode = Mode.DESCRIBED

    @classmethod
    def rle(cls, symbol):
        return cls([0] * symbol + [1], 0, Mode.RLE)

    def repeated(self):
        return replace(self, mode=Mode.REPEAT)

    @cached_property
    def states(self):
        """For each symbol, (state, bits it reads, lowest state it leads to)."""
        size = 1 << self.log
        assert sum(map(abs, self.probabilities)) == size
        rare = [symbol for symbol, share in enumerate(self.probabilities) if share == LESS_THAN_ONE]
        owned = {symbol: [size - 1 - rank] for rank, symbol in enumerate(rare)}
        tour = (turn * (size // 2 + size // 8 + 3) % size for turn in range(size))
        free = (state for state in tour if state < size - len(rare))
        for symbol, share in enumerate(self.probabilities):
            if share > 0:
                owned[symbol] = sorted(next(free) for _ in range(share))

        def cell(state, number):
            nbits = self.log + 1 - number.bit_length()
            return state, nbits, (number << nbits) - size

        return {
            symbol: [cell(state, number) for number, state in enumerate(states, len(states))]
            for symbol, states in owned.items()
        }

    def walk(self, symbols):
        """For each symbol, the bits that lead to its state. The last state is the one that would read the most."""
        state, steps = self.states[symbols[-1]][0][0], []
        for symbol in reversed(symbols[:-1]):
            before, nbits, lowest = next(cell for cell in self.states[symbol] if 0 <= state - cell[2] < 1 << cell[1])
            steps.append(bits_of(state - lowest, nbits))
            state = before
        return [bits_of(state, self.log), *reversed(steps)]

    def description(self):
        if self.mode != Mode.DESCRIBED:
            return bytes([len(self.probabilities) - 1]) if self.mode == Mode.RLE else b""
        fields, left = [bits_of(self.log - 5, 4)], 1 << self.log
        for share, run in groupby(self.probabilities):
            count = len(list(run))
            if share == 0:
                threes, rest = divmod(count - 1, 3)
                fields += [_bounded_field(1, left + 1), "11" * threes, bits_of(rest, 2)]
                continue
            for _ in range(count):
                fields.append(_bounded_field(share + 1, left + 1))
                left -= abs(share)
        return forward_stream(fields)


def _bounded_field(value, largest):
    """The patterns that no value up to `largest` needs let the smallest values drop a bit."""
    nbits = largest.bit_length()
    spare = (1 << nbits) - 1 - largest
    if value < spare:
        return bits_of(value, nbits - 1)
    return bits_of(value + spare if value >> (nbits - 1) else value, nbits)


class Field:
    """One of the three numbers in a sequence."""

    def __init__(self, name, least, extra_nbits, max_log, predefined):
        self.name, self.extra_nbits, self.max_log = name, extra_nbits, max_log
        self.baselines = list(accumulate((1 << nbits for nbits in extra_nbits[:-1]), initial=least))
        self.predefined = Table(predefined, sum(map(abs, predefined)).bit_length() - 1, Mode.PREDEFINED)

    def code_of(self, value):
        return bisect_right(self.baselines, value) - 1

    def extra_bits_of(self, value):
        code = self.code_of(value)
        return bits_of(value - self.baselines[code], self.extra_nbits[code])


LITERAL_LENGTH = Field(
    "literal length",
    least=0,
    extra_nbits=[0] * 16 + [1, 1, 1, 1, 2, 2, 3, 3, 4, *range(6, 17)],
    max_log=9,
    predefined=[4, 3] + [2] * 11 + [1] * 3 + [2] * 9 + [3, 2] + [1] * 5 + [LESS_THAN_ONE] * 4,
)
OFFSET = Field(
    "offset",
    least=1,
    extra_nbits=list(range(32)),
    max_log=8,
    predefined=[1] * 6 + [2] * 3 + [1] * 15 + [LESS_THAN_ONE] * 5,
)
MATCH_LENGTH = Field(
    "match length",
    least=3,
    extra_nbits=[0] * 32 + [1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, *range(7, 17)],
    max_log=9,
    predefined=[1, 4, 3] + [2] * 6 + [1] * 37 + [LESS_THAN_ONE] * 7,
)
FIELDS = (LITERAL_LENGTH, OFFSET, MATCH_LENGTH)
PREDEFINED = tuple(field.predefined for field in FIELDS)


class Sequence(NamedTuple):
    literal_nbytes: int
    offset_value: int  # 1 to 3 are the repeat codes; any other is the distance plus 3
    match_nbytes: int


def repeats_after(repeats, sequence):
    """The first of them is the sequence's own distance."""
    if sequence.offset_value > 3:
        return (sequence.offset_value - 3, *repeats[:2])
    rank = sequence.offset_value - (sequence.literal_nbytes > 0)
    if rank == 3:
        return (repeats[0] - 1, *repeats[:2])
    return (repeats[rank], *repeats[:rank], *repeats[rank + 1 :])


def sequences_section(sequences, tables=PREDEFINED, *, count_nbytes=None, reserved=0, seal=backward_stream):
    count = len(sequences)
    match count_nbytes or 1 + (count >= 0x80) + (count >= 0x7F00):
        case 1:
            header = bytes([count])
        case 2:
            header = (0x8000 + count).to_bytes(2, "big")
        case 3:
            header = b"\xff" + little(count - 0x7F00, 2)
    if not sequences:
        return header

    columns = zip(FIELDS, tables, zip(*sequences, strict=True), strict=True)
    walks = [table.walk(list(map(field.code_of, values))) for field, table, values in columns]
    bits = []
    for sequence, to_literal, to_offset, to_match in zip(sequences, *walks, strict=True):
        bits += [to_literal, to_match, to_offset] if bits else [to_literal, to_offset, to_match]
        bits.append(OFFSET.extra_bits_of(sequence.offset_value))
        bits.append(MATCH_LENGTH.extra_bits_of(sequence.match_nbytes))
        bits.append(LITERAL_LENGTH.extra_bits_of(sequence.literal_nbytes))
    modes = tables[0].mode << 6 | tables[1].mode << 4 | tables[2].mode << 2 | reserved
    return header + bytes([modes]) + b"".join(table.description() for table in tables) + seal("".join(bits))


class Tree:
    """A Huffman code, from the weight of every byte value up to the last in use. The format omits that last weight."""

    def __init__(self, weights):
        self.weights, self.codes = weights, {}
        depth = (sum(1 << weight >> 1 for weight in weights) - 1).bit_length()
        filled = 0
        for weight, symbol in sorted((weight, symbol) for symbol, weight in enumerate(weights) if weight):
            self.codes[symbol] = bits_of(filled >> (weight - 1), depth + 1 - weight)
            filled += 1 << (weight - 1)

    def direct(self):
        listed = self.weights[:-1]
        pairs = zip_longest(listed[::2], listed[1::2], fillvalue=0)
        return bytes([127 + len(listed), *(high << 4 | low for high, low in pairs)])

    def fse_coded(self, table, seal=backward_stream):
        listed = self.weights[:-1]
        turns = zip_longest(table.walk(listed[::2]), table.walk(listed[1::2]), fillvalue="")
        body = table.description() + seal("".join(even + odd for even, odd in turns))
        assert len(body) < 128
        return bytes([len(body)]) + body


class Literals(NamedTuple):
    content: bytes
    section: bytes


def _plain_header(kind, nbytes, header_nbytes):
    header_nbytes = header_nbytes or 1 + (nbytes >= 32) + (nbytes >= 4096)
    size_format, size_nbits = {1: ("0", 5), 2: ("01", 12), 3: ("11", 20)}[header_nbytes]
    return forward_stream([bits_of(kind, 2), size_format, bits_of(nbytes, size_nbits)])


def raw_literals(content, header_nbytes=None):
    return Literals(content, _plain_header(LiteralsType.RAW, len(content), header_nbytes) + content)


def rle_literals(byte, nbytes, header_nbytes=None):
    return Literals(byte * nbytes, _plain_header(LiteralsType.RLE, nbytes, header_nbytes) + byte)


HUFFMAN_SIZE_NBITS = (10, 10, 14, 18)  # by size format; format 0 has one stream and the others have four


def huffman_literals(content, tree, description, size_format=0, seal=backward_stream):
    """Treeless if the tree's `description` is empty."""
    quarter = (len(content) + 3) // 4
    parts = [content[number * quarter :][:quarter] for number in range(4)] if size_format else [content]
    streams = [seal("".join(tree.codes[byte] for byte in part)) for part in parts]
    body = description + b"".join(little(len(stream), 2) for stream in streams[:-1]) + b"".join(streams)
    kind = LiteralsType.HUFFMAN if description else LiteralsType.TREELESS
    sizes = [bits_of(len(sized), HUFFMAN_SIZE_NBITS[size_format]) for sized in (content, body)]
    return Literals(content, forward_stream([bits_of(kind, 2), bits_of(size_format, 2), *sizes]) + body)


class Frame:
    """Each block added also adds to `content`."""

    def __init__(self):
        self.blocks, self.content, self.repeats = [], bytearray(), FIRST_REPEATS

    def block(self, kind, payload, content=b"", size=None):
        self.blocks.append((kind, len(payload) if size is None else size, payload))
        self.content += content
        return self

    def raw(self, content):
        return self.block(BlockType.RAW, content, content)

    def rle(self, byte, nbytes):
        return self.block(BlockType.RLE, byte, byte * nbytes, nbytes)

    def compressed(self, literals, sequences=(), tables=PREDEFINED, **options):
        """Zeros stand in for bytes that do not exist, so that an invalid frame still declares a fitting size."""
        used = 0
        for sequence in sequences:
            literal_nbytes, _, match_nbytes = sequence
            self.content += literals.content[used : used + literal_nbytes].ljust(literal_nbytes, b"\0")
            used += literal_nbytes
            self.repeats = repeats_after(self.repeats, sequence)
            start = len(self.content) - self.repeats[0]
            period = self.content[start : start + match_nbytes] if 0 <= start < len(self.content) else b"\0"
            self.content += (period * (match_nbytes // len(period) + 1))[:match_nbytes]
        payload = literals.section + sequences_section(sequences, tables, **options)
        return self.block(BlockType.COMPRESSED, payload, literals.content[used:])

    def finish(self, *, window=(14, 0), size_nbytes=4, size=None, id_nbytes=0, dictionary_id=0, checksum=b"", flags=0):
        """`window` is (exponent, mantissa), or None for a single segment. `flags` are more bits for the descriptor."""
        assert size_nbytes != (0 if window is None else 1), "the format has no such header"
        size = len(self.content) if size is None else size
        flags |= {0: 0, 1: 0, 2: 1, 4: 2, 8: 3}[size_nbytes] << 6 | (window is None) << 5
        flags |= bool(checksum) << 2 | (0, 1, 2, 4).index(id_nbytes)
        parts = [MAGIC, bytes([flags]), b"" if window is None else bytes([window[0] << 3 | window[1]])]
        parts.append(little(dictionary_id, id_nbytes))
        if size_nbytes:
            parts.append(little(size - 256 if size_nbytes == 2 else size, size_nbytes))
        for number, (kind, block_size, payload) in enumerate(self.blocks, 1):
            parts += [little(block_size << 3 | kind << 1 | (number == len(self.blocks)), 3), payload]
        return b"".join(parts) + checksum


def skippable(payload, variant=0):
    return little(0x184D2A50 + variant, 4) + little(len(payload), 4) + payload
