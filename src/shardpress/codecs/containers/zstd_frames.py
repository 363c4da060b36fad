"""Zstandard frames end to end, one for each chunk, as `zstd -d` reads them."""

from pathlib import Path

from shardpress.codecs.batch import Batch, Output, starts_of
from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.container import Container
from shardpress.codecs.zstd import Zstd
from shardpress.cuda.device import Array, Kernel

# The magic, a header that says one segment of 0 bytes, and a last raw block of 0 bytes.
EMPTY_FRAME = bytes.fromhex("28b52ffd 2000 010000")

_SOURCE = Path(__file__).with_suffix(".cu")
_PLACE = Kernel(_SOURCE, "zstd_frames_place", threads=128)
_PACK = Kernel(_SOURCE, "zstd_frames_pack", threads=256)


class ZstdFrames(Container):
    """A frame has its own header, and stores what does not shrink, so a record is the codec's output as it is."""

    name = "zstd-frames"
    suffix = ".zst"

    def head(self, chunk_size: int) -> bytes:
        return b""

    def tail(self) -> bytes:
        """A shard may have no chunks, and `zstd -d` refuses empty input."""
        return EMPTY_FRAME

    def max_record_size(self, chunk_size: int) -> int:
        return Zstd().max_encoded_size(chunk_size)

    def encode(self, codec: Codec, chunks: Batch, encoded: Output, scratch: Array, records: Batch) -> None:
        codec._encode(chunks, encoded, scratch)
        device = chunks._device
        if device.runs_kernels:
            arguments = encoded._arguments() + records._arguments()
            device.launch(_PLACE, 1, arguments)
            device.launch(_PACK, len(chunks), arguments)
        else:
            records.sizes[:] = encoded.sizes
            records.offsets[:] = starts_of(records.sizes)
            for frame, record in zip(encoded, records, strict=True):
                record[:] = frame

    def decode(self, codec: Codec, records: Batch, payloads: Batch, out: Output) -> None:
        codec._decode(records, out)
