"""Damage is an error wherever the format can show it, and leaves nothing behind."""

import gzip
import io
import os
import struct

import lz4.frame
import numpy as np
import pytest
import zstandard

import shardpress as sp
from shardpress.cuda.device import HOST
from tests.single_file.streams import decode, in_blocks, stream_everything
from tests.support import samples
from tests.support.stock import through

DATA = samples.text(np.random.default_rng(0), 600) + np.random.default_rng(1).bytes(50)
SUFFIXES = [".zst", ".seekable.zst", ".gz", ".bgz", ".lz4", ".sz"]
# Each with the checksums that its format offers.
OTHER_TOOLS = {
    "gzip": lambda: gzip.compress(DATA, mtime=0),
    "zstd": lambda: through("zstd", DATA),
    "lz4": lambda: through("lz4 -q -B256", DATA),
    "linked lz4": lambda: lz4.frame.compress(DATA * 110, content_checksum=True),
}


@pytest.fixture
def outcome(tmp_path):
    """The content, or None if the file is refused or doubted."""

    def outcome(stored):
        (tmp_path / "stored.gz").write_bytes(stored)  # the suffix must not matter
        try:
            sp.decompress(tmp_path / "stored.gz", tmp_path / "out" / "content", device="cpu")
        except sp.TrailingBytesError:
            (tmp_path / "out/content").unlink()
            return None
        except (sp.DamageError, sp.UnsupportedError):
            assert not (tmp_path / "out").exists() or not os.listdir(tmp_path / "out")
            return None
        content = (tmp_path / "out/content").read_bytes()
        (tmp_path / "out/content").unlink()
        return content

    return outcome


def flipped(stored, at, bit=None):
    return stored[:at] + bytes([stored[at] ^ 1 << (at % 8 if bit is None else bit)]) + stored[at:][1:]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.long
def test_every_cut_of_our_files(write, outcome, suffix):
    stored = write(DATA, suffix, chunk_size=256)
    unnoticed = [content for size in range(len(stored)) if (content := outcome(stored[:size])) is not None]
    assert unnoticed == ([b"", DATA[:256], DATA[:512]] if suffix == ".sz" else [])  # Snappy marks no end


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.long
def test_no_flipped_bit_in_our_files_gives_other_bytes(write, outcome, suffix):
    stored = write(DATA, suffix, chunk_size=256)
    assert {outcome(flipped(stored, at)) for at in range(len(stored))} <= {None, DATA}


@pytest.mark.parametrize("tool", OTHER_TOOLS)
def test_cuts_and_flips_in_other_tools_files(outcome, tool):
    stored = OTHER_TOOLS[tool]()
    places = [*range(25), *range(25, len(stored) - 12, 7), *range(len(stored) - 12, len(stored))]
    assert {outcome(stored[:size]) for size in places} == {None}
    assert {outcome(flipped(stored, at)) for at in places} <= {None, outcome(stored)}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "trailing", [b"\r\n", b'{"board": "x86"}' + bytes(8), b"<html>" * 99], ids=["line end", "signature", "page"]
)
def test_trailing_bytes_are_doubted_and_cost_no_data(tmp_path, write, read, suffix, trailing):
    stored = write(DATA, suffix) * 2
    with pytest.raises(
        sp.TrailingBytesError, match=f"from byte {len(stored)} of {len(stored + trailing)} on"
    ) as caught:
        read(stored + trailing)
    assert ((tmp_path / "content").read_bytes(), caught.value.report.size) == (DATA * 2, 2 * len(DATA))
    with pytest.raises(sp.TrailingBytesError) as caught:
        sp.verify(tmp_path / "stored")
    assert not caught.value.report.ok
    report = sp.verify(tmp_path / "stored", allow_trailing=True)
    assert report.ok and report.trailing in report.warnings[0]


@pytest.mark.parametrize("suffix", [".zst", ".gz", ".bgz", ".lz4", ".sz"])
@pytest.mark.parametrize("nbytes", [1, 2, 3, 7])
@pytest.mark.parametrize("device", ["cpu"])
def test_the_start_of_another_member_is_a_cut(tmp_path, write, read, suffix, nbytes):
    with pytest.raises(sp.DamageError, match="cut short") as caught:
        read((stored := write(DATA, suffix)) + stored[:nbytes])
    assert not isinstance(caught.value, sp.TrailingBytesError) and not (tmp_path / "content").exists()


@pytest.mark.parametrize(
    ("before", "after"),
    [(b"", b""), (gzip.compress(b""), b""), (gzip.compress(b""), bytes(99)), (b"", bytes(99))],
    ids=["alone", "appended", "both", "padded"],
)
def test_bgzf_without_its_end_is_doubted(tmp_path, read, device, before, after):
    with pytest.raises(sp.TrailingBytesError, match="lacks the block that marks the end"):
        read(before + through("bgzip", DATA)[:-28] + after)
    assert (tmp_path / "content").read_bytes() == DATA
    assert read(before + through("bgzip", DATA) + after)[0] == DATA


@pytest.mark.parametrize("nbytes", [3 << 19, 8 << 20, 9 << 20])
def test_a_long_zstd_frame_is_held_to_its_checksum_and_gives_what_precedes_damage(monkeypatch, nbytes):
    """The sizes end within the library's first buffer, at the end of one, and within a later one."""
    stream_everything(monkeypatch.setattr)
    content = (DATA * (nbytes // len(DATA) + 1))[:nbytes]
    stored = in_blocks(content, 1 << 17, write_checksum=True)
    assert decode(HOST, stored * 2)[:2] == (content * 2, None)
    assert decode(HOST, in_blocks(content, 1 << 17))[:2] == (content, None)
    problem = f"its frame at byte {len(stored)} fails its checksum"
    assert decode(HOST, stored + flipped(stored, len(stored) - 1))[:2] == (content * 2, problem)
    start = stored[:-7]  # without its checksum and its last block, which is empty
    assert decode(HOST, start + b"\1\0\0?")[:2] == (content, f"it is cut short after {len(start) + 4} bytes")
    found, problem, _ = decode(HOST, start + b"\7\0\0????")
    assert found == content and f"from byte {len(start)} on" in problem


def test_a_member_after_zeros_is_not_passed_over(outcome):
    assert outcome(gzip.compress(DATA) + bytes(30) + gzip.compress(DATA)) is None


def test_the_seek_table_shows_a_lost_frame_and_a_cut_before_another_file(write, outcome):
    stored = write(DATA, ".seekable.zst", chunk_size=256)
    start, first, second, _ = (size for size, _ in struct.iter_unpack("<II", stored[-41:-9]))
    assert zstandard.decompress(stored[start : start + first]) == DATA[:256]
    assert outcome(stored[:start] + stored[start + first :]) is None
    assert outcome(stored[: start + first + second] + stored) is None


def test_a_declared_lz4_size_must_be_right(outcome):
    stored = lz4.frame.compress(DATA, store_size=True)
    assert outcome(stored[:15] + bytes(4)) is None


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_device_finds_it_and_the_old_file_stays(tmp_path, write, read, device, suffix):
    content = samples.mixed(300_000)
    stored = write(content, suffix)
    read(stored)
    with pytest.raises(sp.DamageError, match=r"byte \d+") as caught:
        read(flipped(stored, 30_000))
    assert (caught.value.report.entries, (tmp_path / "content").read_bytes()) == (0, content)
    assert not list(tmp_path.glob(".shardpress*"))
    with pytest.raises(sp.DamageError) as caught:
        sp.verify(tmp_path / "stored", device=device)
    assert not caught.value.report.ok and len(caught.value.report.damage) == 1


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("source", ["file", "pipe"])
@pytest.mark.long
def test_every_bit_of_the_headers(tmp_path, write, outcome, monkeypatch, suffix, source):
    """Checksums do not cover them, and they say what is stored, skipped or decoded."""
    stored = write(DATA, suffix, chunk_size=256)
    if source == "pipe":
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(DATA)))
        sp.compress(
            "-", tmp_path / f"piped{suffix}", format="file", seekable="seekable" in suffix, chunk_size=256, device="cpu"
        )
        stored = (tmp_path / f"piped{suffix}").read_bytes()
    assert outcome(stored) == DATA
    assert {outcome(flipped(stored, at, bit)) for at in range(36) for bit in range(8)} <= {None, DATA}
