"""`bitpack` in Numba."""

import numpy as np

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.bitpack import Bitpack
from shardpress.codecs.jit import jit, jit_inline
from shardpress.codecs.numeric import HEADER_NBYTES
from shardpress.codecs.numeric.on_cpu.decoder import decode_tiled, mode_set
from shardpress.codecs.numeric.on_cpu.encoder import ENCODER, estimate_body, write_body
from shardpress.codecs.numeric.on_cpu.header import (
    FAILED,
    MODE_OFFSET,
    begin_encoding,
    end_encoding,
    largest_content,
    run_batch,
)
from shardpress.codecs.numeric.on_cpu.items import INTEGER, Item, item_of
from shardpress.codecs.numeric.on_cpu.layout import IDENTITY, MAGNITUDES, QUANTISED
from shardpress.codecs.numeric.on_cpu.machine import INITIAL, WORKING, Record, Records, copy_bytes, new_states
from shardpress.codecs.numeric.on_cpu.sampling import take_sample, unused_low_bits
from shardpress.cuda.device import HostBytes

MODES = mode_set([IDENTITY, MAGNITUDES, QUANTISED])
# Keeping every bit is tried too, unless it promises to take this many times the room.
HOPELESS = 1.25
# A sample may miss the changes of sign, which cost the identity dearly.
CLEARLY_SMALLER = 0.98


def encode(codec: Bitpack, chunks: Batch, out: Output) -> None:
    encoders, loss = new_states(ENCODER), codec._loss
    if loss.step or loss.dropped_bits:
        mapper = encoders[INITIAL]["mapper"]
        mapper["is_lossy"], mapper["bound"], mapper["kept_count"] = True, loss.bound, len(loss.kept)
        mapper["kept"][: len(loss.kept)], mapper["avoided"] = loss.kept, loss.avoided
    spare = np.empty(HEADER_NBYTES + largest_content(chunks), np.uint8)
    run_batch(_encode_batch, codec._type_code, chunks, out, encoders, loss.step, loss.dropped_bits, spare)


def decode(codec: Bitpack, chunks: Batch, out: Output) -> None:
    decode_tiled(codec._type_code, MODES, chunks, out)


@jit
def _encode_batch(
    code: int,
    data: HostBytes,
    out: HostBytes,
    tasks: Records,
    encoders: Records,
    step: float,
    dropped_bits: int,
    spare: HostBytes,
) -> None:
    for task in tasks:
        if begin_encoding(code, data, out, task):
            encoders[WORKING] = encoders[INITIAL]
            content, room = data[task.start : task.end], out[task.room_start : task.room_end]
            end_encoding(
                data, out, task, _encode_body(code, content, room, encoders[WORKING], step, dropped_bits, spare)
            )


@jit_inline
def _encode_body(
    code: int, content: HostBytes, out: HostBytes, encoder: Record, step: float, dropped_bits: int, spare: HostBytes
) -> int:
    item, mapper, mapping = item_of(code), encoder.mapper, encoder.mapper.mapping
    if content.size < item.nbytes:
        return FAILED
    lossy_end, no_symbols = FAILED, spare[:0]
    if mapper.is_lossy:
        mapping.kind, mapping.step, mapping.dropped_bits = QUANTISED if step else MAGNITUDES, step, dropped_bits
        lossy_end = write_body(encoder, item, content, out, no_symbols)
        mapper.is_lossy = False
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
