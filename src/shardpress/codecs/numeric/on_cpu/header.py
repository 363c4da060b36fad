"""A batch's chunks, and of each the header, the lead and mode 0.

A codec loops over a whole batch in compiled code. With a call for each chunk, threads would only queue for the GIL.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.jit import jit_inner, read_only
from shardpress.codecs.numeric import HEADER_NBYTES, MAX_CHUNK_NBYTES
from shardpress.codecs.numeric.on_cpu.machine import Record, copy_bytes, i64, load32, record_type, store32
from shardpress.cuda.device import HostBytes

STORED = 0
MODE_OFFSET = 1
PHASE_SHIFT = 5
FAILED = -1
"""In place of a position: what was read is not valid, or what was written does not fit."""

_PLACE = record_type(offset=np.int64, size=np.int64)
# A codec's body goes from `start` to `end` of the input into `room_start` to `room_end` of the output.
TASK = record_type(
    chunk=_PLACE,
    slot=_PLACE,
    **dict.fromkeys(["start", "end", "room_start", "room_end", "size", "status"], np.int64),
)


def run_batch(convert: Callable[..., None], code: int, chunks: Batch, out: Output, *more: Any) -> None:
    """`convert` gets the code, both buffers, a task for each chunk, and the rest."""
    tasks = np.zeros(len(chunks), TASK)
    tasks["chunk"]["offset"], tasks["chunk"]["size"] = chunks.offsets, chunks.sizes
    tasks["slot"]["offset"], tasks["slot"]["size"] = out.offsets, out.capacities
    convert(code, read_only(chunks.data), out.data, tasks, *more)
    out.sizes[:], out.statuses[:] = tasks["size"], tasks["status"]


def largest_content(chunks: Batch) -> int:
    """Of those that an encoder takes."""
    return min(int(chunks.sizes.max(initial=0)), MAX_CHUNK_NBYTES)


@jit_inner
def begin_encoding(code: int, data: HostBytes, out: HostBytes, task: Record) -> bool:
    """Whether to try a body, and then call `end_encoding`. Its room is too short for one that would not shrink."""
    chunk, slot, phase = task.chunk, task.slot, code >> PHASE_SHIFT
    if not _admit(data, out, task, MAX_CHUNK_NBYTES):
        return False
    if slot.size < HEADER_NBYTES + chunk.size:
        task.status = Status.OUTPUT_TOO_SMALL.value
        return False
    out[slot.offset] = code
    store32(out, slot.offset + MODE_OFFSET, chunk.size << 8)
    if chunk.size <= phase:
        end_encoding(data, out, task, FAILED)
        return False
    copy_bytes(out, slot.offset + HEADER_NBYTES, data, chunk.offset, phase)
    task.start, task.end = chunk.offset + phase, chunk.offset + chunk.size
    task.room_start, task.room_end = slot.offset, slot.offset + HEADER_NBYTES + chunk.size - 1
    return True


@jit_inner
def end_encoding(data: HostBytes, out: HostBytes, task: Record, body_end: int) -> None:
    task.size = body_end
    if body_end == FAILED:
        out[task.slot.offset + MODE_OFFSET] = STORED
        copy_bytes(out, task.slot.offset + HEADER_NBYTES, data, task.chunk.offset, task.chunk.size)
        task.size = HEADER_NBYTES + task.chunk.size


@jit_inner
def begin_decoding(code: int, data: HostBytes, out: HostBytes, task: Record) -> bool:
    """Whether there is a body. It gets the whole chunk, and exactly the room for what follows the lead."""
    chunk, slot, phase = task.chunk, task.slot, code >> PHASE_SHIFT
    if not _admit(data, out, task, HEADER_NBYTES + MAX_CHUNK_NBYTES):
        return False
    task.status = Status.CORRUPT.value
    if chunk.size < HEADER_NBYTES or data[chunk.offset] != code:
        return False
    mode, size = i64(data[chunk.offset + MODE_OFFSET]), load32(data, chunk.offset + MODE_OFFSET) >> 8
    if size > min(slot.size, MAX_CHUNK_NBYTES):
        return False
    if mode == STORED:
        if chunk.size == HEADER_NBYTES + size:
            copy_bytes(out, slot.offset, data, chunk.offset + HEADER_NBYTES, size)
            task.size, task.status = size, Status.OK.value
        return False
    if size <= phase or chunk.size < HEADER_NBYTES + phase:
        return False
    copy_bytes(out, slot.offset, data, chunk.offset + HEADER_NBYTES, phase)
    task.start, task.end = chunk.offset, chunk.offset + chunk.size
    task.room_start, task.room_end = slot.offset + phase, slot.offset + size
    return True


@jit_inner
def end_decoding(task: Record, is_valid: bool) -> None:
    if is_valid:
        task.size, task.status = task.room_end - task.slot.offset, Status.OK.value


@jit_inner
def _admit(data: HostBytes, out: HostBytes, task: Record, max_nbytes: int) -> bool:
    if not (_lies_in(task.chunk, data.size) and _lies_in(task.slot, out.size)):
        task.status = Status.OUT_OF_BOUNDS.value
    elif task.chunk.size > max_nbytes:
        task.status = Status.TOO_LARGE.value
    return bool(task.status == Status.OK.value)


@jit_inner
def _lies_in(place: Record, nbytes: int) -> bool:
    return bool(0 <= place.offset <= nbytes and 0 <= place.size <= nbytes - place.offset)
