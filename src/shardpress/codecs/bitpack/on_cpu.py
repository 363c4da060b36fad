"""`bitpack` in Numba."""

import numpy as np

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.bitpack import Bitpack
from shardpress.codecs.jit import jit_inline
from shardpress.codecs.numeric import HEADER_NBYTES
from shardpress.codecs.numeric.on_cpu.decoder import decoder_for
from shardpress.codecs.numeric.on_cpu.encoder import ENCODER, estimate_body, write_body
from shardpress.codecs.numeric.on_cpu.header import FAILED, MODE_OFFSET, batch_encoder, largest_content
from shardpress.codecs.numeric.on_cpu.items import INTEGER, Item
from shardpress.codecs.numeric.on_cpu.layout import IDENTITY, MAGNITUDES, QUANTISED
from shardpress.codecs.numeric.on_cpu.machine import Record, copy_bytes
from shardpress.codecs.numeric.on_cpu.sampling import take_sample, unused_low_bits
from shardpress.cuda.device import HostBytes

# Keeping every bit is tried too, unless it promises to take this many times the room.
HOPELESS = 1.25
# A sample may miss the changes of sign, which cost the identity dearly.
CLEARLY_SMALLER = 0.98

decode = decoder_for([IDENTITY, MAGNITUDES, QUANTISED])


def encode(codec: Bitpack, chunks: Batch, out: Output) -> None:
    encoder, loss = np.zeros(1, ENCODER), codec._loss
    if loss.step or loss.dropped_bits:
        mapper = encoder[0]["mapper"]
        mapper["is_lossy"], mapper["bound"], mapper["kept_count"] = True, loss.bound, len(loss.kept)
        mapper["kept"][: len(loss.kept)], mapper["avoided"] = loss.kept, loss.avoided
        mapping, kind = mapper["mapping"], QUANTISED if loss.step else MAGNITUDES
        mapping["kind"], mapping["step"], mapping["dropped_bits"] = kind, loss.step, loss.dropped_bits
    _encode(codec, chunks, out, encoder, np.empty(HEADER_NBYTES + largest_content(chunks), np.uint8))


@batch_encoder
def _encode(item: Item, content: HostBytes, out: HostBytes, encoder: Record, spare: HostBytes) -> int:
    if content.size < item.nbytes:
        return FAILED
    lossy_end, no_symbols = FAILED, spare[:0]
    if encoder.mapper.is_lossy:
        lossy_end = write_body(encoder, item, content, out, no_symbols)
        encoder.mapper.is_lossy = False
    estimate = _choose_exact_mapping(encoder, item, content)
    if lossy_end == FAILED:
        return write_body(encoder, item, content, out, no_symbols)
    if estimate > HOPELESS * lossy_end:
        return lossy_end
    exact_end = write_body(encoder, item, content, spare[:lossy_end], no_symbols)
    if exact_end == FAILED:
        return lossy_end
    body = HEADER_NBYTES + item.phase
    out[MODE_OFFSET] = spare[MODE_OFFSET]
    copy_bytes(out, body, spare, body, exact_end - body)
    return exact_end


@jit_inline
def _choose_exact_mapping(encoder: Record, item: Item, content: HostBytes) -> float:
    """For floats, it gives the likely size."""
    mapping = encoder.mapper.mapping
    mapping.kind = IDENTITY
    if item.kind == INTEGER:
        return 0.0
    plain_nbytes = estimate_body(encoder, item, content)
    take_sample(item, content, encoder.mapper.items)
    mapping.kind, mapping.dropped_bits = MAGNITUDES, unused_low_bits(item, encoder.mapper.items)
    nbytes = estimate_body(encoder, item, content)
    if plain_nbytes < CLEARLY_SMALLER * nbytes:
        mapping.kind = IDENTITY
    return min(plain_nbytes, nbytes)
