"""The pages of pieces. A piece is a run of a shard's bytes, which later snapshots find again by its BLAKE3 hash."""

from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from shardpress.errors import DamageError
from shardpress.formats.dataset.pages.page import Node
from shardpress.formats.dataset.pages.reader import PageReader, check_keys
from shardpress.formats.ranges import Ranges
from shardpress.untrusted import require

PIECE = np.dtype([("key", "<u8"), ("rest", "V24"), ("offset", "<i8"), ("size", "<u4")])
"""`key` and `rest` are the hash. A page holds each field as a column, so that the keys can be read alone."""
HASHED = np.dtype([("digest", "S32"), ("offset", "<i8"), ("size", "<u4")])
"""The same bytes, with the hash as one field that NumPy can sort."""

Pieces = NDArray[np.void]
"""Of the type `HASHED`, by rising offset."""


def dump(pieces: Pieces) -> tuple[bytes, int]:
    fields = np.ascontiguousarray(pieces).view(PIECE)
    return b"".join(fields[name].tobytes() for name in PIECE.names or ()), int(pieces["offset"][0])


def load(reader: PageReader, leaf: Node) -> Pieces:
    """A lost page lists none, which only means that those bytes may be stored again."""
    with suppress(DamageError):
        return reader.load(leaf, partial(parse, leaf))
    return np.empty(0, HASHED)


def outside(pieces: Pieces, ranges: Ranges) -> Pieces:
    return pieces.compress(ranges.nbytes_in(pieces["offset"], pieces["size"].astype(np.int64)) == 0)


def parse(node: Node, data: bytes) -> Pieces:
    rows = node.page.rows
    require(len(data) == rows * PIECE.itemsize, "it is not of the size that the root declares")
    fields, position = np.empty(rows, PIECE), 0
    for name in PIECE.names or ():
        fields[name] = np.frombuffer(data, PIECE[name], rows, position)
        position += rows * PIECE[name].itemsize
    offsets, sizes = fields["offset"], fields["size"]
    require(offsets.min() >= 0 and (np.diff(offsets) >= sizes[:-1]).all() and sizes.all(), "its pieces overlap")
    check_keys(node, offsets[0], offsets[-1])
    return fields.view(HASHED)
