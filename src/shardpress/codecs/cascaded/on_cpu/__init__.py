"""`cascaded` in Numba."""

import numpy as np

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.cascaded import Cascaded
from shardpress.codecs.cascaded.on_cpu.parameters import find_dictionary, find_exponent, find_factor, repeats_often
from shardpress.codecs.jit import jit_inline
from shardpress.codecs.numeric.on_cpu.decoder import decoder_for
from shardpress.codecs.numeric.on_cpu.encoder import ENCODER, estimate_body, write_body
from shardpress.codecs.numeric.on_cpu.header import FAILED, batch_encoder, largest_content
from shardpress.codecs.numeric.on_cpu.items import INTEGER, Item
from shardpress.codecs.numeric.on_cpu.layout import (
    DECIMAL,
    DICTIONARY,
    ENTROPY,
    IDENTITY,
    MAGNITUDES,
    ROW_LENGTH,
    RUNS,
    SCALED,
)
from shardpress.codecs.numeric.on_cpu.machine import Record
from shardpress.codecs.numeric.on_cpu.sampling import take_sample, unused_low_bits
from shardpress.cuda.device import HostBytes

MAPPINGS = (DECIMAL, SCALED, DICTIONARY, MAGNITUDES, IDENTITY)
SYMBOL_BITS = (0, 5, 8)
# A mapping that is this much behind the best without entropy will not catch up with it.
HOPELESS = 1.5

decode = decoder_for([kind | runs | entropy for kind in MAPPINGS for runs in (0, RUNS) for entropy in (0, ENTROPY)])


def encode(codec: Cascaded, chunks: Batch, out: Output) -> None:
    encoder, item = np.zeros(1, ENCODER), codec._item
    encoder["mapper"]["is_signed"] = "uint" not in item.name
    symbols = np.empty(largest_content(chunks) // item.nbytes + ROW_LENGTH if codec._has_entropy_stage else 0, np.uint8)
    _encode(codec, chunks, out, encoder, symbols)


@batch_encoder
def _encode(item: Item, content: HostBytes, out: HostBytes, encoder: Record, symbols: HostBytes) -> int:
    """Without room for symbols, there is no entropy stage."""
    mapping = encoder.mapper.mapping
    if content.size < item.nbytes:
        return FAILED
    encoder.seeks_outliers = True
    run_choices, symbol_choices = 1 + repeats_often(item, content), len(SYMBOL_BITS) if symbols.size else 1
    best_nbytes = best_plain_nbytes = np.inf
    best = (IDENTITY, False, 0, mapping.base, mapping.factor)
    for kind in MAPPINGS:
        if not _find_parameters(encoder, kind, item, content):
            continue
        for has_runs in range(run_choices):
            for choice in range(symbol_choices):
                encoder.has_runs, encoder.symbol_bits = has_runs, SYMBOL_BITS[choice]
                nbytes = estimate_body(encoder, item, content)
                if nbytes < best_nbytes:
                    best_nbytes = nbytes
                    best = (kind, encoder.has_runs, encoder.symbol_bits, mapping.base, mapping.factor)
                if choice == 0:
                    best_plain_nbytes = min(best_plain_nbytes, nbytes)
                    if nbytes > HOPELESS * best_plain_nbytes:
                        break
    mapping.kind, encoder.has_runs, encoder.symbol_bits, mapping.base, mapping.factor = best
    return write_body(encoder, item, content, out, symbols)


@jit_inline
def _find_parameters(encoder: Record, kind: int, item: Item, content: HostBytes) -> bool:
    """Whether that mapping is worth a trial."""
    mapper, is_float = encoder.mapper, item.kind != INTEGER
    mapper.mapping.kind = kind
    if kind == IDENTITY or (kind == MAGNITUDES and not is_float):
        return kind == IDENTITY
    take_sample(item, content, mapper.items)
    if kind == MAGNITUDES:
        mapper.mapping.dropped_bits = unused_low_bits(item, mapper.items)
        return True
    if kind == DICTIONARY:
        return find_dictionary(mapper, item, content)
    if kind == DECIMAL and not (is_float and item.nbytes >= 4 and find_exponent(mapper, item)):
        return False
    return find_factor(mapper, item) or kind == DECIMAL
