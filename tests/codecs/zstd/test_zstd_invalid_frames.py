"""The Zstandard decoder refuses each way of breaking a frame."""

import gzip
import itertools
import random

import cramjam
import pytest
import zstandard

import shardpress as sp
from tests.support.backends import batch_of, slots_of
from tests.support.formats.zstd_cases import (
    LETTERS,
    NO_LITERALS,
    SEQUENCES,
    TEXT,
    TREE,
    WEIGHTS_TABLE,
    ZSTD,
    assert_frames_decode,
    assert_frames_refused,
    assert_refused,
    even_table,
    letters,
    one_block,
    tables_with,
)
from tests.support.formats.zstd_random import checksum_of, codes_in
from tests.support.formats.zstd_writer import (
    FIELDS,
    MAGIC,
    MAX_BLOCK_NBYTES,
    OFFSET,
    BlockType,
    Frame,
    Literals,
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


def test_the_frames_that_other_tests_damage_are_sound(decoder):
    frames = {size_format: one_block(letters(100, size_format), SEQUENCES) for size_format in range(4)}
    frames["coded weights"] = one_block(huffman_literals(LETTERS, TREE, TREE.fse_coded(WEIGHTS_TABLE)))
    for field in FIELDS:
        table = even_table(codes_in(SEQUENCES, field), field.max_log)
        frames[field.name] = one_block(letters(), SEQUENCES, tables_with(field, table))
    assert_frames_decode(decoder, frames)


def test_a_slot_one_byte_short(decoder):
    ends_in = {
        "raw block": Frame().raw(TEXT[:100]),
        "rle block": Frame().rle(b"x", 100),
        "raw literals": one_block(raw_literals(TEXT[:100])),
        "rle literals": one_block(rle_literals(b"x", 100)),
        "huffman literals": one_block(letters(100, 1)),
        "literals after a match": one_block(letters(50), [Sequence(10, 1, 50)]),
        "match": one_block(letters(50), [Sequence(50, 1, 50)]),
    }
    assert_frames_refused(decoder, ends_in, capacity=99)
    assert_refused(decoder, {"second frame": Frame().rle(b"x", 50).finish() * 2}, capacity=99)


def test_more_content_than_the_largest_chunk(decoder):
    frame = Frame().raw(b"x")
    for _ in range(ZSTD.max_chunk_size // MAX_BLOCK_NBYTES):
        frame.rle(b"x", MAX_BLOCK_NBYTES)
    assert_frames_refused(decoder, {"frame": frame}, capacity=ZSTD.max_chunk_size + 100)


def test_a_declared_size_that_lies(decoder):
    chunks = {}
    frames = {"raw": Frame().raw(TEXT[:300]), "compressed": one_block(letters(300), SEQUENCES), "1": Frame().raw(b"x")}
    for (name, frame), window in itertools.product(frames.items(), [None, (7, 0)]):
        true = len(frame.content)
        for size in (true - 1, true + 1, 0, 2**32 + true, 2**63 + true, 2**64 - 2, 2**64 - 1):
            chunks[name, window, size] = frame.finish(window=window, size_nbytes=8, size=size)
    chunks["empty"] = Frame().raw(b"").finish(size=1)
    chunks["two lies that cancel"] = frames["raw"].finish(size=299) + frames["raw"].finish(size=301)
    assert_refused(decoder, chunks)


def test_reserved_values(decoder):
    chunks = {
        "descriptor bit": Frame().raw(b"abc").finish(flags=0x08),
        "descriptor bit of an empty frame": Frame().raw(b"").finish(flags=0x08),
    }
    assert_refused(decoder, chunks)
    frames = {bits: one_block(letters(), SEQUENCES, reserved=bits) for bits in (1, 2, 3)}
    frames["block type"] = Frame().block(BlockType.RESERVED, raw_literals(b"abc").section + b"\0", b"abc")
    frames["block type, empty"] = Frame().raw(b"abc").block(BlockType.RESERVED, b"")
    frames["block type, empty frame"] = Frame().block(BlockType.RESERVED, b"")
    assert_frames_refused(decoder, frames)


def test_blocks_above_128_kib(decoder):
    over = MAX_BLOCK_NBYTES + 1
    frames = {
        "raw": Frame().raw(bytes(over)),
        "rle": Frame().rle(b"x", over),
        "rle literals": one_block(rle_literals(b"x", over)),
        "before decoding": one_block(raw_literals(bytes(over - 4))),
        "by a match": one_block(raw_literals(b"x"), [Sequence(1, 1, over - 1)]),
        "by the last literals": one_block(raw_literals(b"xy"), [Sequence(1, 1, over - 2)]),
    }
    assert_frames_refused(decoder, frames, capacity=2 * over)


def test_invalid_huffman_trees(decoder):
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
    if decoder.runs_kernels:  # libzstd takes codes of 12 bits, one more than the format allows
        frames["12 bits"] = frame_of([1, *range(1, 13)])
        frames["12 bits, no weight above 11"] = frame_of([1, *range(1, 12), 11, 11])
    assert_frames_refused(decoder, frames)


def test_invalid_literals_sections(decoder):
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
    assert_frames_refused(decoder, frames)


def test_a_compressed_block_of_the_wrong_length(decoder):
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
    assert_frames_refused(decoder, frames)


def test_reuse_with_nothing_before_it(decoder):
    blocks = {"treeless": (huffman_literals(LETTERS[:100], TREE, b""), SEQUENCES)}
    for field in FIELDS:
        blocks[field.name] = (letters(), SEQUENCES, tables_with(field, field.predefined.repeated()))
    provider = one_block(letters(), SEQUENCES).finish()
    chunks = {}
    for name, block in blocks.items():
        chunks[name] = one_block(*block).finish()
        chunks[name, "after a block with neither"] = one_block(raw_literals(b"abc")).compressed(*block).finish()
        chunks[name, "second frame"] = provider + chunks[name]
    assert_refused(decoder, chunks)


def test_invalid_offsets(decoder):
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
    assert_frames_refused(decoder, frames)
    earlier = Frame().raw(TEXT[:100]).finish()
    assert_refused(decoder, {name: earlier + frame.finish() for name, frame in frames.items()})


def test_more_literals_used_than_exist(decoder):
    frames = {"none": Frame().raw(b"abc").compressed(NO_LITERALS, [Sequence(1, 1, 3)])}
    for literals in (raw_literals(TEXT[:40]), rle_literals(b"x", 40), letters(40)):
        for sequences in ([Sequence(41, 1, 3)], [Sequence(1, 1, 3)] * 41, [Sequence(5000, 1, 3)]):
            frames[literals.section[0], sequences[0]] = one_block(literals, sequences)
    assert_frames_refused(decoder, frames)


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


def test_damaged_streams_of_sequences_and_weights(decoder):
    frames = {}
    for (name, seal), copies in itertools.product(DAMAGED_SEALS.items(), [1, 15]):
        frames[name, copies] = one_block(letters(500), SEQUENCES * copies, seal=seal)
    # The weights end where their bits do, so only the end mark can be wrong.
    for name in ("zero last byte", "only zeros", "only the end mark"):
        description = TREE.fse_coded(WEIGHTS_TABLE, DAMAGED_SEALS[name])
        frames[name, "weights"] = one_block(huffman_literals(LETTERS, TREE, description))
    assert_frames_refused(decoder, frames)


def test_damaged_streams_of_literals(decoder):
    frames = {}
    for (name, seal), nbytes in itertools.product(DAMAGED_SEALS.items(), [40, 1000]):
        frames[name, nbytes] = one_block(letters(nbytes, seal=seal))
        if nbytes > 40 and not decoder.runs_kernels:
            continue  # libzstd's fast loop for four long streams checks neither where they begin nor where they end
        for stream in range(4):
            frames[name, nbytes, stream] = one_block(letters(nbytes, 1, seal=only_in_stream(stream, seal)))
    assert_frames_refused(decoder, frames)


def test_invalid_sequence_tables(decoder):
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
    assert_frames_refused(decoder, frames)


def test_bytes_that_are_no_whole_frames(decoder):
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
    assert_refused(decoder, chunks)


def test_frames_that_need_a_dictionary(decoder):
    frame, chunks = one_block(letters(), SEQUENCES), {}
    for id_nbytes, window in itertools.product([1, 2, 4], [None, (7, 0)]):
        for number in (1, 1 << (8 * id_nbytes - 1)):
            chunks[id_nbytes, window, number] = frame.finish(window=window, id_nbytes=id_nbytes, dictionary_id=number)
    chunks["second frame"] = frame.finish() + frame.finish(id_nbytes=1, dictionary_id=7)
    trained = zstandard.train_dictionary(1000, [TEXT[start : start + 200] for start in range(0, 2800, 20)], k=50, d=8)
    chunks["libzstd"] = zstandard.ZstdCompressor(dict_data=trained).compress(TEXT)
    assert_refused(decoder, chunks, status=sp.Status.NEEDS_DICTIONARY)

    out = ZSTD.decode_batch(batch_of(decoder, [chunks["libzstd"]]), out=slots_of(decoder, [len(TEXT)]))
    with pytest.raises(sp.UnsupportedError):
        out.check()


def test_a_dictionary_that_the_frame_does_not_name(decoder):
    prefix = zstandard.ZstdCompressionDict(TEXT, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
    assert_refused(decoder, {"frame": zstandard.ZstdCompressor(dict_data=prefix).compress(TEXT)})
