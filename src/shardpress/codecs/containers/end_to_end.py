"""Containers whose records are a codec's output as it is: each has its own header, and stores what does not shrink."""

from pathlib import Path

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.container import Container
from shardpress.codecs.primitives.copy_chunks import pack_on_cpu
from shardpress.cuda.device import Array, Kernel

PACKED_PART_NBYTES = 256 << 10  # of a slot, for each thread block

_SOURCE = Path(__file__).with_suffix(".cu")
_PLACE = Kernel(_SOURCE, "end_to_end_place", threads=128)
_PACK = Kernel(_SOURCE, "end_to_end_pack", threads=256)


class EndToEnd(Container):
    def encode(self, codec: Codec, chunks: Batch, encoded: Output, scratch: Array, records: Batch) -> None:
        self._record_codec(codec)._encode(chunks, encoded, scratch)
        self._pack(encoded, records)

    def _pack(self, encoded: Output, records: Batch) -> None:
        device = encoded._device
        if device.runs_kernels:
            parts = max(encoded.data.size // max(len(encoded), 1) // PACKED_PART_NBYTES, 1)
            arguments = [*encoded._arguments(), *records._arguments(), parts]
            device.launch(_PLACE, 1, arguments)
            device.launch(_PACK, len(encoded) * parts, arguments)
        else:
            pack_on_cpu(encoded, records)

    def decode(self, codec: Codec, records: Batch, payloads: Batch, out: Output, scratch: Array = None) -> None:
        self._record_codec(codec)._decode_with(records, out, scratch)

    def _record_codec(self, codec: Codec) -> Codec:
        """The kind of `codec` whose chunks are this container's records."""
        return codec
