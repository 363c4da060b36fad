"""`sparse24` in Numba. It writes the same bytes as the kernels."""

import functools
import itertools

import numpy as np

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric import HEADER_NBYTES
from shardpress.codecs.numeric.on_cpu.header import FAILED, MODE_OFFSET, batch_decoder, batch_encoder
from shardpress.codecs.numeric.on_cpu.items import INTEGER, Item, load_number, store_number
from shardpress.codecs.numeric.on_cpu.machine import Record, Records, Words, copy_bytes, i64, record_type
from shardpress.codecs.sparse24 import Sparse24
from shardpress.codecs.sparse24.crowding import GROUP_ITEMS
from shardpress.cuda.device import HostBytes

PLAIN, SIGNED = 1, 2
VALUES_ALIGNMENT = 16
INVALID = -1
SIGNS_SHIFT = 4
# The item size is in `Item` too, but as a power of two, for which the compiler makes slower loops.
OPTIONS = record_type(nbytes=np.int64, is_strict=np.bool_, verdicts=(np.int64, 256))


def _places_by_positions() -> Words:
    """The places of a group's kept items, and then of its dropped ones."""
    table = np.full((16, GROUP_ITEMS), INVALID, np.int64)
    for kept in itertools.combinations(range(GROUP_ITEMS), 2):
        table[kept[0] | kept[1] << 2] = [*kept, *(place for place in range(GROUP_ITEMS) if place not in kept)]
    return table


def _verdict(magnitudes: int, signs: int, is_float: bool) -> int:
    """A group's positions and, above them, the signs of its dropped items. The masks have a bit for each item."""
    mask = magnitudes if is_float and (magnitudes | signs).bit_count() > 2 else magnitudes | signs
    if mask.bit_count() > 2:
        return INVALID
    by_need = sorted(range(GROUP_ITEMS), key=lambda place: not mask >> place & 1)
    (first, second), (third, fourth) = sorted(by_need[:2]), by_need[2:]
    return first | second << 2 | ((signs >> third & 1) | (signs >> fourth & 1) << 1) << SIGNS_SHIFT


PLACES = _places_by_positions()
VERDICTS = np.array([[_verdict(*divmod(masks, 16), is_float) for masks in range(256)] for is_float in (False, True)])


def encode(codec: Sparse24, chunks: Batch, out: Output) -> None:
    _encode(codec, chunks, out, _options(codec), np.empty(0, np.uint8))


def decode(codec: Sparse24, chunks: Batch, out: Output) -> None:
    _decode(codec, chunks, out, _options(codec))


@functools.cache
def _options(codec: Sparse24) -> Records:
    return np.array([(codec._item.nbytes, codec.strict, VERDICTS[int(codec._item.is_float)])], OPTIONS)


@jit_inner
def _lay_out(size: int, nbytes: int) -> tuple[int, int, int, int, int]:
    """The number of groups, where the values, the positions and the signs start, and where the signs end."""
    groups, trail_nbytes = divmod(size, GROUP_ITEMS * nbytes)
    values_at = -(-(HEADER_NBYTES + trail_nbytes) // VALUES_ALIGNMENT) * VALUES_ALIGNMENT
    positions_at = values_at + 2 * nbytes * groups
    signs_at = positions_at + (groups + 1) // 2
    return groups, values_at, positions_at, signs_at, signs_at + (groups + 3) // 4


@batch_encoder
def _encode(item: Item, content: HostBytes, out: HostBytes, options: Record, scratch: HostBytes) -> int:
    nbytes, verdicts = options.nbytes, options.verdicts
    groups, values_at, positions_at, signs_at, signs_end = _lay_out(content.size, nbytes)
    shrinks, sign_shift, all_signs = signs_end <= out.size, 8 * nbytes - 1, 0
    positions = signs = 0
    for group in range(groups):
        masks = 0
        for place in range(GROUP_ITEMS):
            bits = i64(load_number(content, (GROUP_ITEMS * group + place) * nbytes, nbytes))
            masks |= (i64(bits & (1 << sign_shift) - 1 != 0) << GROUP_ITEMS | bits >> sign_shift) << place
        verdict = verdicts[masks]
        if verdict == INVALID:
            return -Status.NOT_SPARSE.value if options.is_strict else FAILED
        if shrinks:
            for kept in range(2):
                value = load_number(content, (GROUP_ITEMS * group + (verdict >> 2 * kept & 3)) * nbytes, nbytes)
                store_number(out, values_at + (2 * group + kept) * nbytes, nbytes, value)
            positions = (positions if group & 1 else 0) | (verdict & 15) << 4 * (group & 1)
            signs = (signs if group & 3 else 0) | verdict >> SIGNS_SHIFT << 2 * (group & 3)
            out[positions_at + (group >> 1)], out[signs_at + (group >> 2)] = positions, signs
            all_signs |= signs
    if not shrinks:
        return FAILED
    if groups & 1:  # as for a group of zeros
        out[signs_at - 1] |= verdicts[0] << 4
    trail_at = GROUP_ITEMS * nbytes * groups
    for offset in range(values_at - HEADER_NBYTES):
        out[HEADER_NBYTES + offset] = content[trail_at + offset] if trail_at + offset < content.size else 0
    out[MODE_OFFSET] = SIGNED if all_signs else PLAIN
    return signs_end if all_signs else signs_at


@batch_decoder
def _decode(item: Item, chunk: HostBytes, out: HostBytes, options: Record) -> bool:
    nbytes, is_float = options.nbytes, item.kind != INTEGER
    groups, values_at, positions_at, signs_at, signs_end = _lay_out(out.size, nbytes)
    has_signs = chunk[MODE_OFFSET] == SIGNED and is_float
    if not (has_signs or chunk[MODE_OFFSET] == PLAIN) or chunk.size != (signs_end if has_signs else signs_at):
        return False
    for group in range(groups):
        positions = i64(chunk[positions_at + (group >> 1)]) >> 4 * (group & 1) & 15
        if PLACES[positions, 0] == INVALID:
            return False
        signs = i64(chunk[signs_at + (group >> 2)]) >> 2 * (group & 3) if has_signs else 0
        for index in range(2):
            value = load_number(chunk, values_at + (2 * group + index) * nbytes, nbytes)
            zero = (signs >> index & 1) << 8 * nbytes - 1
            store_number(out, (GROUP_ITEMS * group + PLACES[positions, index]) * nbytes, nbytes, value)
            store_number(out, (GROUP_ITEMS * group + PLACES[positions, 2 + index]) * nbytes, nbytes, zero)
    trail_at = GROUP_ITEMS * nbytes * groups
    copy_bytes(out, trail_at, chunk, HEADER_NBYTES, out.size - trail_at)
    return True
