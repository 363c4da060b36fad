"""The chunks of a Zarr or HDF5 array: a codec's output as it is, often followed by a checksum."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.container import Listing
from shardpress.codecs.containers.end_to_end import EndToEnd
from shardpress.codecs.primitives.crc32 import CRC32C_RESIDUE, CRC_NBYTES, crc32c_on_cpu, launch_checksums
from shardpress.codecs.primitives.fletcher32 import keep_if_fletcher32_holds
from shardpress.cuda.device import Array
from shardpress.sizes import KIB

_SOURCE = Path(__file__).with_suffix(".cu")


@dataclass(frozen=True)
class ZarrChunks(EndToEnd):
    has_checksums: bool
    are_fletcher32: bool = False
    """They are HDF5's, which are only read, in the place of CRC-32C."""

    trailer_nbytes = CRC_NBYTES

    @property
    def _checksum_nbytes(self) -> int:
        return CRC_NBYTES * self.has_checksums

    def max_record_size(self, chunk_size: int) -> int:
        """A bound that no encoder comes near."""
        return chunk_size + chunk_size // 4 + KIB

    def encode(self, codec: Codec, chunks: Batch, encoded: Output, scratch: Array, records: Batch) -> None:
        codec._encode(chunks, encoded, scratch)
        if self.has_checksums and chunks._device.runs_kernels:
            launch_checksums(_SOURCE, "zarr_chunks_append", encoded)
        elif self.has_checksums:
            encoded.sizes += CRC_NBYTES
            for record in encoded:
                record[-CRC_NBYTES:] = np.array([crc32c_on_cpu(record[:-CRC_NBYTES])], "<u4").view(np.uint8)
        self._pack(encoded, records)

    def decode(self, codec: Codec, records: Batch, payloads: Batch, out: Output, scratch: Array = None) -> None:
        codec._decode_with(self._stripped(records, payloads), out, scratch)

    def _stripped(self, records: Batch, payloads: Batch) -> Batch:
        """The records without their checksums. One that fails its checksum becomes empty."""
        if not self.has_checksums:
            return records
        if self.are_fletcher32:
            keep_if_fletcher32_holds(records, payloads, CRC_NBYTES)
        elif records._device.runs_kernels:
            launch_checksums(_SOURCE, "zarr_chunks_strip", records, *payloads._arguments())
        else:
            are_valid = [crc32c_on_cpu(record) == CRC32C_RESIDUE for record in records]
            payloads.offsets[:], payloads.sizes[:] = records.offsets, np.where(are_valid, records.sizes - CRC_NBYTES, 0)
        return payloads


@dataclass(frozen=True)
class ListedChunks(ZarrChunks):
    """Zarr chunks whose decoding is planned on the host, from their headers."""

    listing: Listing | None = field(default=None, kw_only=True)

    def knowing(self, listing: Listing) -> Self:
        return replace(self, listing=listing)
