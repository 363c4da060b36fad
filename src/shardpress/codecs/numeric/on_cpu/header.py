"""The loops over a batch. They see to each chunk's header, its lead and mode 0, and leave the body to the codec.

A whole batch is one call of compiled code. With a call for each chunk, threads would only queue for the GIL.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.jit import jit_around, jit_inner, read_only
from shardpress.codecs.numeric import HEADER_NBYTES, MAX_CHUNK_NBYTES, NumericCodec
from shardpress.codecs.numeric.on_cpu.items import Item, item_of
from shardpress.codecs.numeric.on_cpu.machine import Record, Records, copy_bytes, load32, record_type, store32
from shardpress.cuda.device import HostBytes

STORED = 0
MODE_OFFSET = 1
FAILED = -1
"""In place of a position: what was read is not valid, or what was written does not fit."""

_TASK = record_type(**dict.fromkeys(["chunk_at", "chunk_size", "slot_at", "slot_size", "size", "status"], np.int64))

body: Any = None  # each codec's copy of a loop has its own


def batch_encoder(encode_body: Callable[[Item, HostBytes, HostBytes, Record, HostBytes], int]) -> Callable[..., None]:
    """Turn `encode_body(item, content, out, state, scratch)` into `encode(codec, chunks, out, initial, scratch)`.

    The content is what follows the lead. `out` starts at the header, and is too short for a body that would not shrink.
    The state is a fresh copy of the one record in `initial`. The function returns where the body ends, or `FAILED` to
    have the chunk stored, or a negated `Status` to refuse it.
    """
    return partial(_run, jit_around(_encode_batch, encode_body))


def batch_decoder(decode_body: Callable[[Item, HostBytes, HostBytes, Record], bool]) -> Callable[..., None]:
    """Turn `decode_body(item, chunk, out, state)` into `decode(codec, chunks, out, initial)`.

    It gets the whole chunk and exactly the room for what follows the lead, and returns whether the chunk is valid.
    """
    return partial(_run, jit_around(_decode_batch, decode_body))


def largest_content(chunks: Batch) -> int:
    """The size of the largest chunk that an encoder takes."""
    return min(int(chunks.sizes.max(initial=0)), MAX_CHUNK_NBYTES)


def _run(loop: Any, codec: NumericCodec, chunks: Batch, out: Output, initial: Records, *scratch: HostBytes) -> None:
    tasks = np.zeros(len(chunks), _TASK)
    tasks["chunk_at"], tasks["chunk_size"] = chunks.offsets, chunks.sizes
    tasks["slot_at"], tasks["slot_size"] = out.offsets, out.capacities
    loop(codec._type_code, read_only(chunks.data), out.data, tasks, initial, np.empty_like(initial), *scratch)
    out.sizes[:], out.statuses[:] = tasks["size"], tasks["status"]


def _encode_batch(
    code: int, data: HostBytes, out: HostBytes, tasks: Records, initial: Records, states: Records, scratch: HostBytes
) -> None:
    item = item_of(code)
    for task in tasks:
        if not _admit(task, data.size, out.size, MAX_CHUNK_NBYTES):
            continue
        stored_size = HEADER_NBYTES + task.chunk_size
        if task.slot_size < stored_size:
            task.status = Status.OUTPUT_TOO_SMALL.value
            continue
        chunk, slot = data[task.chunk_at :][: task.chunk_size], out[task.slot_at :][:stored_size]
        slot[0], end = code, FAILED
        store32(slot, MODE_OFFSET, chunk.size << 8)
        if chunk.size > item.phase:
            copy_bytes(slot, HEADER_NBYTES, chunk, 0, item.phase)
            states[0] = initial[0]
            end = body(item, chunk[item.phase :], slot[:-1], states[0], scratch)
        if end == FAILED:
            slot[MODE_OFFSET], end = STORED, stored_size
            copy_bytes(slot, HEADER_NBYTES, chunk, 0, chunk.size)
        task.size, task.status = (end, Status.OK.value) if end > 0 else (0, -end)


def _decode_batch(
    code: int, data: HostBytes, out: HostBytes, tasks: Records, initial: Records, states: Records
) -> None:
    item = item_of(code)
    for task in tasks:
        if not _admit(task, data.size, out.size, HEADER_NBYTES + MAX_CHUNK_NBYTES):
            continue
        task.status, chunk = Status.CORRUPT.value, data[task.chunk_at :][: task.chunk_size]
        if chunk.size < HEADER_NBYTES or chunk[0] != code:
            continue
        size = load32(chunk, MODE_OFFSET) >> 8
        if size > min(task.slot_size, MAX_CHUNK_NBYTES):
            continue
        slot = out[task.slot_at :][:size]
        if chunk[MODE_OFFSET] == STORED:
            if chunk.size == HEADER_NBYTES + size:
                copy_bytes(slot, 0, chunk, HEADER_NBYTES, size)
                task.size, task.status = size, Status.OK.value
        elif size > item.phase and chunk.size >= HEADER_NBYTES + item.phase:
            copy_bytes(slot, 0, chunk, HEADER_NBYTES, item.phase)
            states[0] = initial[0]
            if body(item, chunk, slot[item.phase :], states[0]):
                task.size, task.status = size, Status.OK.value


@jit_inner
def _admit(task: Record, data_nbytes: int, out_nbytes: int, max_nbytes: int) -> bool:
    if not (_fits(task.chunk_at, task.chunk_size, data_nbytes) and _fits(task.slot_at, task.slot_size, out_nbytes)):
        task.status = Status.OUT_OF_BOUNDS.value
    elif task.chunk_size > max_nbytes:
        task.status = Status.TOO_LARGE.value
    return bool(task.status == Status.OK.value)


@jit_inner
def _fits(offset: int, size: int, nbytes: int) -> bool:
    return 0 <= offset <= nbytes and 0 <= size <= nbytes - offset
