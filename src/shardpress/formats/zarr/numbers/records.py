"""One chunk of any size as its stored record and back, on the CPU. The executor does the same in batches."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.arrays.view import Shape
from shardpress.codecs.batch import Batch, Output, split_sizes, starts_of
from shardpress.codecs.codec import Codec
from shardpress.codecs.primitives.crc32 import CRC32C_RESIDUE, CRC_NBYTES, crc32c_on_cpu
from shardpress.cuda.device import HostBytes
from shardpress.errors import DamageError

PART_NBYTES = 4 << 20
WORD = np.dtype("<u4")


def encode_record(codec: Codec, items: NDArray[Any]) -> HostBytes:
    """The items are little-endian."""
    parts = codec.encode_batch(Batch.split(items, PART_NBYTES)).check()
    record = np.concatenate([parts.sizes[:-1].astype(WORD).view(np.uint8), *parts, np.empty(CRC_NBYTES, np.uint8)])
    record[-CRC_NBYTES:] = np.array([crc32c_on_cpu(record[:-CRC_NBYTES])], WORD).view(np.uint8)
    return record


def repacked(codec: Codec, record: HostBytes, shape: Shape, dtype: np.dtype[Any]) -> HostBytes:
    """Encode a record's items again, and keep the result if it is smaller and decodes to the same bits."""
    items = decode_record(codec, record, shape, dtype)
    other = encode_record(codec, items)
    is_better = other.size < record.size and decode_record(codec, other, shape, dtype).tobytes() == items.tobytes()
    return other if is_better else record


def decode_record(codec: Codec, record: HostBytes, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Decode one chunk. Only the shape and the dtype decide how much is allocated, so any bytes are safe."""
    nbytes, damaged = math.prod(shape) * dtype.itemsize, f"a chunk of {codec.name} is damaged"
    table_nbytes = max(nbytes - 1, 0) // PART_NBYTES * WORD.itemsize
    if record.size < table_nbytes + CRC_NBYTES or crc32c_on_cpu(record) != CRC32C_RESIDUE:
        raise DamageError(f"{damaged}: it fails its checksum")
    body, listed = record[table_nbytes:-CRC_NBYTES], record[:table_nbytes].view(WORD).astype(np.int64)
    stored_sizes, sizes = np.append(listed, body.size - listed.sum()), split_sizes(nbytes, PART_NBYTES)
    out = Output(np.empty(nbytes, np.uint8), starts_of(sizes), np.zeros_like(sizes), sizes, np.zeros_like(sizes))
    codec.decode_batch(Batch(body, starts_of(stored_sizes), stored_sizes), out=out)
    if out.statuses.any() or (out.sizes != sizes).any():
        raise DamageError(f"{damaged}: it does not decode to its size")
    items: NDArray[Any] = out.data.view(dtype).reshape(shape)
    return items
