"""The earlier versions of the arrays that a process saves, and the hashes that show which are unchanged."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from shardpress.arrays.layout import Layout
from shardpress.arrays.view import View
from shardpress.cuda.device import HOST, Device
from shardpress.engine.context import JobContext
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.lane import Lane
from shardpress.engine.passes import INPUT
from shardpress.engine.pieces import hash_pieces
from shardpress.formats.dataset.entries import ARRAY, LOSS, Entry
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.ranges import Ranges
from shardpress.operations.series.lineage import Lineage
from shardpress.sizes import KIB, MIB

PIECE_NBYTES = 256 * KIB
CPU_TASK_NBYTES, GPU_TASK_NBYTES = 32 * MIB, 1024 * MIB
SEARCHED_SNAPSHOTS = 4  # a run may save its model and its average in turns


class Predecessors(NamedTuple):
    entries: dict[str, Entry]
    lineage: Lineage


def find_predecessors(layouts: Mapping[str, Layout], chunk_size: int | None, manifest: Manifest) -> Predecessors:
    """Find the latest entry of each name, if it has the same dtype, shape and order and its shards are there."""
    lineage, found, sought = Lineage(manifest, chunk_size), dict[str, Entry](), set(layouts)
    for snapshot in manifest.snapshots(skip_lost=True)[::-1][:SEARCHED_SNAPSHOTS]:
        if not sought:
            break
        table = manifest.entry_table(snapshot, skip_lost=True)
        for entry in table[table.are(ARRAY) & table.names.among(sought)]:
            sought.remove(entry.name)
            described = {key: value for key, value in (entry.array or {}).items() if key not in ("library", LOSS)}
            is_alike = described == replace(layouts[entry.name], library=None).to_dict() and not entry.extents
            is_there = not (
                lineage.missing and lineage.missing & Ranges.of([range(entry.offset, entry.offset + entry.size)])
            )
            if is_alike and is_there and entry.size:
                found[entry.name] = entry
    return Predecessors(found, lineage)


def digests_of(views: Mapping[str, View], context: JobContext) -> dict[str, str]:
    """Hash each view where it lies. Its digest is the SHA-256 of the BLAKE3 hashes of its pieces."""
    hashers = {name: hashlib.sha256() for name, view in views.items() if view.nbytes}
    for place in {view.device for view in views.values()}:
        executor = EXECUTORS.for_job(context, "cpu" if place is HOST else "gpu", place)
        own = {name: views[name] for name in hashers if views[name].device is place}
        tasks = [partial(_hash_parts, parts) for parts in _in_tasks(own, place)]
        for name, hashes in (item for found in executor.run(tasks, context) for item in found):
            hashers[name].update(hashes)
    return {name: hasher.hexdigest() for name, hasher in hashers.items()}


class _Part(NamedTuple):
    name: str
    view: View
    span: range


def _in_tasks(views: Mapping[str, View], place: Device) -> list[list[_Part]]:
    most = CPU_TASK_NBYTES if place is HOST else GPU_TASK_NBYTES
    return _packed([_Part(name, view, range(view.nbytes)) for name, view in views.items()], most)


def _packed(parts: Sequence[_Part], most_nbytes: int) -> list[list[_Part]]:
    """Group the parts, in order, into at most so many bytes. Long ones are cut between their pieces."""
    groups, room = list[list[_Part]](), 0
    for part in parts:
        for start in range(0, len(part.span), most_nbytes):
            span = part.span[start : start + most_nbytes]
            if len(span) > room:
                groups.append([])
                room = most_nbytes
            groups[-1].append(part._replace(span=span))
            room -= len(span)
    return groups


def _hash_parts(parts: Sequence[_Part], lane: Lane) -> list[tuple[str, bytes]]:
    found = []
    for batch in _packed(parts, max(lane.batch_nbytes // PIECE_NBYTES, 1) * PIECE_NBYTES):
        data, starts, counts = lane.on_device(INPUT, sum(len(part.span) for part in batch)), list[int](), [0]
        end = 0
        for _, view, span in batch:
            view.pack(span.start, data[end : end + len(span)])
            starts += range(end, end := end + len(span), PIECE_NBYTES)
            counts.append(len(starts))
        hashes = hash_pieces(lane, data, np.array(starts), np.diff([*starts, end]))
        found += [(part.name, hashes[counts[at] : counts[at + 1]].tobytes()) for at, part in enumerate(batch)]
        lane.tick(0, 0)
    return found
