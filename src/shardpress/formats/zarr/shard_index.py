"""A shard's index: an offset and a size for each of its chunks, and usually their CRC-32C."""

import math

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.primitives.crc32 import CRC32C_RESIDUE, CRC_NBYTES, crc32c_on_cpu
from shardpress.cuda.device import HostBytes
from shardpress.formats.zarr.layout import IndexFormat, Layout
from shardpress.untrusted import require

FIELD = np.dtype("<i8")  # unsigned in the format, but no file is that long
ABSENT = -1
MAX_OFFSET = 1 << 62

Entries = NDArray[np.int64]


def index_nbytes(layout: Layout, index: IndexFormat) -> int:
    return 2 * FIELD.itemsize * math.prod(layout.shard) + CRC_NBYTES * index.has_checksum


def no_entries(layout: Layout) -> Entries:
    return np.full((math.prod(layout.shard), 2), ABSENT, FIELD)


def encode_index(entries: Entries) -> HostBytes:
    fields = entries.ravel().view(np.uint8)
    return np.concatenate([fields, np.array([crc32c_on_cpu(fields)], "<u4").view(np.uint8)])


def decode_index(layout: Layout, index: IndexFormat, data: HostBytes) -> Entries:
    require(data.size == index_nbytes(layout, index), "it is shorter than its index")
    if index.has_checksum:
        require(crc32c_on_cpu(data) == CRC32C_RESIDUE, "its index fails its checksum")
        data = data[:-CRC_NBYTES]
    entries = data.view(FIELD).reshape(-1, 2)
    offsets, sizes = entries.T
    is_sane = (offsets >= 0) & (offsets < MAX_OFFSET) & (sizes > 0) & (sizes <= layout.recipe.max_record_size)
    require((is_sane | (offsets & sizes == ABSENT)).all(), "its index has an impossible entry")
    return entries
