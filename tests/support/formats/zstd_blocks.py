"""What kinds of blocks a Zstandard frame has."""

from typing import NamedTuple

import zstandard

from tests.support.formats.zstd_writer import BlockType, LiteralsType, Mode


class Block(NamedTuple):
    kind: BlockType
    literals: LiteralsType | None = None
    sequences: int = 0
    modes: tuple[Mode, ...] = ()
    sequences_nbytes: int = 0


def compressed_block(data):
    kind, size_format, header = LiteralsType(data[0] & 3), data[0] >> 2 & 3, int.from_bytes(data[:5], "little")
    if kind in (LiteralsType.RAW, LiteralsType.RLE):
        header_nbytes = (1, 2, 1, 3)[size_format]
        nbytes = header % (1 << 8 * header_nbytes) >> (3 if header_nbytes == 1 else 4)
        rest = data[header_nbytes + (nbytes if kind == LiteralsType.RAW else 1) :]
    else:
        nbits = (10, 10, 14, 18)[size_format]
        rest = data[(4 + 2 * nbits) // 8 + (header >> 4 + nbits) % (1 << nbits) :]
    count, rest = (rest[0], rest[1:]) if rest[0] < 128 else ((rest[0] - 128 << 8) + rest[1], rest[2:])
    modes = tuple(Mode(rest[0] >> shift & 3) for shift in (6, 4, 2)) if count else ()
    return Block(BlockType.COMPRESSED, kind, count, modes, len(rest))


def blocks_of(frame):
    rest, blocks = frame[zstandard.frame_header_size(frame) :], []
    while rest:
        header = int.from_bytes(rest[:3], "little")
        kind, data, rest = BlockType(header >> 1 & 3), rest[3 : 3 + (header >> 3)], rest[3 + (header >> 3) :]
        blocks.append(compressed_block(data) if kind == BlockType.COMPRESSED else Block(kind))
    return blocks
