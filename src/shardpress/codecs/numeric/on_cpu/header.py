"""The header, the lead and mode 0, which need no compiled code."""

import struct
from collections.abc import Callable
from typing import Any

from shardpress.codecs.batch import Status
from shardpress.codecs.jit import read_only
from shardpress.codecs.numeric import HEADER_NBYTES, MAX_CHUNK_NBYTES
from shardpress.cuda.device import HostBytes

STORED = 0
MODE_OFFSET = 1
PHASE_SHIFT = 5
FAILED = -1
"""In place of a position: what was read is not valid, or what was written does not fit."""

_HEADER = struct.Struct("<BI")  # the item type; then the mode, below the size


def encode_chunk(code: int, chunk: HostBytes, slot: HostBytes, encode_body: Callable[..., int], *more: Any) -> int:
    """`encode_body` gets what follows the lead, and a slot that is too short for a result that would not shrink."""
    phase, stored_nbytes = code >> PHASE_SHIFT, HEADER_NBYTES + chunk.size
    _HEADER.pack_into(slot.data, 0, code, chunk.size << 8 | STORED)
    if chunk.size > phase:
        slot.data[HEADER_NBYTES : HEADER_NBYTES + phase] = chunk.data[:phase]
        if (end := encode_body(code, read_only(chunk[phase:]), slot[: stored_nbytes - 1], *more)) != FAILED:
            return end
    slot[MODE_OFFSET] = STORED
    slot[HEADER_NBYTES:stored_nbytes] = chunk
    return stored_nbytes


def decode_chunk(
    code: int, chunk: HostBytes, slot: HostBytes, decode_body: Callable[..., bool], *more: Any
) -> int | Status:
    """`decode_body` gets the whole chunk, and exactly the room for what follows the lead."""
    if chunk.size < HEADER_NBYTES:
        return Status.CORRUPT
    found_code, fields = _HEADER.unpack_from(chunk.data)
    mode, size, phase = fields & 0xFF, int(fields >> 8), code >> PHASE_SHIFT
    if found_code != code or size > min(slot.size, MAX_CHUNK_NBYTES):
        return Status.CORRUPT
    if mode == STORED:
        if chunk.size != HEADER_NBYTES + size:
            return Status.CORRUPT
        slot[:size] = chunk[HEADER_NBYTES:]
        return size
    if size <= phase or chunk.size < HEADER_NBYTES + phase:
        return Status.CORRUPT
    slot.data[:phase] = chunk.data[HEADER_NBYTES : HEADER_NBYTES + phase]
    return size if decode_body(code, read_only(chunk), slot[phase:size], *more) else Status.CORRUPT
