"""Containers that put a header before each encoded chunk, or before the chunk itself if it did not shrink."""

from abc import abstractmethod
from functools import partial
from pathlib import Path

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.codec import Codec, map_chunks
from shardpress.codecs.containers.container import Container
from shardpress.codecs.primitives.copy_chunks import pack_on_cpu
from shardpress.cuda.device import Array, HostBytes, Kernel

THREADS = 256


class Blocks(Container):
    def encode(self, codec: Codec, chunks: Batch, encoded: Output, scratch: Array, records: Batch) -> None:
        device = chunks._device
        if device.runs_kernels:
            codec._encode(chunks, encoded, scratch)
            arguments = chunks._arguments() + encoded._arguments() + records._arguments()
            device.launch(self._kernel("place"), 1, arguments)
            device.launch(self._kernel("pack"), len(chunks), arguments)
            return
        if self._encode_together(codec, chunks, encoded):
            pack_on_cpu(encoded, records)
            return
        at, slot = 0, encoded.data[: int(encoded.capacities.max(initial=0))]
        for index, chunk in enumerate(chunks):
            size = self._encode_record(codec, chunk, slot, records.data[at:])
            records.offsets[index], records.sizes[index] = at, size
            at += size
        encoded.statuses[:] = Status.OK

    def decode(self, codec: Codec, records: Batch, payloads: Batch, out: Output, scratch: Array = None) -> None:
        device = records._device
        if device.runs_kernels:
            arguments = records._arguments() + payloads._arguments() + out._output_arguments()
            device.launch(self._kernel("locate", items_per_block=THREADS), len(records), arguments)
            codec._decode(payloads, out)
            device.launch(self._kernel("finish"), len(records), arguments)
        elif not self._decode_together(records, out):
            map_chunks(partial(self._decode_record, codec), records, out, records.data.size)

    def _kernel(self, step: str, items_per_block: int = 1) -> Kernel:
        source, prefix = self._kernels()
        return Kernel(source, f"{prefix}_{step}", THREADS, items_per_block)

    @abstractmethod
    def _kernels(self) -> tuple[Path, str]:
        """The source file of the container's kernels, and the prefix of their names."""

    @abstractmethod
    def _encode_together(self, codec: Codec, chunks: Batch, encoded: Output) -> bool:
        """On the CPU: write all records anywhere in `encoded` with one turn at the GIL, or else return False."""

    @abstractmethod
    def _decode_together(self, records: Batch, out: Output) -> bool:
        """Likewise. It returns False if any record is damaged."""

    @abstractmethod
    def _encode_record(self, codec: Codec, chunk: HostBytes, slot: HostBytes, room: HostBytes) -> int:
        """On the CPU: the size of the record at the start of `room`. The codec may use `slot`."""

    @abstractmethod
    def _decode_record(self, codec: Codec, record: HostBytes, slot: HostBytes) -> int | Status:
        """On the CPU: the decoded size, or why there is none."""
