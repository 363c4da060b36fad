"""Executors and lanes of a test's own size."""

import math

import numpy as np

from shardpress.cuda.device import HOST
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.executor import Executor
from shardpress.engine.lane import Lane
from shardpress.engine.memory import Budget
from shardpress.engine.sizing import CPU_BATCH_NBYTES, Sizing
from shardpress.storage.files import filling_from


def use_executor(monkeypatch, device, lanes, batch_nbytes, budget_nbytes=math.inf, *, is_default_gpu=True):
    pinned_budget = None if device is HOST else Budget(budget_nbytes)
    executor = Executor(device, Sizing(lanes, batch_nbytes, budget_nbytes), pinned_budget)
    monkeypatch.setitem(EXECUTORS._by_device, device, executor)
    if device is not HOST and is_default_gpu:
        monkeypatch.setattr(EXECUTORS, "_gpu", lambda: executor)
    return executor


def lane_on(device, batch_nbytes=CPU_BATCH_NBYTES):
    """A lane that belongs to no executor. Activate its device to use it."""
    lane = Lane(device, budget := Budget(math.inf), budget)
    lane.batch_nbytes, lane.piece_nbytes = batch_nbytes, batch_nbytes // 2
    lane.claim.begin(None, {budget: 0})
    return lane


def source_of(data):
    return pipeline.Source(filling_from(np.frombuffer(data, np.uint8)))


def encode(lane, recipe, data):
    """The records, and their table."""
    with lane.device.activate(lane.stream):
        pieces = pipeline.encode(lane, recipe, ChunkTable.covering(len(data), recipe.chunk_size), source_of(data))
        tables, records = zip(*((chunks, records.tobytes()) for chunks, records in pieces), strict=True)
    return b"".join(records), ChunkTable.joined(tables)


def decode(lane, recipe, records, table, to=HOST):
    """The bytes, and which chunks are damaged."""
    data, damaged, first = b"", [], 0
    with lane.device.activate(lane.stream):
        for decoded in pipeline.decode(lane, recipe, table, source_of(records), to):
            data += decoded.data.tobytes() if to else b""
            damaged += [first + number for number in decoded.damaged()]
            first += len(decoded.chunks)
    return data, damaged


def counting_decoded_chunks(monkeypatch):
    """A list that gets the number of chunks of each call to the pipeline."""
    counts, decode = [], pipeline.decode
    monkeypatch.setattr(pipeline, "decode", lambda *given: counts.append(len(given[2])) or decode(*given))
    return counts
