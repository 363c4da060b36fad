"""Decompressing and verifying a single file."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from shardpress.engine.context import JobContext
from shardpress.engine.sizing import usable_cores
from shardpress.errors import DamageError, StorageError, TrailingBytesError, UnsupportedError
from shardpress.formats.single_file.formats import FILE_CONTAINERS, codec_by_suffix
from shardpress.formats.single_file.readers.cursor import Cursor
from shardpress.formats.single_file.readers.reader import Reader
from shardpress.formats.single_file.readers.recognise import reader_for
from shardpress.jobs.reports import Damage, Difference, FileRestoreReport, FileVerifyReport
from shardpress.operations.restore.target import SALVAGE_SUFFIX
from shardpress.operations.single_file.decoding import Decoding
from shardpress.operations.single_file.outputs import is_local_file, open_output
from shardpress.operations.single_file.streams import Write
from shardpress.sources.inputs import open_input
from shardpress.sources.places import STANDARD_STREAM, Place, name_of
from shardpress.storage.files import Buffer, Input


def decompress_file(
    file: Place, out: Place, overwrite: bool, salvage: bool, allow_trailing: bool, device: str, context: JobContext
) -> FileRestoreReport:
    open_sink = partial(open_output, out, context=context, overwrite=overwrite, is_compressed=False, salvage=salvage)
    report = FileRestoreReport(out=name_of(out), **_read(file, open_sink, allow_trailing, device, context))
    if report.damage:
        kept_size = report.size if out == STANDARD_STREAM else 0
        salvaged = [report.out + SALVAGE_SUFFIX] if salvage and report.size and is_local_file(out) else []
        report = dataclasses.replace(report, entries=0, size=kept_size, salvaged=salvaged)
        raise DamageError(_describe(report.damage[0]), report)
    if report.trailing and not allow_trailing:
        raise TrailingBytesError(describe_doubt(report.dataset, report.trailing), report)
    return report


def verify_file(
    file: Place, against: Place | None, allow_trailing: bool, device: str, context: JobContext
) -> FileVerifyReport:
    with nullcontext() if against is None else open_input(against, context.tracker) as source:
        comparison = _Comparison(source)
        facts = _read(
            file, lambda _: nullcontext(comparison.write if source else None), allow_trailing, device, context
        )
        differences = [] if facts["damage"] else comparison.finish()
    is_doubted = facts["trailing"] and not allow_trailing
    is_ok, compared = (
        not (facts["damage"] or differences or is_doubted),
        int(against is not None and not facts["damage"]),
    )
    report = FileVerifyReport(ok=is_ok, strays=[], compared=compared, differences=differences, **facts)
    if report.damage:
        raise DamageError(_describe(report.damage[0]), report)
    if differences:
        raise DamageError(f"{report.dataset!r} does not hold {differences[0].name!r} as it is", report)
    if is_doubted:
        raise TrailingBytesError(describe_doubt(report.dataset, facts["trailing"]), report)
    return report


def open_reader(source: Input, threads: int) -> tuple[Cursor, Reader]:
    cursor = Cursor(source)
    if not (reader := reader_for(cursor, threads)):
        raise _unrecognised(source.name, is_empty=not cursor.peek(1))
    return cursor, reader


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put a file's name into the errors of its decoding."""
    try:
        yield
    except DamageError as error:
        raise DamageError(_describe(Damage(name, str(error), [], False))) from None
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot read {name!r}: {error}") from None


def describe_doubt(name: str, doubt: str) -> str:
    return f"{name!r} may be cut or damaged: {doubt}"


def _read(
    file: Place,
    open_sink: Callable[[Input], AbstractContextManager[Write | None]],
    allow_trailing: bool,
    device: str,
    context: JobContext,
) -> dict[str, Any]:
    """Decode the file into a sink, and return the fields that both reports have."""
    with open_input(file, context.tracker) as source:
        cursor, reader = open_reader(source, usable_cores())
        decoding, damage = Decoding(reader, context.notes.devices), []
        try:
            with closing(decoding), open_sink(source) as write:
                decoding.run(device, write, context)
        except DamageError as error:
            damage = [Damage(source.name, str(error), [], False)]
        except UnsupportedError:
            with naming(source.name):
                raise
    if (trailing := None if damage else reader.doubt) and allow_trailing:
        context.warn(describe_doubt(name_of(file), trailing))
    sizes = {"size": decoding.size, "streamed_size": decoding.streamed_size, "stored_size": source.size or cursor.at}
    known = {"dataset": name_of(file), "format": "file", "entries": 1, "codec": reader.codec, "damage": damage}
    return known | sizes | {"trailing": trailing} | context.summary()


def _unrecognised(name: str, is_empty: bool) -> Exception:
    problem = "it is empty" if is_empty else f"it is not a folder, and starts like none of {', '.join(FILE_CONTAINERS)}"
    kind = DamageError if codec_by_suffix(name) else StorageError
    return kind(f"{name!r} is no dataset and no compressed file: {problem}")


def _describe(damage: Damage) -> str:
    return f"{damage.file!r} is damaged: {damage.problem}"


class _Comparison:
    """A sink that compares the content with a source."""

    def __init__(self, source: Input | None) -> None:
        self._source, self._offset = source, 0
        self._problem: str | None = None

    def write(self, pieces: Sequence[Buffer]) -> None:
        if not self._source or self._problem:
            return
        content = np.frombuffer(b"".join(pieces), np.uint8)
        original = np.empty_like(content)
        nbytes = self._source.read_into(original)
        if (differs := original[:nbytes] != content[:nbytes]).any():
            self._problem = f"its bytes differ, first at offset {self._offset + int(differs.argmax())}"
        elif nbytes < content.size:
            self._problem = f"it ends after {self._offset + nbytes} bytes, and what is stored goes on"
        self._offset += nbytes

    def finish(self) -> list[Difference]:
        if not self._source:
            return []
        if not self._problem and self._source.read_into(np.empty(1, np.uint8)):
            self._problem = f"it goes on after the {self._offset} bytes that are stored"
        return [Difference(self._source.name, self._problem)] if self._problem else []
