"""Builds Deflate streams bit by bit, sound or broken, from RFC 1951 alone."""

import bisect
import itertools
import random

END = 256
LENGTH_EXTRA_BITS = [0] * 8 + [bits for bits in range(1, 6) for _ in range(4)] + [0]
LENGTH_BASES = [*itertools.accumulate((1 << bits for bits in LENGTH_EXTRA_BITS[:27]), initial=3), 258]
DISTANCE_EXTRA_BITS = [0, 0] + [bits for bits in range(14) for _ in range(2)]
DISTANCE_BASES = list(itertools.accumulate((1 << bits for bits in DISTANCE_EXTRA_BITS[:29]), initial=1))
FIXED_MAIN, FIXED_DISTANCE = [8] * 144 + [9] * 112 + [7] * 24 + [8] * 8, [5] * 32
HEADER_ORDER = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15]
HEADER_LENGTHS = [4] * 13 + [5] * 6
RUNS = {16: (3, 2), 17: (3, 3), 18: (11, 7)}  # the shortest, and the extra bits


def symbols_of(token):
    """A token is a literal, or a length and a distance."""
    if isinstance(token, int):
        return token, None
    return END + bisect.bisect_right(LENGTH_BASES, token[0]), bisect.bisect_right(DISTANCE_BASES, token[1]) - 1


def codes_of(lengths):
    """Each symbol's bits, as text in the order of the stream."""
    codes, next_pattern = {}, 0
    for length, symbol in sorted((length, symbol) for symbol, length in enumerate(lengths) if length):
        codes[symbol] = f"{next_pattern >> 15 - length:0{length}b}"[-length:]
        next_pattern += 1 << 15 - length
    return codes


class Stream:
    def __init__(self):
        self.bits, self.content = [], bytearray()

    def __bytes__(self):
        text = "".join(self.bits)
        return int(text[::-1] or "0", 2).to_bytes(-(-len(text) // 8), "little")

    def number(self, value, nbits):
        self.bits.append(f"{value:0{nbits}b}"[::-1][:nbits])
        return self

    def stored(self, data, *, last=True, check=None):
        self.number(last, 3).number(0, -sum(map(len, self.bits)) % 8)
        self.number(len(data), 16).number(len(data) ^ 0xFFFF if check is None else check, 16)
        self.number(int.from_bytes(data, "little"), 8 * len(data))
        self.content += data
        return self

    def fixed(self, tokens, *, last=True):
        return self.number(2 | last, 3).tokens(tokens, FIXED_MAIN, FIXED_DISTANCE)

    def dynamic(self, tokens, main, distance, *, last=True, runs=None, header=HEADER_LENGTHS):
        """`runs` are the header's symbols, each with its extra bits' value; by default there are no repeats."""
        self.number(4 | last, 3).number(len(main) - 257, 5).number(len(distance) - 1, 5)
        listed = max([4, *(place + 1 for place, symbol in enumerate(HEADER_ORDER) if header[symbol])])
        self.number(listed - 4, 4)
        for symbol in HEADER_ORDER[:listed]:
            self.number(header[symbol], 3)
        codes = codes_of(header)
        for symbol, extra in runs or [(length, 0) for length in main + distance]:
            self.bits.append(codes[symbol])
            self.number(extra, RUNS.get(symbol, (0, 0))[1])
        return self.tokens(tokens, main, distance)

    def tokens(self, tokens, main, distance):
        """A token that is text goes in as those bits."""
        main_codes, distance_codes = codes_of(main), codes_of(distance)
        for token in tokens:
            if isinstance(token, str):
                self.bits.append(token)
                continue
            symbol, distance_symbol = symbols_of(token)
            self.bits.append(main_codes[symbol])
            if distance_symbol is None:
                self.content.append(token)
                continue
            nbytes, back = token
            self.number(nbytes - LENGTH_BASES[symbol - 257], LENGTH_EXTRA_BITS[symbol - 257])
            self.bits.append(distance_codes[distance_symbol])
            self.number(back - DISTANCE_BASES[distance_symbol], DISTANCE_EXTRA_BITS[distance_symbol])
            self.content += (self.content[-back:][:nbytes] * (nbytes // back + 1))[:nbytes]
        self.bits.append(main_codes.get(END, ""))
        return self


def random_lengths(rng, used, size, longest, fewest_listed):
    """A complete code of any shape, for the used symbols and perhaps others."""
    symbols = list({*used, *rng.sample(range(size), rng.choice([2, 2, size // 2, size]))})
    rng.shuffle(symbols)
    leaves, greed = [1, 1], rng.choice([0, 0.3, 0.9])
    while len(leaves) < len(symbols):
        candidates = [leaf for leaf in leaves if leaf < longest]
        leaf = max(candidates) if rng.random() < greed else rng.choice(candidates)
        leaves.remove(leaf)
        leaves += [leaf + 1] * 2
    by_symbol = dict(zip(symbols, leaves, strict=True))
    return [by_symbol.get(symbol, 0) for symbol in range(max(max(symbols) + 1, fewest_listed))]


def random_runs(rng, lengths):
    """Runs go on from one code's lengths into the other's."""
    runs, at = [], 0
    while at < len(lengths):
        equal = len(list(itertools.takewhile(lengths[at].__eq__, lengths[at:])))
        allowed = [17, 18] * (lengths[at] == 0) + [16] * (at > 0 and lengths[at - 1] == lengths[at])
        symbol = rng.choice([lengths[at], *(symbol for symbol in allowed * 4 if equal >= RUNS[symbol][0])])
        shortest, nbits = RUNS.get(symbol, (1, 0))
        most = min(equal - shortest, (1 << nbits) - 1)
        runs.append((symbol, rng.choice([most, rng.randint(0, most)])))
        at += shortest + runs[-1][1]
    return runs


def random_tokens(rng, count, nbytes_before):
    alphabet, match_share = rng.sample(range(256), rng.choice([1, 3, 40, 256])), rng.choice([0, 0.05, 0.5, 1])
    lengths = rng.choice([[3], range(3, 12), range(3, 259), [257, 258]])
    for _ in range(count):
        if nbytes_before and rng.random() < match_share:
            token = rng.choice(lengths), min(rng.randint(1, 1 << rng.randint(0, 15)), nbytes_before)
        else:
            token = rng.choice(alphabet)
        nbytes_before += 1 if isinstance(token, int) else token[0]
        yield token


def random_stream(seed, most_tokens=100):
    """The stream and its content."""
    rng, stream = random.Random(seed), Stream()
    for left in reversed(range(rng.randint(1, 4))):
        kind, count = rng.choice(["stored", "fixed", "dynamic", "dynamic"]), rng.choice([0, 1, 9, most_tokens])
        tokens = list(random_tokens(rng, count, len(stream.content)))
        if kind == "stored":
            stream.stored(rng.randbytes(count), last=not left)
        elif kind == "fixed":
            stream.fixed(tokens, last=not left)
        else:
            main_symbols, distance_symbols = zip((END, None), *map(symbols_of, tokens), strict=True)
            main = random_lengths(rng, main_symbols, 286, 15, 257)
            distance = random_lengths(rng, set(distance_symbols) - {None}, 30, 15, 1)
            runs = random_runs(rng, main + distance)
            header = random_lengths(rng, [symbol for symbol, _ in runs], 19, 7, 19)
            stream.dynamic(tokens, main, distance, last=not left, runs=runs, header=header)
    return bytes(stream), bytes(stream.content)
