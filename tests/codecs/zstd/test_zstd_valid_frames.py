"""The Zstandard decoder reads frames built at random, and at the edges of the format.

On the CPU the decoder is libzstd, so there these tests check the writer that builds the frames.
"""

import functools
import itertools
import random

import pytest
import zstandard

from tests.support.formats.zstd_cases import (
    LETTERS,
    NO_LITERALS,
    SEQUENCES,
    TEXT,
    TREE,
    ZSTD,
    assert_decodes,
    assert_frames_decode,
    assert_refused,
    even_table,
    letters,
    one_block,
    tables_with,
)
from tests.support.formats.zstd_random import RandomFrames, case_of, checksum_of, codes_in
from tests.support.formats.zstd_writer import (
    FIELDS,
    LESS_THAN_ONE,
    LITERAL_LENGTH,
    MATCH_LENGTH,
    MAX_BLOCK_NBYTES,
    OFFSET,
    BlockType,
    Frame,
    Mode,
    Sequence,
    Table,
    Tree,
    huffman_literals,
    little,
    raw_literals,
    rle_literals,
    skippable,
)


@functools.cache
def random_cases():
    source = RandomFrames(seed=1)
    long_fields = [None] * 120 + [LITERAL_LENGTH, MATCH_LENGTH]
    return dict(enumerate(map(source.case, long_fields))), source.seen


def test_the_random_frames_make_every_choice():
    yes_and_no = ["single segment", "checksum", "direct weights", "less than one", "overlap"]
    yes_and_no += ["over 32 repeat codes in a row", "match in an earlier block"]
    choices = dict.fromkeys(yes_and_no, (False, True)) | {
        "size bytes": [0, 1, 2, 4, 8],
        "id bytes": [0, 1, 2, 4],
        "block": [BlockType.RAW, BlockType.RLE, BlockType.COMPRESSED],
        "RAW literals": [1, 2, 3],
        "RLE literals": [1, 2, 3],
        "HUFFMAN literals": range(4),
        "TREELESS literals": range(4),
        "weights log": [5, 6],
        "zero run": range(1, 9),
        "count bytes": [1, 2],
        "offset value, has literals": itertools.product([1, 2, 3, 4], [False, True]),
        "long": [LITERAL_LENGTH.name, MATCH_LENGTH.name],
    }
    for field in FIELDS:
        choices[f"{field.name} mode"] = Mode
        choices[f"{field.name} log"] = range(5, field.max_log + 1)
        choices[f"{field.name} repeats a log of 0"] = [False, True]
    _, seen = random_cases()
    assert {(topic, choice) for topic, options in choices.items() for choice in options} - seen == set()


@pytest.mark.parametrize("spare_nbytes", [0, 1000])
def test_random_frames(decoder, spare_nbytes):
    cases, _ = random_cases()
    assert_decodes(decoder, cases, spare_nbytes)


def test_every_form_of_frame_header(decoder):
    cases = {}
    sizes_by_width = {0: [0, 9], 1: [0, 1, 255], 2: [256, 257, 65791], 4: [0, 9, 65792], 8: [0, 9]}
    for size_nbytes, sizes in sizes_by_width.items():
        windows = {0: [(7, 0)], 1: [None]}.get(size_nbytes, [None, (7, 0)])
        for size, window, id_nbytes in itertools.product(sizes, windows, [0, 1, 2, 4]):
            frame = Frame().rle(b"x", size) if size else Frame().raw(b"")
            header = {"size_nbytes": size_nbytes, "window": window, "id_nbytes": id_nbytes}
            cases[size, *header.values()] = case_of(frame, **header)
    cases["the unused bit is ignored"] = case_of(Frame().raw(b"abc"), flags=0x10)
    for window, size_nbytes in itertools.product([(0, 0), (0, 7), (17, 1), (21, 0)], [0, 4]):
        cases[window, size_nbytes] = case_of(one_block(letters(), SEQUENCES), window=window, size_nbytes=size_nbytes)
    cases["a block as large as its window"] = case_of(Frame().raw(TEXT[:1152]), window=(0, 1), size_nbytes=0)
    assert_decodes(decoder, cases)


def test_huffman_trees(decoder):
    rng = random.Random(2)
    trees = {
        "two symbols": [1, 1],
        "two symbols, the most direct weights": [1] + [0] * 127 + [1],
        "two symbols, first and last": [1] + [0] * 254 + [1],
        "three symbols": [1, 1, 2],
        "11 bits, rising": [1, *range(1, 12)],
        "11 bits, falling": [*range(11, 0, -1), 1],
        "255 equal weights": [1] * 256,
        "255 weights, 11 bits": [11, 10, 9, 2, 2, 2] + [1] * 250,
        "254 weights": [2] + [1] * 254,
    }
    frames = {}
    for (name, weights), size_format in itertools.product(trees.items(), [0, 2]):
        tree = Tree(weights)
        content = bytes(tree.codes) + bytes(rng.choices(list(tree.codes), k=300))
        descriptions = {"direct": tree.direct()} if len(weights) <= 129 else {}
        if len(weights) > 2:
            descriptions |= {log: tree.fse_coded(even_table([0, *weights], log)) for log in (5, 6)}
        for form, description in descriptions.items():
            frames[name, size_format, form] = one_block(huffman_literals(content, tree, description, size_format))
    assert_frames_decode(decoder, frames)


def test_sizes_of_literals(decoder):
    frames = {}
    for header_nbytes, sizes in {1: [0, 1, 31], 2: [0, 32, 4095], 3: [0, 4096]}.items():
        for nbytes in sizes:
            frames["raw", header_nbytes, nbytes] = one_block(raw_literals((TEXT * 2)[:nbytes], header_nbytes))
            frames["rle", header_nbytes, nbytes] = one_block(rle_literals(b"x", nbytes, header_nbytes))
    # With 6 or 9 literals, the fourth stream holds only its end mark.
    sizes_by_format = {0: [0, 1, 2, 1023], 1: [*range(6, 14), 1023], 2: [6, 7, 8, 9, 16383], 3: [6, 7, 8, 9, 16384]}
    for size_format, sizes in sizes_by_format.items():
        for nbytes in sizes:
            content = (LETTERS * 17)[:nbytes]
            frame = one_block(huffman_literals(content, TREE, TREE.direct(), size_format))
            frame.compressed(huffman_literals(content[::-1], TREE, b"", size_format))
            frames["huffman, then treeless", size_format, nbytes] = frame
    frames["only matches"] = Frame().raw(TEXT[:20]).compressed(NO_LITERALS, [Sequence(0, 3 + 20, 30)])
    assert_frames_decode(decoder, frames)


def test_counts_of_sequences(decoder):
    rng, frames = random.Random(3), {}
    tables = [Table.rle(0), OFFSET.predefined, Table.rle(0)]
    for count, count_nbytes in [(0, 1), (0, 2), (1, 2), (127, 1), (128, 2), (256, 2), (0x7EFF, 2), (0x7F00, 3)]:
        sequences = [Sequence(0, 3 + rng.randint(1, 300), 3) for _ in range(count)]
        frame = Frame().raw(TEXT[:300]).compressed(raw_literals(b"end"), sequences, tables, count_nbytes=count_nbytes)
        frames[count, count_nbytes] = frame
    # The most that fit in a block. They take no bits at all.
    sequences = [Sequence(0, 1, 3)] * (MAX_BLOCK_NBYTES // 3)
    frames["most"] = Frame().raw(b"abcdefgh").compressed(NO_LITERALS, sequences, [Table.rle(0)] * 3)
    assert_frames_decode(decoder, frames)


def test_every_length_code_at_both_ends(decoder):
    frames = {}
    for field in (LITERAL_LENGTH, MATCH_LENGTH):
        for baseline, nbits in zip(field.baselines, field.extra_nbits, strict=True):
            for nbytes in {baseline, min(baseline + (1 << nbits) - 1, MAX_BLOCK_NBYTES - 3)}:
                sequence = Sequence(nbytes, 3 + 2, 3) if field is LITERAL_LENGTH else Sequence(1, 3 + 1, nbytes)
                literals = rle_literals(b"x", sequence.literal_nbytes)
                frames[field.name, nbytes] = Frame().raw(b"ab").compressed(literals, [sequence])
    assert_frames_decode(decoder, frames)


def test_lopsided_tables(decoder):
    rng = random.Random(4)
    tables = {
        "all less than one": Table([LESS_THAN_ONE] * 32, 5),
        "all one": Table([1] * 32, 5),
        "nearly all to the first": Table([511, LESS_THAN_ONE], 9),
        "nearly all to the last": Table([1] + [0] * 24 + [511], 9),
        "begins with zeros": Table([0] * 25 + [16, 16], 5),
    }
    frames = {}
    for name, table in tables.items():
        codes = list(table.states) * 2 + rng.choices(list(table.states), k=20)
        sequences = [Sequence(1, 3 + rng.randint(1, 20), MATCH_LENGTH.baselines[code]) for code in codes]
        literals = raw_literals(rng.randbytes(len(codes)))
        frames[name] = Frame().raw(TEXT[:20]).compressed(literals, sequences, tables_with(MATCH_LENGTH, table))
    assert_frames_decode(decoder, frames)


def test_every_run_of_three_repeat_codes(decoder):
    steps = [Sequence(literal_nbytes, value, 4) for literal_nbytes in (0, 1) for value in (1, 2, 3)]
    history, frames = random.Random(5).randbytes(40), {}
    three_offsets = [Sequence(0, 3 + distance, 3) for distance in (11, 23, 37)]
    reveal_all_three = [Sequence(1, 3, 4)] * 3
    for run in itertools.product(steps, repeat=3):
        frame = Frame().raw(history).compressed(NO_LITERALS, three_offsets)
        frames[run] = frame.compressed(raw_literals(b"uvwxyz"), [*run, *reveal_all_three])
    for step in steps[:2] + steps[3:]:
        frames["first offsets", step] = Frame().raw(history[:8]).compressed(raw_literals(b"z"), [step])
    countdown = [Sequence(0, 3 + 40, 3)] + [Sequence(0, 3, 3)] * 39
    frames["one less each time, down to 1"] = Frame().raw(history).compressed(NO_LITERALS, countdown)
    assert_frames_decode(decoder, frames)


def test_overlapping_matches(decoder):
    history, frames = random.Random(6).randbytes(70), {}
    for distance, nbytes in itertools.product([*range(1, 18), 31, 32, 33, 63, 64, 65], [3, 16, 31, 32, 33, 65, 300]):
        sequences = [Sequence(distance, 3 + distance, nbytes), Sequence(0, 3 + 2, 5)]
        frames[distance, nbytes] = one_block(raw_literals(history[:distance]), sequences)
    chain = [Sequence(0, 3 + 3 + number, 4 + number) for number in range(70)]
    frames["each match reads the one before"] = Frame().raw(b"abc").compressed(NO_LITERALS, chain)
    assert_frames_decode(decoder, frames)


def test_tables_and_offsets_outlast_blocks_that_do_not_use_them(decoder):
    tables = [even_table(codes_in(SEQUENCES, field), 6) for field in FIELDS]
    frame = one_block(letters(), SEQUENCES, tables)
    frame.raw(b"raw").rle(b"r", 5).raw(b"").compressed(raw_literals(b"no sequences")).compressed(rle_literals(b"l", 3))
    treeless = huffman_literals(LETTERS[100:200], TREE, b"")
    frame.compressed(treeless, [SEQUENCES[1], *SEQUENCES], [table.repeated() for table in tables])
    assert_frames_decode(decoder, {"frame": frame})


def test_full_blocks(decoder):
    full = MAX_BLOCK_NBYTES
    content = (LETTERS * 132)[:full]
    frames = {
        "raw": Frame().raw(content),
        "rle": Frame().rle(b"x", full),
        "rle literals": one_block(rle_literals(b"x", full)),
        "huffman literals": one_block(huffman_literals(content, TREE, TREE.direct(), 3)),
        "full before decoding": one_block(raw_literals(content[: full - 4])),
        "one run of literals": one_block(
            huffman_literals(content[:-3], TREE, TREE.direct(), 3), [Sequence(full - 3, 3 + 70_001, 3)]
        ),
        "one match": Frame().raw(b"x").compressed(NO_LITERALS, [Sequence(0, 3 + 1, full)]),
    }
    assert_frames_decode(decoder, frames)


def test_the_widest_sequences_in_the_largest_chunk(decoder):
    """Extra bits and state updates come to 80 bits, more than one refill of a bit reader holds."""
    frame = Frame().raw(TEXT)
    while (missing := ZSTD.max_chunk_size - MAX_BLOCK_NBYTES - len(frame.content)) > 0:
        frame.rle(bytes([len(frame.blocks)]), min(missing, MAX_BLOCK_NBYTES))
    wide = Sequence(45_678, 3 + len(frame.content) + 45_678, 76_543)
    rest_nbytes = MAX_BLOCK_NBYTES - wide.literal_nbytes - wide.match_nbytes
    sequences = [wide, Sequence(0, 3 + ZSTD.max_chunk_size - rest_nbytes - 1, rest_nbytes)]
    tables = []
    for field in FIELDS:
        codes = codes_in(sequences, field)
        shares = [LESS_THAN_ONE * (code in codes) for code in range(max(codes) + 1)]
        shares[1] = (1 << field.max_log) - len(set(codes))
        tables.append(Table(shares, field.max_log))
    frame.compressed(rle_literals(b"x", wide.literal_nbytes), sequences, tables)
    assert len(frame.content) == ZSTD.max_chunk_size
    assert_frames_decode(decoder, {"frame": frame})


@pytest.mark.parametrize("spare_nbytes", [0, 50])
def test_runs_of_frames(decoder, spare_nbytes):
    empty, unsized_empty = Frame().raw(b"").finish(), Frame().raw(b"").finish(size_nbytes=0)
    frame = one_block(letters(), [Sequence(8, 3, 5), *SEQUENCES])
    sized, unsized, content = frame.finish(), frame.finish(size_nbytes=0), bytes(frame.content)
    summed = frame.finish(checksum=checksum_of(content))
    many_blocks = Frame()
    for number in range(300):
        many_blocks.raw(b"").rle(b"x", 0).raw(bytes([number % 256]))
    cases = {
        "empty": (empty, b""),
        "empty without a size": (unsized_empty, b""),
        "empty rle block": case_of(Frame().rle(b"x", 0)),
        "empty compressed block": case_of(one_block(NO_LITERALS)),
        "empty last block": case_of(Frame().raw(b"abc").raw(b"")),
        "many blocks": case_of(many_blocks),
        "empty frames around": (empty + unsized_empty + sized + unsized_empty + empty, content),
        "each frame starts afresh": ((sized + unsized + summed) * 40, content * 120),
        "skippable alone": (skippable(b"abc"), b""),
        "empty skippable alone": (skippable(b""), b""),
        "every skippable magic": (b"".join(skippable(bytes(n), n) + sized for n in range(16)), content * 16),
        "skippable last": (unsized + skippable(b"") + skippable(b"x"), content),
        "a frame inside a skippable": (skippable(sized) + sized, content),
        "long skippable": (skippable(bytes(70_000)) + sized, content),
    }
    assert_decodes(decoder, cases, spare_nbytes)


def test_checksums(decoder):
    rng, right, wrong = random.Random(7), {}, {}
    for nbytes in [*range(72), 95, 96, 97, 255, 256, 1023, 1024, 1025, 4099, 33_333]:
        content = rng.randbytes(nbytes)
        frame, checksum = Frame().raw(content[: nbytes // 3]).raw(content[nbytes // 3 :]), checksum_of(content)
        flipped = little(int.from_bytes(checksum, "little") ^ 1 << nbytes % 32, 4)
        for size_nbytes in (0, 4):
            right[nbytes, size_nbytes] = case_of(frame, checksum=checksum, size_nbytes=size_nbytes)
            wrong[nbytes, size_nbytes] = frame.finish(checksum=flipped, size_nbytes=size_nbytes)
    first, (second, content) = Frame().raw(b"abc").finish(), right[70, 4]
    right["second frame"] = first + second, b"abc" + content
    wrong["second frame"], wrong["first frame"] = first + wrong[70, 4], wrong[70, 4] + first
    assert_decodes(decoder, right)
    assert_refused(decoder, wrong, capacity=34_000)


def test_ratios_above_2000(decoder):
    matches = Frame().raw(b"x")
    for _ in range(4):
        matches.compressed(NO_LITERALS, [Sequence(0, 3 + 1, MAX_BLOCK_NBYTES)])
    zeros = bytes(1 << 20)
    cases = {"matches": case_of(matches, size_nbytes=0), "libzstd": (zstandard.compress(zeros), zeros)}
    assert all(len(content) > 2000 * len(chunk) for chunk, content in cases.values())
    assert_decodes(decoder, cases)
