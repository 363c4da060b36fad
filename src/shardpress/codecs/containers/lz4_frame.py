"""The LZ4 frame format, with independent blocks, as `lz4 -d` reads it."""

from pathlib import Path

import numpy as np

from shardpress.codecs.batch import Batch, Output, Status, starts_of
from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.container import Container
from shardpress.cuda.device import Array, HostBytes, Kernel

MAGIC = bytes.fromhex("04224d18")
# By the largest block: the flags (version 1, independent blocks), the block size code and their checksum.
DESCRIPTORS = {
    64 << 10: bytes.fromhex("604082"),
    256 << 10: bytes.fromhex("6050fb"),
    1 << 20: bytes.fromhex("606051"),
    4 << 20: bytes.fromhex("607073"),
}
END_MARK = bytes(4)
HEADER_NBYTES = 4
STORED_FLAG = 1 << 31

_SOURCE = Path(__file__).with_suffix(".cu")
_PLACE = Kernel(_SOURCE, "lz4_frame_place", threads=256)
_PACK = Kernel(_SOURCE, "lz4_frame_pack", threads=256)
_LOCATE = Kernel(_SOURCE, "lz4_frame_locate", threads=256, items_per_block=256)
_COPY_STORED = Kernel(_SOURCE, "lz4_frame_copy_stored", threads=256)


class Lz4Frame(Container):
    name = "lz4-frame"
    suffix = ".lz4"

    def head(self, chunk_size: int) -> bytes:
        return MAGIC + DESCRIPTORS[min(limit for limit in DESCRIPTORS if limit >= chunk_size)]

    def tail(self) -> bytes:
        return END_MARK

    def max_record_size(self, chunk_size: int) -> int:
        return HEADER_NBYTES + chunk_size

    def encode(self, codec: Codec, chunks: Batch, encoded: Output, scratch: Array, records: Batch) -> None:
        codec._encode(chunks, encoded, scratch)
        device = chunks._device
        if device.runs_kernels:
            arguments = chunks._arguments() + encoded._arguments() + records._arguments()
            device.launch(_PLACE, 1, arguments)
            device.launch(_PACK, len(chunks), arguments)
        else:
            _pack_on_host(chunks, encoded, records)

    def decode(self, codec: Codec, records: Batch, payloads: Batch, out: Output) -> None:
        device = records._device
        if device.runs_kernels:
            arguments = records._arguments() + payloads._arguments() + out._output_arguments()
            device.launch(_LOCATE, len(records), arguments)
            codec._decode(payloads, out)
            device.launch(_COPY_STORED, len(records), arguments)
        else:
            stored = _locate_on_host(records, payloads)
            codec._decode(payloads, out)
            _copy_stored_on_host(stored, out)


def _pack_on_host(chunks: Batch, encoded: Output, records: Batch) -> None:
    records.sizes[:] = HEADER_NBYTES + np.minimum(encoded.sizes, chunks.sizes)
    records.offsets[:] = starts_of(records.sizes)
    for chunk, block, record in zip(chunks, encoded, records, strict=True):
        payload, flag = (block, 0) if block.size < chunk.size else (chunk, STORED_FLAG)
        record[:HEADER_NBYTES].view("<u4")[0] = payload.size | flag
        record[HEADER_NBYTES:] = payload


def _locate_on_host(records: Batch, payloads: Batch) -> dict[int, HostBytes]:
    """Point `payloads` at the encoded ones, and return the stored ones. The codec refuses an empty payload."""
    stored = {}
    payloads.offsets[:] = records.offsets + HEADER_NBYTES
    payloads.sizes[:] = 0
    for index, record in enumerate(records._views(records.sizes)):
        if record is None or record.size < HEADER_NBYTES:
            continue
        header, payload = int.from_bytes(record[:HEADER_NBYTES].tobytes(), "little"), record[HEADER_NBYTES:]
        if header == payload.size:
            payloads.sizes[index] = payload.size
        elif header == payload.size | STORED_FLAG:
            stored[index] = payload
    return stored


def _copy_stored_on_host(stored: dict[int, HostBytes], out: Output) -> None:
    slots = out._views(out.capacities)
    for index, payload in stored.items():
        slot = slots[index]
        if slot is not None and payload.size <= slot.size:
            slot[: payload.size] = payload
            out.sizes[index], out.statuses[index] = payload.size, Status.OK
