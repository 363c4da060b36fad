"""What the Zstandard kernels write: libzstd and the `zstd` program read it, and its blocks are of the right kinds."""

import numpy as np
import pytest
import zstandard

import shardpress as sp
from tests.support import backends, samples
from tests.support.formats.zstd_blocks import blocks_of
from tests.support.formats.zstd_writer import BlockType, LiteralsType, Mode
from tests.support.stock import through

SHORT_NBYTES, BLOCK_NBYTES = 65536, 131_072


@pytest.fixture
def encode(backend):
    """Each frame has been through libzstd."""
    if not backend.runs_kernels:
        pytest.skip("on the CPU the encoder is libzstd")

    decompress = zstandard.ZstdDecompressor().decompress

    def run(*chunks, level=3):
        frames = backends.encode(sp.get_codec("zstd", level=level), backend, chunks)
        assert [decompress(frame, allow_extra_data=False) for frame in frames] == list(chunks)
        return frames

    return run


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def without_matches(rng, values):
    """The same bytes, in an order in which no four occur twice."""
    values = rng.permutation(np.asarray(values, np.uint8))
    while True:
        words = np.lib.stride_tricks.sliding_window_view(values, 4).copy().view(np.uint32).ravel()
        repeated = np.setdiff1d(np.arange(len(words)), np.unique(words, return_index=True)[1])
        if not repeated.size:
            return values.tobytes()
        for at, other in zip(repeated, rng.integers(len(values), size=repeated.size), strict=True):
            values[[at, other]] = values[[other, at]]


@pytest.mark.parametrize("level", range(1, 10))
def test_the_zstd_program_reads_every_level(encode, level):
    chunks = samples.chunks_of([0, 255, 256, 3000], seed=level)
    assert through("zstd -d", b"".join(encode(*chunks, level=level))) == b"".join(chunks)


def test_sizes_at_the_edges_of_the_header_and_of_blocks(encode):
    sizes = [65535, 65536, 65537, 65551, 65552, 65791, 65792, 131_072, 131_073, 131_088]
    frames = encode(*(samples.mixed(size // 8, seed=size).rjust(size, b"x") for size in sizes))
    assert [zstandard.frame_content_size(frame) for frame in frames] == sizes
    assert [len(blocks_of(frame)) for frame in frames] == [-(-size // BLOCK_NBYTES) for size in sizes]


def test_text_gets_huffman_literals_and_fitted_tables(encode, rng):
    long, short = map(blocks_of, encode(samples.text(rng, 30_000), samples.text(rng, 200)))
    assert (long[0].literals, long[0].modes) == (LiteralsType.HUFFMAN, (Mode.DESCRIBED,) * 3)
    assert short[0].modes == (Mode.PREDEFINED,) * 3


def test_a_repeated_distance_costs_almost_nothing(encode, rng):
    """Records of 1,000 bytes that differ in every tenth. Spelling out the distance would take 9 bits a sequence."""
    records = np.tile(np.frombuffer(rng.bytes(1000), np.uint8), (30, 1))
    records[:, ::10] = rng.integers(256, size=(30, 100))
    [block] = blocks_of(*encode(records.tobytes()))
    assert block.sequences > 2700 and 8 * block.sequences_nbytes < 2 * block.sequences


def test_distances_that_take_turns(encode, rng):
    """Matches from a few distances in any order, half of them with no literal between, meet every repeat code."""
    data = bytearray(rng.bytes(700))
    while len(data) < 20_000:
        distance = rng.choice([299, 300, 301, 450, 699])
        data += data[-distance:][: rng.integers(8, 30)] + rng.bytes(rng.integers(2))
    for level in (1, 3, 9):
        assert blocks_of(*encode(bytes(data), level=level))[0].sequences > 600


def test_a_stored_block_leaves_the_recent_distances_alone(encode, rng):
    """The middle block has a match, but does not shrink. The last block uses that match's distance."""
    middle = bytearray(rng.bytes(BLOCK_NBYTES))
    middle[40_100:40_105] = middle[40_000:40_005]
    [frame] = encode(b"ab" * (BLOCK_NBYTES // 2) + middle + rng.bytes(100) * 30)
    assert [block.kind for block in blocks_of(frame)] == [BlockType.COMPRESSED, BlockType.RAW, BlockType.COMPRESSED]


def test_one_symbol_and_a_ratio_above_2000(encode):
    for level in (1, 3, 9):
        for frame, nbytes in zip(encode(bytes(65536), b"\xff" * (1 << 20), level=level), (65536, 1 << 20), strict=True):
            assert nbytes > 2000 * len(frame)
            assert {block.literals for block in blocks_of(frame)} == {LiteralsType.RLE}


def test_no_sequences_at_every_size_of_the_literals_header(encode, rng):
    sizes = [100, 255, 256, 257, 258, 259, 1023, 1024, 16383, 16384]
    frames = encode(*(without_matches(rng, np.arange(size) % (16 if size < 2000 else 64)) for size in sizes))
    assert {block[:3] for frame in frames for block in blocks_of(frame)} == {
        (BlockType.COMPRESSED, LiteralsType.HUFFMAN, 0)
    }


def test_trees_at_the_edges_of_their_description(encode, rng):
    counts = {
        "all listed weights alike": [20] * 192 + [1280],
        "the most weights that can be listed plainly": rng.integers(1, 60, 129),
        "one more": rng.integers(1, 60, 130),
        "every byte": np.exp(rng.uniform(0, 5, 256)).astype(int),
        "only high bytes": [0] * 230 + [40] * 26,
        "lengths that need limiting": [1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233] + [377] * 100,
    }
    chunks = [without_matches(rng, np.repeat(np.arange(len(row)), row)) for row in counts.values()]
    for (name, row), frame in zip(counts.items(), encode(*chunks), strict=True):
        used = np.array([count for count in row if count])
        entropy_nbytes = -(used * np.log2(used / used.sum())).sum() / 8
        assert blocks_of(frame)[0].literals == LiteralsType.HUFFMAN and len(frame) < 1.02 * entropy_nbytes + 130, name


def test_trees_of_few_symbols(encode, rng):
    for values in ([0, 1], [0, 255], [0, 1, 2], [0, 1, 2, 3]):
        frames = encode(
            *(rng.choice(np.array(values, np.uint8), size).tobytes() for size in (31, 60, 300, 3000)), level=1
        )
        assert LiteralsType.HUFFMAN in {block.literals for frame in frames for block in blocks_of(frame)}


def test_what_does_not_shrink_is_stored(encode, rng):
    frames = encode(*(rng.bytes(size) for size in (1, 100, 65536)))
    assert [len(frame) for frame in frames] == [1 + 9, 100 + 9, 65536 + 10]


def test_the_most_sequences_that_a_block_can_have(encode, rng):
    [block] = blocks_of(*encode(samples.shortest_matches(rng, SHORT_NBYTES), level=2))
    assert block.sequences > 10_000


def test_the_default_level_takes_two_bytes_of_scratch_for_each_byte():
    codec = sp.get_codec("zstd")
    assert [codec.scratch_size(count, 65536) for count in (0, 1, 1000)] == [0, 2 * 65536, 2000 * 65536]
