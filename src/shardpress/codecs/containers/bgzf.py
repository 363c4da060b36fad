"""BGZF: gzip members that each declare their size, as `gzip -d`, `bgzip` and htslib read them."""

from dataclasses import asdict, dataclass

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.end_to_end import EndToEnd
from shardpress.codecs.containers.together import convert_together
from shardpress.codecs.deflate import BgzfMember
from shardpress.cuda.device import Array

SIZE_FIELD = slice(16, 18)
EOF_BLOCK = bytes.fromhex("1f8b0804 00000000 00ff 0600 4243 0200 1b00 0300 00000000 00000000")


@dataclass(frozen=True)
class Bgzf(EndToEnd):
    """The container of gzip members that each give their own size.

    It wraps the Deflate streams of `deflate` and `zlib` too, since no stock tool reads a run of those.
    """

    name = "bgzf"
    suffix = ".gz"
    max_chunk_size = 0xFF00  # so that a member of noise still fits its 16-bit size

    def tail(self) -> bytes:
        return EOF_BLOCK

    def max_record_size(self, chunk_size: int) -> int:
        return BgzfMember().max_encoded_size(chunk_size)

    def record_ends(self, data: memoryview, next_size: int) -> list[int]:
        return [int.from_bytes(data[SIZE_FIELD], "little") + 1]

    def decode(self, codec: Codec, records: Batch, payloads: Batch, out: Output, scratch: Array = None) -> None:
        if records._device.runs_kernels or not convert_together("decode_gzip_record", records, out):
            super().decode(codec, records, payloads, out, scratch)

    def _record_codec(self, codec: Codec) -> Codec:
        return BgzfMember(**asdict(codec))
