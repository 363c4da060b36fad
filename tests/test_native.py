"""The C library, against Python's own."""

import json
import pickle
import random
import zlib

import numpy as np
import pytest
import zstandard

import shardpress as sp
from shardpress.cuda.device import address_of
from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.entry_table import ROW, EntryTable
from shardpress.formats.dataset.pages import entries as entry_pages
from shardpress.formats.dataset.pages.columns import parse_columns
from shardpress.formats.dataset.pages.page import Node, Page
from shardpress.native.steps import for_each
from shardpress.native.texts import Texts
from shardpress.untrusted import dump_json, parse_object

LETTERS = ["a", "b", "/", "é", "\udcff", "\ue000", "\U0001f600", '"', "\\", "\n", "\x7f"]


def texts_from(random, letters, count):
    return ["".join(random.choice(letters, random.integers(5)).tolist()) for _ in range(count)]


def test_checksums_of_every_short_length_and_alignment():
    data, sizes = np.random.default_rng(0).integers(0, 256, 2000, np.uint8), np.arange(700)
    found = for_each("checksum_chunk", len(sizes), address_of(data) + sizes, sizes, threads=3)
    assert found.tolist() == [zlib.crc32(data[size : 2 * size]) for size in sizes]


@pytest.mark.parametrize("count", [0, 1, 2, 50, 300, 700])
def test_a_column_of_texts_acts_like_a_list(count):
    random = np.random.default_rng(count)
    names = texts_from(random, LETTERS, count)
    texts = Texts.of(names)
    assert texts.tolist() == pickle.loads(pickle.dumps(texts)).tolist() == names
    assert Texts.joined(texts, b"-", texts[::-1]).tolist() == [
        f"{a}-{b}" for a, b in zip(names, names[::-1], strict=True)
    ]
    assert Texts.concatenated([texts[1:], texts[:1]]).tolist() == names[1:] + names[:1]
    assert texts.parents().tolist() == [name.rpartition("/")[0] for name in names]
    assert texts.among({"a", ""}).tolist() == [name in ("a", "") for name in names]
    ordered = texts[texts.order()]
    assert ordered.tolist() == sorted(names) and ordered[~ordered.repeats()].tolist() == sorted(set(names))


@pytest.mark.parametrize("letters", [["a", "b", " ", "~"], *(["a", letter] for letter in LETTERS[3:])])
@pytest.mark.parametrize("farthest", [10**18, (1 << 63) - 1, 1 << 90])
def test_a_page_is_the_json_that_python_writes(letters, farthest):
    names = sorted({f"x{text}" for text in texts_from(np.random.default_rng(0), letters, 40)})
    times = [-farthest, farthest, -1, 0, *range(len(names) - 4)]
    entries = [Entry(name, "file", 7**row % 10**9, 0o644, times[row], offset=row) for row, name in enumerate(names)]
    data, start = entry_pages.dump(EntryTable.of(entries))
    assert json.dumps(columns := json.loads(data), separators=(",", ":")).encode() == data
    assert (columns["name"], columns["mtime_ns"]) == (names, times)
    leaf = Node(Page("page.zst", "", len(names), start), None, None)
    assert list(entry_pages.parse(leaf, 1 << 40, data)) == entries


@pytest.mark.parametrize("letters", [["a", "b"], ["a", "/", ".", "é", "\ue000", "\U0001f600"]])
def test_texts_are_sorted_as_python_sorts_them(letters):
    random = np.random.default_rng(0)
    for count in [*range(12), 100, 1001]:
        names = texts_from(random, letters, count)
        for names in (names, sorted(names), sorted(names)[::-1], sorted(names[:5]) + sorted(names[5:])):  # noqa: B020
            assert Texts.of(names).order().tolist() == sorted(range(count), key=names.__getitem__)


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
def test_a_step_runs_once_for_every_row(threads):
    for count in [*range(70), 1023, 16 * 16 * 1024 + 1]:
        sources, targets = np.arange(1, count + 1), np.zeros(count + 1, np.int64)
        places = np.arange(count) * 8
        for_each(
            "copy_chunk",
            count,
            address_of(targets) + places,
            address_of(sources) + places,
            np.full(count, 8),
            threads=threads,
        )
        assert np.array_equal(targets, np.append(sources, 0))


def test_long_tables_are_joined_as_numpy_joins_them():
    rows = np.random.default_rng(0).integers(0, 256, 200_001 * ROW.itemsize, np.uint8).view(ROW)
    table = EntryTable(Texts.split(bytes(len(rows))), rows, np.full(len(rows), None))
    parts = [table[:70_000], table[:0], table[::-2], table[5:]]
    assert EntryTable.concatenated(parts).rows.tobytes() == np.concatenate([part.rows for part in parts]).tobytes()
    assert table.copy_of_rows().tobytes() == rows.tobytes()


def test_a_zstd_batch_is_coded_as_its_chunks_are_alone():
    random, codec = np.random.default_rng(0), sp.get_codec("zstd")
    for _ in range(300):
        chunks = [random.integers(0, 4, size, np.uint8).tobytes() for size in random.integers(1, 600, 3)]
        frames = [bytearray(frame) for frame in codec.encode_batch(chunks)]
        assert frames == list(map(zstandard.compress, chunks))
        frames[1][int(len(frames[1]) * random.random() ** 3)] ^= 1 << random.integers(8)
        frames[2] += bytes(random.integers(2))
        together = codec.decode_batch(frames, list(map(len, chunks)))
        alone = [codec.decode_batch([frame], [len(chunk)]) for frame, chunk in zip(frames, chunks, strict=True)]
        assert list(together.statuses) == [own.statuses[0] for own in alone]
        assert list(map(bytes, together)) == [bytes(own[0]) for own in alone]


def test_a_zstandard_without_calls_for_batches_codes_them_too(monkeypatch):
    monkeypatch.setattr(zstandard, "backend_features", set())
    monkeypatch.delattr(zstandard, "BufferWithSegments")
    codec, chunks = sp.get_codec("zstd"), [b"one" * 9, b"two" * 9]
    assert list(map(bytes, codec.decode_batch(list(codec.encode_batch(chunks)), [27, 27]))) == chunks


@pytest.mark.parametrize("seed", range(3))
def test_columns_are_parsed_as_json_parses_them(seed):
    rng = random.Random(seed)
    lists = [
        [0],
        [-1, 2**63 - 1],
        [-(2**63)],
        [2**63],
        [10**19 + 5],
        [1, 1.5],
        [True],
        [],
        [[1]],
        {"a": [7]},
        [""],
        ["x", "y/z", "]"],
        ["x", 1],
        ["é", '"'],
        '"a":[1]',
        "\\",
    ]
    for _ in range(1500):
        text = bytearray(dump_json({key: rng.choice(lists) for key in rng.sample(["a", "b", 'x"a', "c", "t"], 3)}))
        for _ in range(rng.randrange(3)):
            text[(at := rng.randrange(len(text))) : at + rng.randrange(2)] = rng.choice(
                [b"", *(bytes([byte]) for byte in b'0-,[]{}"\\ :\0')]
            )
        try:
            expected = parse_object(bytes(text))
        except sp.DamageError:
            with pytest.raises(sp.DamageError):
                parse_columns(("a", "b"), ("b", "t"), bytes(text))
            continue
        found = parse_columns(("a", "b"), ("b", "t"), bytes(text))
        listed = {key: own.tolist() if isinstance(own, np.ndarray | Texts) else own for key, own in found.items()}
        assert repr(listed) == repr(expected)


@pytest.mark.parametrize("plain", [b"[1]", b'["x"]'])
def test_of_two_equal_keys_the_last_counts_even_if_it_is_null(plain):
    assert parse_columns(("a",), ("a",), b'{"a":%b,"a":null}' % plain)["a"] is None
    assert len(parse_columns(("a",), ("a",), b'{"a":null,"a":%b}' % plain)["a"]) == 1
