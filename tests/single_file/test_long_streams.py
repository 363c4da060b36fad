"""One long member or frame through the kernels, with no index."""

import gzip
import os
import random
import re
import subprocess
import zlib
from contextlib import contextmanager

import numpy as np
import pytest
import xxhash
import zstandard

import shardpress as sp
from shardpress.codecs.containers.bgzf import EOF_BLOCK
from shardpress.codecs.deflate import BgzfMember
from shardpress.codecs.zstd import frames
from shardpress.cuda.device import HOST
from shardpress.engine.devices import EXECUTORS
from shardpress.formats.single_file.streams import gzip as gzip_stream
from tests.single_file import streams
from tests.single_file.streams import decode, deflated, in_blocks, linked, member
from tests.support import backends, samples
from tests.support.formats.deflate_writer import Stream, random_lengths, random_stream, random_tokens, symbols_of
from tests.support.formats.zstd_random import RandomFrames
from tests.support.lanes import use_executor
from tests.support.stock import through, vectors_of

RNG = np.random.default_rng(0)
TEXT, MIXED = samples.text(RNG, 60_000), samples.mixed(120_000)


@pytest.fixture(params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("emulator", "gpu")])
def kernels(request, monkeypatch):
    streams.stream_everything(monkeypatch.setattr)
    return backends.device_named(request.param)


@pytest.fixture
def chains(monkeypatch):
    """Gets the length of each step's chain of links, as a share of its segments."""
    shares, follow = [], gzip_stream.chain_from_first
    monkeypatch.setattr(
        gzip_stream, "chain_from_first", lambda nexts: shares.append(len(follow(nexts)) / len(nexts)) or follow(nexts)
    )
    return shares


def one_huge_block(count=12_000):
    rng = random.Random(5)
    tokens = [token for seed in range(count // 300) for token in random_tokens(random.Random(seed), 300, 0)]
    main, distances = zip((256, None), *map(symbols_of, tokens), strict=True)
    codes = random_lengths(rng, main, 286, 12, 257), random_lengths(rng, set(distances) - {None}, 30, 9, 1)
    stream = Stream().dynamic(tokens, *codes)
    return member(bytes(stream), bytes(stream.content))


def test_the_vectors(kernels, test_data):
    for vector in vectors_of(test_data, "zst", "gz", "lz4", "sz"):
        content, problem, _ = decode(kernels, vector.path.read_bytes(), 8 << 20)
        assert vector.is_content(content) and not problem, vector.path


KINDS_OF_BLOCKS = {
    "dynamic": lambda: deflated(TEXT, memory=3),
    "fixed": lambda: deflated(TEXT, strategy=zlib.Z_FIXED, memory=4),
    "flushed lines": lambda: deflated(TEXT[:20_000], flush=zlib.Z_SYNC_FLUSH, every=50),
    "only literals": lambda: deflated(TEXT[:30_000], strategy=zlib.Z_HUFFMAN_ONLY),
    "one huge block": one_huge_block,
    "tiny members": lambda: b"".join(gzip.compress(TEXT[at : at + at % 37]) for at in range(300)),
}


@pytest.mark.parametrize("kind", KINDS_OF_BLOCKS)
def test_guesses_share_the_work_out(kernels, chains, kind):
    stored = KINDS_OF_BLOCKS[kind]()
    assert decode(kernels, stored, 8 << 20) == (gzip.decompress(stored), None, 0)
    assert chains[0] > 0.7


def test_wrong_guesses_change_nothing(kernels):
    inner = (
        deflated(TEXT[:20_000], memory=1) + through("bgzip", TEXT[:9000]) + deflated(MIXED[:9000], 0, flush=2, every=99)
    )
    stored = (
        deflated(inner, 0) + deflated(inner[:-300] + TEXT[:9000], memory=1) + deflated(b"\x1f\x8b\x08\x08" * 999, 0)
    )
    assert decode(kernels, stored) == (gzip.decompress(stored), None, 0)


def test_steps_end_anywhere(kernels, monkeypatch):
    streams.take_small_steps(monkeypatch.setattr, 700)
    crafted = b"".join(member(*random_stream(seed)) for seed in range(40))
    stored = (
        crafted + one_huge_block(3000) + deflated(TEXT[:9000], strategy=zlib.Z_FIXED) + deflated(TEXT[:9000], memory=1)
    )
    assert decode(kernels, stored) == (gzip.decompress(stored), None, 0)


def test_the_library_goes_on_from_any_bit(kernels, monkeypatch):
    """The kernels give up after one step, which ends in every kind of state."""
    monkeypatch.setattr(gzip_stream, "NBYTES_PER_PASS", 1 << 40)
    blocks = Stream()
    for number in range(30):
        blocks.fixed([*TEXT[number : 2 * number], 200 + number, (9, 1)], last=False).stored(TEXT[:number], last=False)
    stored = member(bytes(blocks.fixed(TEXT[:90])), bytes(blocks.content)) + deflated(TEXT[:2000], memory=1)
    places, lead_in = set(), gzip_stream.OpenMember.lead_in
    monkeypatch.setattr(gzip_stream.OpenMember, "lead_in", lambda own, byte: places.add(own) or lead_in(own, byte))
    for nbytes in [*range(20, 36), *range(400, len(stored), 59)]:
        streams.take_small_steps(monkeypatch.setattr, nbytes)
        assert decode(kernels, stored)[:2] == (gzip.decompress(stored), None)
    assert {place.within for place in places} == {2, 3, 4, 5, 8}
    assert {(place.bit - len(place.header)) % 8 for place in places} == set(range(8))


def test_the_kernels_take_over_again_after_a_member(kernels, monkeypatch):
    monkeypatch.setattr("shardpress.formats.single_file.readers.gzip.RESPITE_NBYTES", 1)
    named = b"\x1f\x8b\x08\x08" + bytes(6) + b"n" * 200_000 + b"\0" + deflated(b"named")[10:]
    assert decode(kernels, deflated(b"a") + named + deflated(TEXT[:999])) == (b"anamed" + TEXT[:999], None, 5)


@pytest.mark.parametrize("nbytes", [500, 1 << 17])
def test_bgzf_is_held_to_its_sizes_and_its_end(kernels, monkeypatch, nbytes):
    streams.take_small_steps(monkeypatch.setattr, nbytes)
    first, second, end = *(backends.encode(BgzfMember(), HOST, [TEXT[:3000], TEXT[:2000]])), EOF_BLOCK
    assert decode(kernels, first + second + end) == (TEXT[:3000] + TEXT[:2000], None, 0)
    for padding in (b"", bytes(9)):
        assert "lacks the block" in decode(kernels, first + second + padding).problem
    content, problem, _ = decode(kernels, first + second[:16] + b"??" + second[18:] + end)
    assert "declares another size" in problem and content.startswith(TEXT[:3000])


def test_a_match_cannot_reach_into_the_member_before(kernels):
    first, second = Stream().fixed(TEXT[:3000]), Stream()
    second.content += first.content
    second.fixed([*TEXT[:2000], (5, 2001)])
    stored = member(bytes(first), TEXT[:3000]) + member(bytes(second), bytes(second.content[3000:]))
    assert "too far back" in decode(kernels, stored).problem


@pytest.mark.parametrize("encode", [deflated, zstandard.compress, linked])
def test_a_ratio_of_1000_stays_within_the_budget(kernels, monkeypatch, tmp_path, encode):
    executor = use_executor(
        monkeypatch, kernels, 1, 256 << 10, 3 << 20 if encode is not zstandard.compress else 6 << 20
    )
    (tmp_path / "zeros").write_bytes(encode(bytes(3 << 19)))
    report = sp.verify(tmp_path / "zeros", device="gpu")
    assert (report.size, report.streamed_size) == (3 << 19, 0)
    assert 0 < executor.pool.budget.used <= executor.pool.budget.limit


def test_blocks_inherit_across_steps(kernels, monkeypatch):
    for blocks in (1, 3):
        streams.take_small_steps(monkeypatch.setattr, blocks=blocks)
        made, contents = zip(*(RandomFrames(seed).case() for seed in range(blocks * 20, blocks * 20 + 25)), strict=True)
        stored = b"".join(made) + in_blocks(TEXT[:20_000], 900, level=9, write_checksum=True)
        assert decode(kernels, stored) == (b"".join(contents) + TEXT[:20_000], None, 0)


def test_a_piece_stays_valid_while_it_is_written(kernels, monkeypatch, tmp_path):
    """Each write comes as late as it can. Some steps have no content, and so no write that would wait for it."""

    @contextmanager
    def latest(write):
        held = [[]]
        yield lambda pieces: (write(held.pop()), held.append(pieces))
        write(held.pop())

    monkeypatch.setattr("shardpress.operations.single_file.decoding.one_behind", latest)
    streams.take_small_steps(monkeypatch.setattr, blocks=1)
    use_executor(monkeypatch, kernels, 1, 256 << 10)
    runs = [bytes([number]) * size for number, size in enumerate([900, 0, 900, 1, 900, 900, 0, 0, 900, 900, 900])]
    blocks = b"".join((len(run) << 3).to_bytes(3, "little") + run for run in runs) + b"\1\0\0"
    checksum = frames.checksum_of(xxhash.xxh64(content := b"".join(runs)))
    (tmp_path / "stored").write_bytes(frames.long_header(4096, None) + blocks + checksum)
    assert sp.decompress(tmp_path / "stored", tmp_path / "content", device="gpu").streamed_size == 0
    assert (tmp_path / "content").read_bytes() == content


def test_a_frame_gives_no_more_than_it_declares(kernels):
    runs = ((1000 << 3 | 2).to_bytes(3, "little") + b"x") * 9
    content, problem, _ = decode(kernels, frames.long_header(4096, 2500) + runs + b"\1\0\0????")
    assert (content, problem) == (b"x" * 2000, "its block at byte 22 does not decode")


def test_matches_reach_through_a_window_that_wraps(kernels):
    noise = RNG.bytes(250_000)
    stored = through("zstd -1 --long=18", content := (noise + TEXT[:999]) * 4)
    assert len(stored) < 300_000 and decode(kernels, stored) == (content, None, 0)


@pytest.mark.parametrize("options", [{}, {"block_checksum": True, "content_checksum": True, "compression_level": 9}])
@pytest.mark.parametrize("every", [700, 1 << 30])
def test_linked_blocks(kernels, monkeypatch, options, every):
    streams.take_small_steps(monkeypatch.setattr, blocks=40 if every == 700 else 1)
    assert decode(kernels, linked(MIXED, every, **options) + linked(b"x")) == (MIXED + b"x", None, 0)


def test_what_does_not_fit_goes_to_the_library(kernels, monkeypatch, tmp_path):
    use_executor(monkeypatch, kernels, 1, 256 << 10, 16 << 20)
    for command in ("zstd --long=31", "lz4 -q -BD -B7"):
        (tmp_path / "stored").write_bytes(through(command, bytes(5 << 20)))
        assert sp.verify(tmp_path / "stored", device="gpu").streamed_size == 5 << 20


@pytest.mark.parametrize("command", ["gzip", "zstd", "lz4 -q -BD -B4 -BX"])
def test_damage_has_an_offset_and_earlier_bytes_come_out(kernels, monkeypatch, command):
    streams.take_small_steps(monkeypatch.setattr, 9000, 1)
    stored = through(command, content := TEXT[:9000] + bytes(260_000) + TEXT[9000:20_000])
    for broken in (stored[:-900], stored[:-2], stored[:-900] + bytes(99) + stored[-801:], stored[:-1] + b"?"):
        found, problem, _ = decode(kernels, broken)
        assert found[:250_000] == content[:250_000] and re.search(r"byte \d+|\d+ bytes", problem)


@pytest.mark.parametrize("codec", ["gzip", "zstd", "lz4"])
def test_damaged_streams(kernels, monkeypatch, codec):
    streams.take_small_steps(monkeypatch.setattr, 4000, 4)
    streams.run(codec, kernels, 60)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("command", ["gzip -1", "zstd --long=31"])
def test_past_4_gib_and_far_matches(tmp_path, command):
    noise = RNG.bytes(1 << 20)
    with (tmp_path / "content").open("wb") as file:
        file.truncate(4200 << 20)
        for mib in range(0, 4200, 1900):
            os.pwrite(file.fileno(), noise, mib << 20)
    subprocess.run([*command.split(), "-k", tmp_path / "content"], check=True)
    report = sp.verify(next(tmp_path.glob("content.*")), against=tmp_path / "content", device="gpu")
    assert (report.size, report.streamed_size, report.devices) == (4200 << 20, 0, [EXECUTORS.get("gpu").device.label])
