"""The CRC-32 of zlib and gzip for each chunk of a batch, and Castagnoli's on the CPU."""

from pathlib import Path

import numpy as np

from shardpress.codecs.batch import Batch
from shardpress.cuda.device import Array, HostBytes, Kernel, address_of
from shardpress.native.steps import for_each

NO_CHECKSUM = -1  # for a chunk that leaves its buffer
CRC_NBYTES = 4
CRC32C_RESIDUE = 0x48674BC7  # the CRC-32C of anything that ends in its own
FEW_PER_MULTIPROCESSOR = 4
LONG_NBYTES = 128 << 10

_SOURCE = Path(__file__).with_suffix(".cu")


def launch_checksums(source: Path, name: str, chunks: Batch, *more: int) -> None:
    """Launch one of a pair of SP_CHECKSUM_KERNELS. A warp would take milliseconds over a long chunk."""
    device, count = chunks._device, len(chunks)
    are_long = count <= FEW_PER_MULTIPROCESSOR * device.multiprocessors and chunks.data.size > count * LONG_NBYTES
    kernel = Kernel(source, f"{name}_long", 1024) if are_long else Kernel(source, name, 64, items_per_block=2)
    device.launch(kernel, count, [*chunks._arguments(), *more])


def crc32(chunks: Batch, out: Array) -> None:
    """Fill `out`, an `int64` array in the same place as the chunks."""
    if chunks._device.runs_kernels:
        launch_checksums(_SOURCE, "crc32", chunks, address_of(out))
    else:
        are_inside = chunks._are_inside(chunks.sizes)
        checksums = for_each("checksum_chunk", len(chunks), chunks._addresses(), chunks.sizes * are_inside)
        out[:] = np.where(are_inside, checksums, NO_CHECKSUM)


def crc32_on_cpu(data: HostBytes) -> int:
    return int(for_each("checksum_chunk", 1, np.array([address_of(data)]), np.array([data.size]))[0])


def crc32c_on_cpu(data: HostBytes) -> int:
    import google_crc32c  # it comes with zarr, for which alone this is needed

    return int(google_crc32c.value(data))
