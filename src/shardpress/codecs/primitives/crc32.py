"""The CRC-32 of zlib and gzip, for each chunk of a batch."""

from pathlib import Path

import deflate

from shardpress.codecs.batch import Batch
from shardpress.cuda.device import Array, Kernel, address_of

NO_CHECKSUM = -1  # for a chunk that leaves its buffer

_CRC32 = Kernel(Path(__file__).with_suffix(".cu"), "crc32", threads=64, items_per_block=2)


def crc32(chunks: Batch, out: Array) -> None:
    """Fill `out`, an `int64` array in the same place as the chunks."""
    if chunks._device.runs_kernels:
        chunks._device.launch(_CRC32, len(chunks), [*chunks._arguments(), address_of(out)])
    else:
        out[:] = [NO_CHECKSUM if chunk is None else deflate.crc32(chunk) for chunk in chunks._views(chunks.sizes)]
