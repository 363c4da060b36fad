"""The earlier versions of the tensors in `.safetensors` files."""

from collections import defaultdict
from contextlib import suppress
from functools import cache, partial
from posixpath import basename

from shardpress.errors import DamageError, ReplacedError
from shardpress.formats.dataset.entries import FILE, Entry
from shardpress.formats.dataset.entry_file import EntryFile
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.extents import Extents
from shardpress.formats.dataset.manifest import Manifest, consistently
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.formats.ranges import Ranges
from shardpress.operations.compress.destination import Destination
from shardpress.operations.series.lineage import Lineage
from shardpress.sources.files import SourceReader, Watch
from shardpress.sources.safetensors import Tensor, read_tensors, tensors_in
from shardpress.sources.table import SourceTable
from shardpress.sources.tensor_files import are_named_or_linked

SEARCHED_FILES = 32  # for each new file


def lineage_of_files(
    sources: SourceTable, spans: Extents, destination: Destination, sources_digest: str, lost: Ranges
) -> Lineage:
    """Match tensors by name, type and size. `spans` are parts of the sources, at their positions in the job's input.

    A file of the same path is searched first, then the newest of the same name in another folder, and then the rest.
    """

    @cache
    def tensors_of(name: str) -> list[Tensor]:
        with suppress(DamageError, ReplacedError), EntryFile(dataset, files[name]) as file:
            return tensors_in(file, files[name].size)
        return []

    def matches_for(row: int) -> list[tuple[Tensor, Entry, Tensor]]:
        [source] = sources[row : row + 1]
        sought, found = dict[tuple[str, str, int], Tensor](), []
        with suppress(DamageError), SourceReader(Watch()) as reader:
            sought = {_key_of(own): own for own in read_tensors(partial(reader.read_bytes, source), source.size)}
        same = [source.name] * (source.name in files)
        names = [*same, *namesakes[basename(source.name)][:SEARCHED_FILES], *newest_first[:SEARCHED_FILES]]
        for name in list(dict.fromkeys(names))[:SEARCHED_FILES]:
            for old in tensors_of(name) if sought else ():
                found += [(new, files[name], old)] if (new := sought.pop(_key_of(old), None)) else []
        return sorted(found, key=lambda match: match[0].span.start)

    def read_parent(base: Manifest) -> tuple[Lineage, EntryTable]:
        table = base.entry_table(destination.parent_in(sources_digest, base), skip_lost=True)
        return Lineage(base, destination.options.given_chunk_size, lost), table

    lineage, table = consistently(destination.storage, read_parent)
    dataset = DatasetReader(destination.storage, "cpu")
    is_likely = table.names.among(set(sources.names[spans.rows].tolist())) | are_named_or_linked(table)
    files = {entry.name: entry for entry in table[table.are(FILE) & is_likely]}
    newest_first = sorted(files, key=lambda name: (files[name].mtime_ns, name), reverse=True)
    namesakes = defaultdict[str, list[str]](list)
    for name in newest_first:
        namesakes[basename(name)].append(name)
    matches = {row: matches_for(row) for row in set(spans.rows.tolist())} if files else {}
    for row, span, position in zip(spans.rows.tolist(), spans.spans(), spans.offsets.tolist(), strict=True):
        for new, entry, old in matches.get(row, ()):
            if (first := max(span.start, new.span.start)) < (stop := min(span.stop, new.span.stop)):
                lineage.add(
                    position + first - span.start, entry, old.span[first - new.span.start : stop - new.span.start]
                )
    return lineage


def _key_of(tensor: Tensor) -> tuple[str, str, int]:
    return tensor.name, tensor.type_name, len(tensor.span)
