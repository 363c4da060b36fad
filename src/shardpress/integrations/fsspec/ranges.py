"""Reading many ranges of entries as one load, which decodes each chunk once, on the executor's lanes."""

import io
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from shardpress.api.load import Load
from shardpress.arrays.pieces import Piece
from shardpress.arrays.view import BYTE, View
from shardpress.cuda.device import HOST, address_of
from shardpress.errors import DamageError, ShardpressError, UsageError
from shardpress.formats.dataset.entries import Entry, is_rearranged
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.operations.load import NamedPiece
from shardpress.retry import retrying


class Wanted(NamedTuple):
    entry: Entry
    span: range


def wanted_of(entry: Entry, start: int | None, end: int | None) -> Wanted:
    """Cut a range out of an entry as a slice does, so negative bounds count from its end."""
    try:
        return Wanted(entry, range(entry.size)[start:end])
    except TypeError:
        raise UsageError(f"the bounds of a range are whole numbers or None, not {start!r} and {end!r}") from None


def fill(reader: DatasetReader, targets: Iterable[tuple[Entry, int, memoryview]]) -> None:
    """Fill each buffer from its entry, from that offset on."""
    pieces = []
    for entry, start, buffer in (target for target in targets if len(target[2])):
        if is_rearranged(entry):
            retrying(partial(_fill_rearranged, reader, entry, start, buffer))
        else:
            pieces.append(_piece(entry, start, buffer))
    Load(reader, pieces, lambda: None).run_as_call()


def read_all(reader: DatasetReader, wanted: Sequence[Wanted]) -> list[bytes]:
    """Return the bytes of each range. A `BytesIO` lends its memory for them, and hands it over without a copy."""
    buffers = [io.BytesIO(bytes(len(span))) for _, span in wanted]
    fill(reader, ((entry, span.start, _memory_of(own)) for (entry, span), own in zip(wanted, buffers, strict=True)))
    return [buffer.getvalue() for buffer in buffers]


def read_each(reader: DatasetReader, wanted: Sequence[Wanted]) -> Sequence[bytes | Exception]:
    """Return the bytes of each range, or its error. After damage it reads them one by one, to find the lost ones."""
    try:
        return read_all(reader, wanted)
    except ShardpressError as error:
        if len(wanted) == 1 or not isinstance(error, DamageError):
            return [error] * len(wanted)
    return [read_each(reader, [own])[0] for own in wanted]


def _fill_rearranged(reader: DatasetReader, entry: Entry, start: int, buffer: memoryview) -> None:
    def take(data: memoryview) -> None:
        nonlocal buffer
        buffer[: len(data)], buffer = data, buffer[len(data) :]

    reader.read(entry, range(start, start + len(buffer)), take)


def _memory_of(buffer: io.BytesIO) -> memoryview:
    """Borrow a buffer's memory by its address, since `getvalue` makes a copy while a lane's thread still has a view."""
    view = buffer.getbuffer()
    return HOST.borrow(address_of(np.frombuffer(view, np.uint8)), len(view), buffer).data if view else view


def _piece(entry: Entry, start: int, buffer: memoryview) -> NamedPiece:
    shape = (len(buffer),)
    target = View.packed(HOST, np.frombuffer(buffer, np.uint8), shape, BYTE)
    return entry, Piece(entry.offset + start, shape, (range(len(buffer)),), target)
