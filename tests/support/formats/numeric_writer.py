"""Random chunks of `ans`, `bitpack` and `cascaded`, straight from the format page, with features that no encoder uses.

It makes up the stored fields, and works out the content from them in integers and fractions.
"""

import itertools
import math
import random
import struct
from fractions import Fraction

from shardpress.codecs.numeric.item_types import BYTES, Kind, parse_item_type

LOW_STATE = 1 << 15


def random_chunk(codec, seed, **forced):
    """The chunk and its content. Any choice that goes through `pick` can be forced, to an invalid value too."""
    return _Writer(codec, seed, forced).chunk()


def _le(value, nbytes):
    return (value % (1 << 8 * nbytes)).to_bytes(nbytes, "little")


def _rounded(size, bits, mantissa_bits):
    """The float of that shape which is nearest to a size: its value, and its bits."""
    lowest = 2 - (1 << bits - mantissa_bits - 2)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent = max(exponent - (size < Fraction(2) ** exponent), lowest) if size else lowest
    last_place = Fraction(2) ** (exponent - mantissa_bits)
    places, infinity = round(size / last_place), (1 << bits - 1) - (1 << mantissa_bits)
    return places * last_place, min((exponent - lowest << mantissa_bits) + places, infinity)


class _Writer:
    def __init__(self, codec, seed, forced):
        self.name, self.random, self.forced = codec.name, random.Random(seed), forced
        self.item, self.phase = parse_item_type(codec.dtype or "uint8"), codec.phase
        if self.name == "ans" and not self.item.is_float:
            self.item, self.phase = BYTES, 0
        self.nbytes, self.bits = self.item.nbytes, 8 * self.item.nbytes
        self.order = "big" if self.item.is_big_endian else "little"

    def pick(self, name, *choices):
        return self.forced.get(name, self.random.choice(choices))

    def number(self, bits):
        """Often small, of either sign, or extreme."""
        small = self.random.getrandbits(self.random.randint(0, bits))
        return self.random.choice([small, -small, self.random.getrandbits(bits), 1 << bits >> 1]) % (1 << bits)

    def chunk(self):
        lead = self.random.randbytes(self.phase)
        count = self.pick("count", 1, 16, 512, 513, self.random.randint(1, 100), self.random.randint(1, 1300))
        tail = self.random.randbytes(self.pick("tail", *range(self.nbytes)))
        mode, body, content = (
            self.ans(count * self.nbytes + len(tail)) if self.name == "ans" else self.tiled(count, tail)
        )
        code = int(math.log2(self.nbytes)) | self.item.kind << 2 | self.item.is_big_endian << 4 | self.phase << 5
        header = bytes([code ^ self.pick("code_flip", 0), mode ^ self.pick("mode_flip", 0)])
        return header + _le(len(lead + content), 3) + lead + body, lead + content

    def symbols(self, rows, strands=1, cargo=bytes(512)):
        """A stream, and its rows."""
        alphabet = sorted(self.random.sample(range(256), self.pick("alphabet", 1, 2, 3, 5, 40, 256)))
        total = self.pick("total", 1024)
        edges = [0, *sorted(self.random.sample(range(1, 1023), len(alphabet) - 1)), total]
        table = {symbol: (edges[i], edges[i + 1] - edges[i]) for i, symbol in enumerate(alphabet)}
        # Evenly, the rare symbols make many words; by frequency, there may be none.
        weights = self.pick("weights", None, [frequency for _, frequency in table.values()])
        table_rows = [self.random.choices(alphabet, weights, k=512) for _ in range(rows)]

        edges = [number * rows // strands for number in range(strands + 1)]
        flawed = self.pick("flawed_strand", *range(strands))
        bodies = [
            self.strand(
                table, table_rows[edges[s] : edges[s + 1]], cargo[64 * s % 512 :], self.forced if s == flawed else {}
            )
            for s in range(strands)
        ]

        if self.pick("empty_symbol", False):
            table[min(set(range(256)) - set(table))] = (0, 0)
        frequencies = [table[symbol][1] for symbol in sorted(table)]
        shorts = [f if f < 256 and self.random.random() < 0.9 else 0 for f in frequencies]
        stream = b"".join(_le(len(body) // 2 - 64, 4) for body in bodies)
        stream += _le(sum(1 << symbol for symbol in table), 32) + bytes(shorts)
        stream += b"".join(_le(f, 2) for f, short in zip(frequencies, shorts, strict=True) if not short)
        return stream + b"".join(bodies), table_rows

    @staticmethod
    def strand(table, rows, cargo, flaws):
        states = [LOW_STATE + number for number in struct.unpack_from("<32H", cargo)]
        states[31], words = flaws.get("last_state", states[31]), [0] * flaws.get("spare_words", 0)
        for row, step in itertools.product(reversed(range(len(rows))), reversed(range(16))):
            limit_bits = 21 if row or step else flaws.get("first_limit_bits", 21)
            for lane in range(32):
                start, frequency = table[rows[row][16 * lane + step]]
                if states[lane] >= frequency << limit_bits:
                    states[lane], word = divmod(states[lane], 65536)
                    words.append(word)
                states[lane] = states[lane] // frequency * 1024 + states[lane] % frequency + start
        del words[: flaws.get("lost_words", 0)]
        return struct.pack(f"<{len(words)}H32I", *words, *states)

    def ans(self, size):
        unit = 2 if self.item.is_float and self.nbytes == 1 else self.nbytes
        rows, coded = -(-size // (512 * unit)), 2 if unit == 8 else 1
        strands, raw_planes = self.pick("strands", 1, 8), unit - coded
        raw, content = self.random.randbytes(512 * raw_planes * rows), bytearray()
        stored_raw = raw[: -512 * coded] if strands == 8 else raw
        cargo = raw[len(stored_raw) :].ljust(512 * coded, b"\0")
        streams = [self.symbols(rows, strands, cargo[512 * number :]) for number in range(coded)]
        for row in range(rows):
            planes = [raw[512 * (row * raw_planes + plane) :][:512] for plane in range(raw_planes)]
            planes += [table_rows[row] for _, table_rows in streams]
            units = [self.unit([plane[place] for plane in planes]) for place in range(512)]
            lanes = [b"".join(units[16 * lane : 16 * lane + 16]) for lane in range(32)]
            content += b"".join(lanes[vector % 32][vector // 32 * 16 :][:16] for vector in range(32 * unit))
        ignored = self.random.randbytes(11 - self.phase)
        return strands, ignored + stored_raw + b"".join(stream for stream, _ in streams), bytes(content[:size])

    def unit(self, planes):
        if self.item.is_float:
            g, h = (f"{byte:08b}" for byte in planes[-2:])
            old = (g[4] + h[4:] + g[5:], g[0] + h[:4] + g[1:4]) if self.nbytes == 1 else (h[7] + g[1:], g[0] + h[:7])
            planes[-2:] = [int(bits, 2) for bits in old]
        return bytes(planes[::-1] if self.item.is_big_endian else planes)

    def tiled(self, count, tail):
        is_float, is_cascaded = self.item.is_float, self.name == "cascaded"
        suits = {1: True, 2: is_float, 3: is_float and self.nbytes > 1 and not is_cascaded}
        suits |= dict.fromkeys([4, 6], is_cascaded) | {5: is_cascaded and is_float and self.nbytes >= 4}
        mapping = self.pick("mapping", *(number for number in suits if suits[number]))
        has_runs, has_entropy = self.pick("runs", False, is_cascaded), self.pick("entropy", False, is_cascaded)
        parameters, item_for = self.mapping(mapping)
        lengths = self.lengths(count) if has_runs else [1] * count
        stream, rows = self.symbols(-(-len(lengths) // 512)) if has_entropy else (b"", None)

        tiles, items, history, lengths_history = b"", [], [0, 0], [0, 0]
        for first in range(0, len(lengths), 512):
            part = lengths[first : first + 512]
            if has_runs:
                tiles += self.tile("length_", 32, len(part), lengths_history, None, [n - 1 for n in part])[0]
            tile, latents, exceptions = self.tile("", self.bits, len(part), history, rows and rows[first // 512], None)
            tiles += tile
            items += [exceptions.get(i) or item_for(x).to_bytes(self.nbytes, self.order) for i, x in enumerate(latents)]
        tiles += bytes(self.pick("spare_tile_bytes", 0))
        body = tail + parameters + _le(len(lengths), 4) * has_runs + _le(len(tiles), 4) * has_entropy + tiles + stream
        content = b"".join(item * min(n, count) for item, n in zip(items, lengths, strict=True))
        size = count * self.nbytes
        return mapping | has_runs << 3 | has_entropy << 4, body, content.ljust(size)[:size] + tail

    def lengths(self, count):
        if "lengths" in self.forced:
            return self.forced["lengths"]
        runs = self.random.choice([1, count, self.random.randint(1, count)])
        edges = [0, *sorted(self.random.sample(range(1, count), runs - 1)), count]
        return [end - start for start, end in itertools.pairwise(edges)]

    def mapping(self, number):
        """Its parameters, and the function from a latent to an item."""
        bits, nbytes, base, factor = self.bits, self.nbytes, self.number(self.bits), self.number(self.bits)
        if number == 2:
            k = self.pick("k", 0, bits - 2, self.random.randrange(bits - 1))
            return bytes([k]), lambda x: (x & 1) << bits - 1 | (x >> 1 << k) % (1 << bits - 1)
        if number == 3:
            shape, form, top = ((64, 52), "<d", 1023) if nbytes == 8 else ((32, 23), "<f", 127)
            span = 26 if nbytes == 2 and self.item.kind == Kind.FLOAT else top
            exponent = self.random.choice([1 - top, top, 0, *(self.random.randrange(1 - span, span) for _ in range(6))])
            step = self.pick("step", math.ldexp(1 + self.number(shape[1]) / 2 ** shape[1], exponent))
            exact = Fraction(step if 0 < step < math.inf else 1)
            return struct.pack(form, step), lambda x: self.float_item(x, exact, shape)
        if number == 4:
            return _le(base, nbytes) + _le(factor, nbytes), lambda x: (base + x * factor) % (1 << bits)
        if number == 5:
            e = self.pick("e", *range(23))
            parameters = _le(base, nbytes) + _le(factor, nbytes) + bytes([e])
            return parameters, lambda x: self.float_item(base + x * factor, Fraction(1, 10**e), (64, 52))
        if number == 6:
            entries = [self.number(bits) for _ in range(self.pick("entries", 1, 2, 100, 255, 256))]
            parameters = bytes([len(entries) - 1]) + b"".join(_le(entry, nbytes) for entry in entries)
            return parameters, lambda x: entries[x % 256] if x % 256 < len(entries) else 0
        return b"", lambda x: x

    def float_item(self, x, scale, working_shape):
        if not self.item.is_float:  # the mapping was forced
            return 0
        x = (x + (1 << self.bits - 1)) % (1 << self.bits) - (1 << self.bits - 1)
        converted, _ = _rounded(Fraction(abs(x)), *working_shape)
        product, _ = _rounded(converted * scale, *working_shape)
        return (x < 0) << self.bits - 1 | _rounded(product, self.bits, self.item.mantissa_bits)[1]

    def tile(self, prefix, bits, count, history, row, wanted):
        """Its bytes, latents and exceptions. The residuals are random, unless certain latents are wanted."""
        groups, base = -(-count // 16), self.random.choice([None, self.number(bits)])
        predictor = self.pick(prefix + "predictor", 0, 1, 2)
        shift = self.pick(prefix + "shift", 0, *([] if wanted else [1, bits - 1, self.random.randrange(bits)]))
        most = self.pick(prefix + "width", 0, 3, bits - bool(row), self.random.randrange(bits))
        fewest = self.random.randint(0, most)
        widths = [most] + [self.random.randint(fewest, most) for _ in range(groups - 1)]
        fields = [self.random.getrandbits(widths[i // 16]) for i in range(16 * groups)]

        a, b = history if base is None else (base, base)
        reference, latents = a, []
        for i in range(count):
            guess = [reference, a, 2 * a - b, a][predictor]
            if wanted:
                error = (wanted[i] - guess) % (1 << bits)
                fields[i] = min(2 * error, 2 * ((1 << bits) - error) - 1) if predictor else error
                widths[i // 16] = max(widths[i // 16], fields[i].bit_length())
            r = (fields[i] + (row[i] << widths[i // 16] if row else 0)) % (1 << bits)
            z = -(r + 1) // 2 if r % 2 else r // 2
            a, b = (((z if predictor else r) << shift) + guess) % (1 << bits), a
            latents.append(a)
        history[:] = a, b

        least = self.random.choice([min(widths), self.random.randint(0, min(widths))])
        k = self.random.randint((max(widths) - least).bit_length(), 7)
        extras = [width - least for width in widths] + [self.random.getrandbits(7) for _ in range(32 - groups)]
        kind = self.pick(prefix + "exceptions", 0, *([] if wanted else [1, 2]))
        tile = bytes([predictor | k << 2 | kind << 5 | (base is not None) << 7, least, shift])
        tile += b"" if base is None else _le(base, bits // 8)
        tile += b"".join(_le(sum((extra >> i & 1) << g for g, extra in enumerate(extras)), 4) for i in range(k))
        for g, width in enumerate(widths):
            tile += _le(sum(field << j * width for j, field in enumerate(fields[16 * g : 16 * g + 16])), 2 * width)
        stored, exceptions = self.exceptions(kind, bits // 8) if kind else (b"", {})
        return tile + stored, latents, exceptions

    def exceptions(self, kind, nbytes):
        marked = self.pick("marked", 0, 2**32 - 1, self.number(32), self.number(32))
        masks = {g: self.random.choice([0, 1 << g % 16, self.number(16)]) for g in range(32) if marked >> g & 1}
        places = [16 * g + j for g, mask in masks.items() for j in range(16) if mask >> j & 1]
        items = [self.random.randbytes(nbytes) for _ in range(1 if kind == 2 else len(places))]
        stored = _le(marked, 4) + b"".join(_le(mask, 2) for mask in masks.values()) + b"".join(items)
        return stored, dict(zip(places, itertools.cycle(items), strict=False))
