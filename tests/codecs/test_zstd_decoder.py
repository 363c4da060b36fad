"""The Zstandard decoder against frames built to order, libzstd's frames and other tools' streams.

On the CPU the decoder is libzstd, so there these tests check the writer that builds the frames.
"""

import csv
import functools
import gzip
import hashlib
import itertools
import random
import shutil
import subprocess

import cramjam
import numpy as np
import pytest
import zstandard

import shardpress as sp
from tests.support import samples
from tests.support.backends import batch_of, decode, slots_of
from tests.support.zstd_random import RandomFrames, case_of, checksum_of, codes_in
from tests.support.zstd_writer import (
    FIELDS,
    LESS_THAN_ONE,
    LITERAL_LENGTH,
    MAGIC,
    MATCH_LENGTH,
    MAX_BLOCK_NBYTES,
    OFFSET,
    BlockType,
    Frame,
    Literals,
    Mode,
    Sequence,
    Table,
    Tree,
    backward_stream,
    huffman_literals,
    little,
    raw_literals,
    rle_literals,
    sequences_section,
    skippable,
)

ZSTD = sp.get_codec("zstd")
CORRUPT = sp.Status.CORRUPT

TEXT = samples.text(np.random.default_rng(0), 3000)
NO_LITERALS = raw_literals(b"")
TREE = Tree([0] * ord("a") + [3, 2, 1, 1])
WEIGHTS_TABLE = Table([26, 2, 2, 2], 5)
LETTERS = bytes(random.Random(0).choices(b"abcd", k=1000))
SEQUENCES = [Sequence(9, 3 + 7, 5), Sequence(2, 1, 40), Sequence(20, 3 + 30, 4)]


def assert_decodes(backend, cases, spare_nbytes=0):
    """`cases` maps names to (chunk, content)."""
    chunks, contents = zip(*cases.values(), strict=True)
    results = decode(ZSTD, backend, chunks, [len(content) + spare_nbytes for content in contents])
    rows = zip(cases, results, contents, strict=True)
    assert {name: summary_of(result) for name, result, content in rows if result != content} == {}


def assert_refused(backend, chunks, capacity=10_000, status=CORRUPT):
    """`chunks` maps names to chunks. The slots are roomy, so that lack of room is not the reason."""
    results = decode(ZSTD, backend, list(chunks.values()), [capacity] * len(chunks))
    assert {name: summary_of(result) for name, result in zip(chunks, results, strict=True) if result != status} == {}


def summary_of(result):
    return result if isinstance(result, sp.Status) else f"{len(result)} bytes"


def assert_frames_decode(backend, frames):
    assert_decodes(backend, {name: case_of(frame) for name, frame in frames.items()})


def assert_frames_refused(backend, frames, capacity=10_000):
    """Also without a declared size, which could hide a missing check by failing the frame for its length."""
    sized = {(name, nbytes): frame.finish(size_nbytes=nbytes) for name, frame in frames.items() for nbytes in (0, 4)}
    assert_refused(backend, sized, capacity)


def letters(nbytes=100, size_format=0, **options):
    return huffman_literals(LETTERS[:nbytes], TREE, TREE.direct(), size_format, **options)


def one_block(literals, *arguments, **options):
    return Frame().compressed(literals, *arguments, **options)


def tables_with(field, table):
    return [table if other is field else other.predefined for other in FIELDS]


def even_table(symbols, log):
    """The lowest symbol takes what is left over."""
    present = set(symbols)
    shares = [(1 << log) // len(present) * (symbol in present) for symbol in range(max(present) + 1)]
    shares[min(present)] += (1 << log) - sum(shares)
    return Table(shares, log)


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
def test_random_frames(backend, spare_nbytes):
    cases, _ = random_cases()
    assert_decodes(backend, cases, spare_nbytes)


def test_the_frames_that_other_tests_damage_are_sound(backend):
    frames = {size_format: one_block(letters(100, size_format), SEQUENCES) for size_format in range(4)}
    frames["coded weights"] = one_block(huffman_literals(LETTERS, TREE, TREE.fse_coded(WEIGHTS_TABLE)))
    for field in FIELDS:
        table = even_table(codes_in(SEQUENCES, field), field.max_log)
        frames[field.name] = one_block(letters(), SEQUENCES, tables_with(field, table))
    assert_frames_decode(backend, frames)


# Valid frames at the edges of the format.


def test_every_form_of_frame_header(backend):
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
    assert_decodes(backend, cases)


def test_huffman_trees(backend):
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
    assert_frames_decode(backend, frames)


def test_sizes_of_literals(backend):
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
    assert_frames_decode(backend, frames)


def test_counts_of_sequences(backend):
    rng, frames = random.Random(3), {}
    tables = [Table.rle(0), OFFSET.predefined, Table.rle(0)]
    for count, count_nbytes in [(0, 1), (0, 2), (1, 2), (127, 1), (128, 2), (256, 2), (0x7EFF, 2), (0x7F00, 3)]:
        sequences = [Sequence(0, 3 + rng.randint(1, 300), 3) for _ in range(count)]
        frame = Frame().raw(TEXT[:300]).compressed(raw_literals(b"end"), sequences, tables, count_nbytes=count_nbytes)
        frames[count, count_nbytes] = frame
    # The most that fit in a block. They take no bits at all.
    sequences = [Sequence(0, 1, 3)] * (MAX_BLOCK_NBYTES // 3)
    frames["most"] = Frame().raw(b"abcdefgh").compressed(NO_LITERALS, sequences, [Table.rle(0)] * 3)
    assert_frames_decode(backend, frames)


def test_every_length_code_at_both_ends(backend):
    frames = {}
    for field in (LITERAL_LENGTH, MATCH_LENGTH):
        for baseline, nbits in zip(field.baselines, field.extra_nbits, strict=True):
            for nbytes in {baseline, min(baseline + (1 << nbits) - 1, MAX_BLOCK_NBYTES - 3)}:
                sequence = Sequence(nbytes, 3 + 2, 3) if field is LITERAL_LENGTH else Sequence(1, 3 + 1, nbytes)
                literals = rle_literals(b"x", sequence.literal_nbytes)
                frames[field.name, nbytes] = Frame().raw(b"ab").compressed(literals, [sequence])
    assert_frames_decode(backend, frames)


def test_lopsided_tables(backend):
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
    assert_frames_decode(backend, frames)


def test_every_run_of_three_repeat_codes(backend):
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
    assert_frames_decode(backend, frames)


def test_overlapping_matches(backend):
    history, frames = random.Random(6).randbytes(70), {}
    for distance, nbytes in itertools.product([*range(1, 18), 31, 32, 33, 63, 64, 65], [3, 16, 31, 32, 33, 65, 300]):
        sequences = [Sequence(distance, 3 + distance, nbytes), Sequence(0, 3 + 2, 5)]
        frames[distance, nbytes] = one_block(raw_literals(history[:distance]), sequences)
    chain = [Sequence(0, 3 + 3 + number, 4 + number) for number in range(70)]
    frames["each match reads the one before"] = Frame().raw(b"abc").compressed(NO_LITERALS, chain)
    assert_frames_decode(backend, frames)


def test_tables_and_offsets_outlast_blocks_that_do_not_use_them(backend):
    tables = [even_table(codes_in(SEQUENCES, field), 6) for field in FIELDS]
    frame = one_block(letters(), SEQUENCES, tables)
    frame.raw(b"raw").rle(b"r", 5).raw(b"").compressed(raw_literals(b"no sequences")).compressed(rle_literals(b"l", 3))
    treeless = huffman_literals(LETTERS[100:200], TREE, b"")
    frame.compressed(treeless, [SEQUENCES[1], *SEQUENCES], [table.repeated() for table in tables])
    assert_frames_decode(backend, {"frame": frame})


def test_full_blocks(backend):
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
    assert_frames_decode(backend, frames)


def test_the_widest_sequences_in_the_largest_chunk(backend):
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
    assert_frames_decode(backend, {"frame": frame})


@pytest.mark.parametrize("spare_nbytes", [0, 50])
def test_runs_of_frames(backend, spare_nbytes):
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
    assert_decodes(backend, cases, spare_nbytes)


def test_checksums(backend):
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
    assert_decodes(backend, right)
    assert_refused(backend, wrong, capacity=34_000)


def test_ratios_above_2000(backend):
    matches = Frame().raw(b"x")
    for _ in range(4):
        matches.compressed(NO_LITERALS, [Sequence(0, 3 + 1, MAX_BLOCK_NBYTES)])
    zeros = bytes(1 << 20)
    cases = {"matches": case_of(matches, size_nbytes=0), "libzstd": (zstandard.compress(zeros), zeros)}
    assert all(len(content) > 2000 * len(chunk) for chunk, content in cases.values())
    assert_decodes(backend, cases)


# Invalid input.


def test_a_slot_one_byte_short(backend):
    ends_in = {
        "raw block": Frame().raw(TEXT[:100]),
        "rle block": Frame().rle(b"x", 100),
        "raw literals": one_block(raw_literals(TEXT[:100])),
        "rle literals": one_block(rle_literals(b"x", 100)),
        "huffman literals": one_block(letters(100, 1)),
        "literals after a match": one_block(letters(50), [Sequence(10, 1, 50)]),
        "match": one_block(letters(50), [Sequence(50, 1, 50)]),
    }
    assert_frames_refused(backend, ends_in, capacity=99)
    assert_refused(backend, {"second frame": Frame().rle(b"x", 50).finish() * 2}, capacity=99)


def test_more_content_than_the_largest_chunk(backend):
    frame = Frame().raw(b"x")
    for _ in range(ZSTD.max_chunk_size // MAX_BLOCK_NBYTES):
        frame.rle(b"x", MAX_BLOCK_NBYTES)
    assert_frames_refused(backend, {"frame": frame}, capacity=ZSTD.max_chunk_size + 100)


def test_a_declared_size_that_lies(backend):
    chunks = {}
    frames = {"raw": Frame().raw(TEXT[:300]), "compressed": one_block(letters(300), SEQUENCES), "1": Frame().raw(b"x")}
    for (name, frame), window in itertools.product(frames.items(), [None, (7, 0)]):
        true = len(frame.content)
        for size in (true - 1, true + 1, 0, 2**32 + true, 2**63 + true, 2**64 - 2, 2**64 - 1):
            chunks[name, window, size] = frame.finish(window=window, size_nbytes=8, size=size)
    chunks["empty"] = Frame().raw(b"").finish(size=1)
    chunks["two lies that cancel"] = frames["raw"].finish(size=299) + frames["raw"].finish(size=301)
    assert_refused(backend, chunks)


def test_reserved_values(backend):
    chunks = {
        "descriptor bit": Frame().raw(b"abc").finish(flags=0x08),
        "descriptor bit of an empty frame": Frame().raw(b"").finish(flags=0x08),
    }
    assert_refused(backend, chunks)
    frames = {bits: one_block(letters(), SEQUENCES, reserved=bits) for bits in (1, 2, 3)}
    frames["block type"] = Frame().block(BlockType.RESERVED, raw_literals(b"abc").section + b"\0", b"abc")
    frames["block type, empty"] = Frame().raw(b"abc").block(BlockType.RESERVED, b"")
    frames["block type, empty frame"] = Frame().block(BlockType.RESERVED, b"")
    assert_frames_refused(backend, frames)


def test_blocks_above_128_kib(backend):
    over = MAX_BLOCK_NBYTES + 1
    frames = {
        "raw": Frame().raw(bytes(over)),
        "rle": Frame().rle(b"x", over),
        "rle literals": one_block(rle_literals(b"x", over)),
        "before decoding": one_block(raw_literals(bytes(over - 4))),
        "by a match": one_block(raw_literals(b"x"), [Sequence(1, 1, over - 1)]),
        "by the last literals": one_block(raw_literals(b"xy"), [Sequence(1, 1, over - 2)]),
    }
    assert_frames_refused(backend, frames, capacity=2 * over)


def test_invalid_huffman_trees(backend):
    def frame_of(weights, table=None):
        tree = Tree(weights)
        description = tree.fse_coded(table) if table else tree.direct()
        return one_block(huffman_literals(bytes([min(tree.codes)] * 20), tree, description))

    def described_as(description):
        return one_block(huffman_literals(bytes(20), Tree([1, 1]), description))

    frames = {
        "one symbol": frame_of([0, 1]),
        "one symbol, coded": frame_of([0, 0, 0, 1], WEIGHTS_TABLE),
        "no weights": described_as(b"\0"),
        "a table and no weights": described_as(Tree([1, 1, 2]).fse_coded(WEIGHTS_TABLE, seal=lambda bits: b"")),
        "3 short of a power of two": frame_of([2, 2, 1, 1]),
        "5 short of a power of two, coded": frame_of([3, 3, 2, 1, 1], WEIGHTS_TABLE),
        "no weight of 1": frame_of([2, 2]),
        "13 bits": frame_of([1, 1, *range(2, 12), 11, 11, 11, 11, 11, 11]),
        "a weight of 15": frame_of([15, 15]),
        "a coded weight of 33": described_as(Tree([33, 1, 2]).fse_coded(even_table([1, 33], 5))),
        "256 weights": frame_of([1] * 256 + [9], even_table([0, 1], 5)),
        "accuracy log 7": frame_of(TREE.weights, even_table(range(4), 7)),
        "direct weights past the section": described_as(b"\xff\x11"),
        "coded weights past the section": described_as(b"\x7f" + WEIGHTS_TABLE.description()),
    }
    if backend.runs_kernels:  # libzstd takes codes of 12 bits, one more than the format allows
        frames["12 bits"] = frame_of([1, *range(1, 13)])
        frames["12 bits, no weight above 11"] = frame_of([1, *range(1, 12), 11, 11])
    assert_frames_refused(backend, frames)


def test_invalid_literals_sections(backend):
    frames = {("four streams", nbytes): one_block(letters(nbytes, 1)) for nbytes in range(6)}
    content, section = letters(100, 1)
    jump_table_at = 3 + len(TREE.direct())
    streams_nbytes = len(section) - jump_table_at - 6
    for stream, nbytes in itertools.product(range(3), [0, streams_nbytes, 0xFFFF]):
        at = jump_table_at + 2 * stream
        damaged = section[:at] + little(nbytes, 2) + section[at + 2 :]
        frames["jump table", stream, nbytes] = one_block(Literals(content, damaged))
    for size_format in (0, 1):
        frames["empty streams", size_format] = one_block(letters(100, size_format, seal=lambda bits: b""))
    assert_frames_refused(backend, frames)


def test_a_compressed_block_of_the_wrong_length(backend):
    tables = [even_table(codes_in(SEQUENCES, field), 6) for field in FIELDS]
    sections = sequences_section(SEQUENCES, tables, count_nbytes=2)
    frames = {}
    for literals in (raw_literals(TEXT[:40]), rle_literals(b"x", 40, 3), letters(40, 3)):
        payload, content = literals.section + sections, one_block(literals, SEQUENCES).content
        for nbytes in range(1, len(payload)):
            frames[literals.section[0], nbytes] = Frame().block(BlockType.COMPRESSED, payload[:nbytes], content)
    frames["no bytes"] = Frame().raw(b"abc").block(BlockType.COMPRESSED, b"")
    for tail in (b"\0\0", b"\x80\0\0", b"\0\0\x01", b"\xff", b"\xff\0"):
        frames[tail] = Frame().block(BlockType.COMPRESSED, raw_literals(b"abc").section + tail, b"abc")
    assert_frames_refused(backend, frames)


def test_reuse_with_nothing_before_it(backend):
    blocks = {"treeless": (huffman_literals(LETTERS[:100], TREE, b""), SEQUENCES)}
    for field in FIELDS:
        blocks[field.name] = (letters(), SEQUENCES, tables_with(field, field.predefined.repeated()))
    provider = one_block(letters(), SEQUENCES).finish()
    chunks = {}
    for name, block in blocks.items():
        chunks[name] = one_block(*block).finish()
        chunks[name, "after a block with neither"] = one_block(raw_literals(b"abc")).compressed(*block).finish()
        chunks[name, "second frame"] = provider + chunks[name]
    assert_refused(backend, chunks)


def test_invalid_offsets(backend):
    def after_ten_bytes(*sequences):
        return Frame().raw(TEXT[:10]).compressed(raw_literals(TEXT[:50]), sequences)

    sound = [Sequence(1, 3 + 1, 3)] * 40
    frames = {
        "0, from the first offsets": after_ten_bytes(Sequence(0, 3, 4)),
        "0, late in a block": after_ten_bytes(*sound, Sequence(0, 3, 4), Sequence(1, 3 + 1, 3)),
        "0, by counting down": after_ten_bytes(Sequence(1, 3 + 5, 4), *[Sequence(0, 3, 4)] * 5),
        "one before the start": after_ten_bytes(Sequence(2, 3 + 13, 4)),
        "one before the start, late in a block": after_ten_bytes(*sound, Sequence(0, 3 + 171, 4)),
        "nothing to copy from": one_block(NO_LITERALS, [Sequence(0, 3 + 1, 4)]),
        "a first offset before the start": one_block(raw_literals(TEXT[:7]), [Sequence(7, 3, 4)]),
    }
    for value in (2**24 + 4, 2**31 + 4, 2**32 - 1):
        tables = tables_with(OFFSET, Table.rle(OFFSET.code_of(value)))
        frames[value] = one_block(letters(), [Sequence(50, value, 4)], tables)
    assert_frames_refused(backend, frames)
    earlier = Frame().raw(TEXT[:100]).finish()
    assert_refused(backend, {name: earlier + frame.finish() for name, frame in frames.items()})


def test_more_literals_used_than_exist(backend):
    frames = {"none": Frame().raw(b"abc").compressed(NO_LITERALS, [Sequence(1, 1, 3)])}
    for literals in (raw_literals(TEXT[:40]), rle_literals(b"x", 40), letters(40)):
        for sequences in ([Sequence(41, 1, 3)], [Sequence(1, 1, 3)] * 41, [Sequence(5000, 1, 3)]):
            frames[literals.section[0], sequences[0]] = one_block(literals, sequences)
    assert_frames_refused(backend, frames)


DAMAGED_SEALS = {
    "zero last byte": lambda bits: backward_stream(bits) + b"\0",
    "only zeros": lambda bits: bytes(len(backward_stream(bits))),
    "a bit left over": lambda bits: backward_stream(bits + "0"),
    "a byte left over": lambda bits: backward_stream(bits + "0" * 8),
    "many bytes left over": lambda bits: backward_stream(bits + "0" * 160),
    "a bit missing": lambda bits: backward_stream(bits[:-1]),
    "a byte missing": lambda bits: backward_stream(bits[:-8]),
    "only the end mark": lambda bits: backward_stream(""),
}


def only_in_stream(number, seal):
    seals = (seal if stream == number else backward_stream for stream in range(4))
    return lambda bits: next(seals)(bits)


def test_damaged_streams_of_sequences_and_weights(backend):
    frames = {}
    for (name, seal), copies in itertools.product(DAMAGED_SEALS.items(), [1, 15]):
        frames[name, copies] = one_block(letters(500), SEQUENCES * copies, seal=seal)
    # The weights end where their bits do, so only the end mark can be wrong.
    for name in ("zero last byte", "only zeros", "only the end mark"):
        description = TREE.fse_coded(WEIGHTS_TABLE, DAMAGED_SEALS[name])
        frames[name, "weights"] = one_block(huffman_literals(LETTERS, TREE, description))
    assert_frames_refused(backend, frames)


def test_damaged_streams_of_literals(backend):
    frames = {}
    for (name, seal), nbytes in itertools.product(DAMAGED_SEALS.items(), [40, 1000]):
        frames[name, nbytes] = one_block(letters(nbytes, seal=seal))
        if nbytes > 40 and not backend.runs_kernels:
            continue  # libzstd's fast loop for four long streams checks neither where they begin nor where they end
        for stream in range(4):
            frames[name, nbytes, stream] = one_block(letters(nbytes, 1, seal=only_in_stream(stream, seal)))
    assert_frames_refused(backend, frames)


def test_invalid_sequence_tables(backend):
    frames = {}
    for field in FIELDS:
        codes, first_invalid = codes_in(SEQUENCES, field), len(field.baselines)
        tables = {("log", log): even_table(codes, log) for log in (field.max_log + 1, 15)}
        tables |= {("symbol", symbol): even_table([*codes, symbol], 6) for symbol in (first_invalid, 255, 300)}
        for name, table in tables.items():
            frames[field.name, name] = one_block(letters(), SEQUENCES, tables_with(field, table))

        sound = one_block(letters(), [Sequence(1, 1, 3)], [Table.rle(1), Table.rle(0), Table.rle(0)])
        for symbol in (first_invalid, 64, 128, 255):
            payload = bytearray(sound.blocks[0][-1])
            payload[FIELDS.index(field) - 4] = symbol  # three symbols and the end mark finish the block
            frames[field.name, "rle", symbol] = Frame().block(BlockType.COMPRESSED, payload, sound.content)
    assert_frames_refused(backend, frames)


def test_bytes_that_are_no_whole_frames(backend):
    frame = one_block(letters(), SEQUENCES).rle(b"x", 5).raw(b"end")
    sound = frame.finish(id_nbytes=2, checksum=checksum_of(frame.content))
    rng = random.Random(8)
    chunks = {
        "gzip": gzip.compress(TEXT, mtime=0),
        "lz4 frame": bytes(cramjam.lz4.compress(TEXT)),
        "lz4 block": bytes(cramjam.lz4.compress_block(TEXT, store_size=False)),
        "zeros": bytes(100),
        "no magic": sound[4:],
        "a byte in front": b"\0" + sound,
        "the magic of an older format": b"\x27" + sound[1:],
        "below the skippable magics": skippable(b"abc", -1),
        "above the skippable magics": skippable(b"abc", 16),
    }
    chunks |= {("noise", nbytes): rng.randbytes(nbytes) for nbytes in (1, 3, 4, 9, 1000)}
    chunks |= {("cut", nbytes): sound[:nbytes] for nbytes in range(len(sound))}
    chunks |= {("cut skippable", nbytes): sound + skippable(b"abc")[:nbytes] for nbytes in range(1, 11)}
    chunks |= {("trailing", tail): sound + tail for tail in (b"\0", bytes(4), bytes(20), MAGIC, sound[:-1], b"junk")}
    for nbytes in (2**31, 2**32 - 8, 2**32 - 1):
        chunks["skippable size", nbytes] = skippable(b"")[:4] + little(nbytes, 4) + sound
    assert_refused(backend, chunks)


def test_frames_that_need_a_dictionary(backend):
    frame, chunks = one_block(letters(), SEQUENCES), {}
    for id_nbytes, window in itertools.product([1, 2, 4], [None, (7, 0)]):
        for number in (1, 1 << (8 * id_nbytes - 1)):
            chunks[id_nbytes, window, number] = frame.finish(window=window, id_nbytes=id_nbytes, dictionary_id=number)
    chunks["second frame"] = frame.finish() + frame.finish(id_nbytes=1, dictionary_id=7)
    trained = zstandard.train_dictionary(1000, [TEXT[start : start + 200] for start in range(0, 2800, 20)], k=50, d=8)
    chunks["libzstd"] = zstandard.ZstdCompressor(dict_data=trained).compress(TEXT)
    assert_refused(backend, chunks, status=sp.Status.NEEDS_DICTIONARY)

    out = ZSTD.decode_batch(batch_of(backend, [chunks["libzstd"]]), out=slots_of(backend, [len(TEXT)]))
    with pytest.raises(sp.UnsupportedError):
        out.check()


def test_a_dictionary_that_the_frame_does_not_name(backend):
    prefix = zstandard.ZstdCompressionDict(TEXT, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
    assert_refused(backend, {"frame": zstandard.ZstdCompressor(dict_data=prefix).compress(TEXT)})


# What other encoders write.


def test_every_level_of_libzstd(backend):
    cases = {}
    for seed, level in enumerate([-1000, *range(-7, 23)]):
        content = samples.mixed(20_000, seed)
        cases[level] = zstandard.ZstdCompressor(level=level, write_checksum=seed % 2).compress(content), content
    assert_decodes(backend, cases)


def test_streams_of_libzstd_with_flushes(backend):
    rng, cases = random.Random(9), {}
    for level in (-3, 1, 7, 19):
        content = samples.text(np.random.default_rng(9), 30_000) + samples.mixed(20_000)
        stream, parts = zstandard.ZstdCompressor(level=level, write_checksum=True).compressobj(), []
        cuts = [0, *sorted(rng.sample(range(len(content)), 40)), len(content)]
        for start, end in itertools.pairwise(cuts):
            parts += [stream.compress(content[start:end]), stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)]
        cases[level] = b"".join(parts) + stream.flush(), content
    assert_decodes(backend, cases)


def test_streams_of_the_zstd_program(backend):
    program = shutil.which("zstd") or pytest.skip("the zstd program is not installed")
    cases = {}
    runs = [("-3", 0), ("-3", 140_000), ("-19", 140_000), ("--fast=5", 30_000), ("--no-check", 30_000)]
    for option, nbytes in [*runs, ("--long=31", 140_000)]:
        content = samples.mixed(nbytes)
        written = subprocess.run([program, option, "-c"], input=content, capture_output=True, check=True).stdout
        cases[option, nbytes] = written, content
    assert_decodes(backend, cases)


def test_streams_of_other_tools(backend, test_data):
    with (test_data / "vectors/EXPECTED.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["format"] == "zst"]
    assert rows
    streams = [(test_data / "vectors" / row["file"]).read_bytes() for row in rows]
    results = decode(ZSTD, backend, streams, [int(row["decoded_bytes"]) for row in rows])
    for row, result in zip(rows, results, strict=True):
        assert isinstance(result, bytes), row["file"]
        assert hashlib.sha256(result).hexdigest() == row["decoded_sha256"], row["file"]
