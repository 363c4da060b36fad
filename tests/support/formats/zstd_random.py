"""Random Zstandard frames, of kinds that no encoder would think of."""

import itertools
import random

import zstandard

from tests.support.formats.zstd_writer import (
    FIELDS,
    HUFFMAN_SIZE_NBITS,
    LESS_THAN_ONE,
    OFFSET,
    BlockType,
    Frame,
    LiteralsType,
    Mode,
    Sequence,
    Table,
    Tree,
    huffman_literals,
    raw_literals,
    repeats_after,
    rle_literals,
)

MAX_CODE_NBITS = 11


def case_of(frame, **header):
    return frame.finish(**header), bytes(frame.content)


def checksum_of(content):
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(content)[-4:]


def codes_in(sequences, field):
    return [field.code_of(sequence[FIELDS.index(field)]) for sequence in sequences]


class RandomFrames:
    """Valid frames in which every choice that the format offers is made at random, and noted in `seen`."""

    def __init__(self, seed):
        self.rng, self.seen = random.Random(seed), set()

    def pick(self, topic, options):
        choice = self.rng.choice(list(options))
        self.seen.add((topic, choice))
        return choice

    def case(self, long_field=None):
        """With a `long_field`, one sequence has a value there that takes 16 extra bits."""
        self.frame, self.tree, self.tables = Frame(), None, None
        for _ in range(self.rng.randrange(1, 9)):
            self.add_block()
        if long_field:
            self.add_compressed_block(long_field)
            self.add_compressed_block()
        return case_of(self.frame, **self.header())

    def header(self):
        nbytes, largest_block = len(self.frame.content), max(size for _, size, _ in self.frame.blocks)
        # A single segment's window is its content, and no block may be larger than the window.
        is_single_segment = self.pick("single segment", [False, largest_block <= nbytes])
        fits = {0: not is_single_segment, 1: is_single_segment and nbytes < 256, 2: 256 <= nbytes < 65792, 4: 1, 8: 1}
        least_exponent = max(max(nbytes, largest_block).bit_length() - 10, 0)
        return {
            "window": None if is_single_segment else (least_exponent + self.rng.randrange(3), self.rng.randrange(8)),
            "size_nbytes": self.pick("size bytes", filter(fits.get, fits)),
            "id_nbytes": self.pick("id bytes", [0, 1, 2, 4]),
            "checksum": checksum_of(self.frame.content) if self.pick("checksum", [False, True]) else b"",
        }

    def add_block(self):
        kind = self.pick("block", [BlockType.RAW, BlockType.RLE] + [BlockType.COMPRESSED] * 6)
        nbytes = self.rng.randrange(self.rng.choice([2, 40, 600]))
        if kind == BlockType.RAW:
            self.frame.raw(self.rng.randbytes(nbytes))
        elif kind == BlockType.RLE:
            self.frame.rle(self.rng.randbytes(1), nbytes)
        else:
            self.add_compressed_block()

    def add_compressed_block(self, long_field=None):
        choices = [Mode.PREDEFINED, Mode.DESCRIBED]
        if not long_field:
            choices += [Mode.RLE] + [Mode.REPEAT] * (self.tables is not None)
        modes = {field: self.rng.choice(choices) for field in FIELDS}
        sequences = self.sequences(modes, long_field)
        used_nbytes = sum(sequence.literal_nbytes for sequence in sequences)
        literals = self.literals(used_nbytes + self.rng.choice([0, 0, 1, self.rng.randrange(300)]))
        if sequences:
            self.tables = {field: self.table(field, modes[field], codes_in(sequences, field)) for field in FIELDS}
        count_nbytes = self.pick("count bytes", [1, 2] if len(sequences) < 128 else [2])
        self.frame.compressed(literals, sequences, list((self.tables or {}).values()), count_nbytes=count_nbytes)

    def alphabet(self, field, mode):
        """The codes to draw from. One that is listed often is drawn often."""
        if mode == Mode.REPEAT:
            codes = list(self.tables[field].states)
        elif field is OFFSET:
            codes = list(range(OFFSET.code_of(len(self.frame.content) + 100) + 1))
        else:
            codes = list(range(field.code_of(self.rng.choice([4, 20, 70, 300])) + 1))
        codes = [code for code in codes if field is OFFSET or field.baselines[code] <= 300] or [min(codes)]
        if mode != Mode.REPEAT:
            codes = codes[:2] + self.rng.sample(codes, self.rng.randint(1, min(len(codes), 28)))
        # The lowest codes stand for no literals and for the repeat offsets.
        favoured = [code for code in codes if code < 2]
        codes += favoured * self.rng.choice([0, len(codes), 4 * len(codes)])
        return [self.rng.choice(codes)] if mode == Mode.RLE else codes

    def sequences(self, modes, long_field):
        alphabets = {field: self.alphabet(field, modes[field]) for field in FIELDS}
        sequences, repeats, repeat_run = [], self.frame.repeats, 0
        block_start = end = len(self.frame.content)
        for _ in range(200 if long_field else self.rng.choice([0, 1, 2, 10, 31, 32, 33, 70, 200])):
            codes = {field: self.rng.choice(alphabets[field]) for field in FIELDS}
            values = {f: f.baselines[code] + self.rng.getrandbits(f.extra_nbits[code]) for f, code in codes.items()}
            if long_field:
                values[long_field] = long_field.baselines[-1] + self.rng.randrange(9000)
            sequence = Sequence(*values.values())
            distance, match_start = repeats_after(repeats, sequence)[0], end + sequence.literal_nbytes
            if not 0 < distance <= match_start:
                continue
            sequences.append(sequence)
            repeats, end = repeats_after(repeats, sequence), match_start + sequence.match_nbytes
            repeat_run = repeat_run + 1 if sequence.offset_value <= 3 else 0
            self.seen |= {
                ("offset value, has literals", (min(sequence.offset_value, 4), sequence.literal_nbytes > 0)),
                ("over 32 repeat codes in a row", repeat_run > 32),
                ("overlap", distance < sequence.match_nbytes),
                ("match in an earlier block", match_start - distance < block_start),
                ("long", long_field and long_field.name),
            }
            long_field = None
            if end - block_start > (80_000 if end - block_start > 1 << 16 else 2500):
                break
        return sequences

    def table(self, field, mode, codes):
        self.seen.add((f"{field.name} mode", mode))
        if mode == Mode.REPEAT:
            self.seen.add((f"{field.name} repeats a log of 0", self.tables[field].log == 0))
            return self.tables[field].repeated()
        if mode == Mode.DESCRIBED:
            return self.described_table(codes, self.pick(f"{field.name} log", range(5, field.max_log + 1)))
        return Table.rle(codes[0]) if mode == Mode.RLE else field.predefined

    def described_table(self, symbols, log):
        # A description needs two symbols.
        present = sorted(set(symbols) if len(set(symbols)) > 1 else {symbols[0], int(symbols[0] == 0)})
        # The table roughly suits its symbols, because coded weights must fit in 127 bytes.
        scarce = [symbol for symbol in present if symbols.count(symbol) < 8]
        rare = self.rng.sample(scarce, self.rng.choice([0, len(scarce) // 2]))
        shares = [LESS_THAN_ONE if symbol in rare else int(symbol in present) for symbol in range(present[-1] + 1)]
        common = [symbol for symbol in symbols + present if symbol not in rare]
        for symbol in self.rng.choices(common, k=(1 << log) - len(present)):
            shares[symbol] += 1
        self.seen.add(("less than one", bool(rare)))
        self.seen |= {("zero run", min(len(list(run)), 8)) for share, run in itertools.groupby(shares) if share == 0}
        return Table(shares, log)

    def literals(self, nbytes):
        kinds = [LiteralsType.RAW, LiteralsType.RLE]
        if nbytes:
            kinds += [LiteralsType.HUFFMAN] + [LiteralsType.TREELESS] * (self.tree is not None)
        kind = self.rng.choice(kinds)
        topic = f"{kind.name} literals"
        if kind in (LiteralsType.RAW, LiteralsType.RLE):
            header_nbytes = self.pick(topic, range(1 + (nbytes >= 32) + (nbytes >= 4096), 4))
            if kind == LiteralsType.RAW:
                return raw_literals(self.rng.randbytes(nbytes), header_nbytes)
            return rle_literals(self.rng.randbytes(1), nbytes, header_nbytes)

        description = self.new_tree() if kind == LiteralsType.HUFFMAN else b""
        most_nbytes = len(description) + nbytes * MAX_CODE_NBITS // 8 + 14
        formats = [number for number, nbits in enumerate(HUFFMAN_SIZE_NBITS) if most_nbytes < 1 << nbits]
        content = bytes(self.rng.choices(list(self.tree.codes), k=nbytes))
        return huffman_literals(content, self.tree, description, self.pick(topic, formats if nbytes >= 6 else [0]))

    def new_tree(self):
        """Returns its description."""
        is_direct = self.pick("direct weights", [False, True])
        value_count = 129 if is_direct else 256
        depths = [1, 1]
        for _ in range(self.rng.choice([1, 3, 10, 40, value_count - 2])):
            splittable = [depth for depth in depths if depth < MAX_CODE_NBITS]
            depth = self.rng.choice([max(splittable), self.rng.choice(splittable)])
            depths.remove(depth)
            depths += [depth + 1] * 2
        depth_of = dict(zip(self.rng.sample(range(value_count), len(depths)), depths, strict=True))
        weights = [max(depths) + 1 - depth_of[byte] if byte in depth_of else 0 for byte in range(max(depth_of) + 1)]
        self.tree = Tree(weights)
        if is_direct:
            return self.tree.direct()
        return self.tree.fse_coded(self.described_table(weights[:-1], self.pick("weights log", [5, 6])))
