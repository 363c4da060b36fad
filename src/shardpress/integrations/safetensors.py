"""Loading tensors straight from the `.safetensors` files in a dataset."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from shardpress.api import calls
from shardpress.api.dataset import Dataset
from shardpress.api.stored_array import StoredArray, load_of
from shardpress.errors import DamageError, EntryNotFoundError, UnsupportedError, UsageError
from shardpress.formats.dataset.entries import FILE, Entry
from shardpress.formats.dataset.links import resolve
from shardpress.retry import warn
from shardpress.sources.safetensors import Tensor, read_tensors
from shardpress.sources.tensor_files import SUFFIX
from shardpress.storage.paths import PathLike

__all__ = ["load"]


def load(
    dest: PathLike | Dataset,
    names: str | Iterable[str] | None = None,
    *,
    file: str | None = None,
    device: Any = "cpu",
    library: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The tensors of those `names`, or all, from the entry `file` or from every entry that ends in `.safetensors`.

    `device` and `library` are as in `Dataset.load`; a file's metadata says which library saved it.
    """
    dataset = dest if isinstance(dest, Dataset) else calls.open(dest, storage_options=storage_options)
    files = _files_in(dataset) if file is None else [resolve(dataset._reader, file)]
    if not files:
        raise EntryNotFoundError(f"{dataset.location!r} has no entry that ends in {SUFFIX}")
    found: dict[str, list[tuple[Entry, Tensor]]] = {}
    for entry in files:
        for tensor in _tensors_in(dataset, entry):
            found.setdefault(tensor.name, []).append((entry, tensor))
    wanted = found if names is None else [names] if isinstance(names, str) else names
    arrays = {name: (_only(dataset, name, found.get(name, [])), None) for name in wanted}
    return dict(load_of(dataset._reader, arrays, device, library).run())


def _files_in(dataset: Dataset) -> list[Entry]:
    """Each once, however many links lead to it, as they do in a model hub's cache."""
    found: dict[str, Entry] = {}
    for entry in dataset.entries():
        if entry.name.lower().endswith(SUFFIX):
            try:
                target = resolve(dataset._reader, entry.name)
            except UsageError as error:
                warn(f"{error}, so its tensors are left out")
                continue
            found[target.name] = target
    return [entry for entry in found.values() if entry.kind == FILE]


def _tensors_in(dataset: Dataset, entry: Entry) -> list[Tensor]:
    try:
        return read_tensors(partial(dataset.read, entry.name), entry.size)
    except DamageError as error:
        raise DamageError(f"{entry.name!r} is no valid safetensors file: {error}") from None


def _only(dataset: Dataset, name: str, found: list[tuple[Entry, Tensor]]) -> StoredArray:
    if not found:
        raise EntryNotFoundError(f"{dataset.location!r} has no tensor {name!r}")
    (entry, tensor), *others = found
    if others:
        raise UsageError(f"{name!r} is in both {entry.name!r} and {others[0][0].name!r}; choose one with file=")
    if tensor.layout is None:
        raise UnsupportedError(f"{name!r} has the type {tensor.type_name[:80]!r}, which cannot be loaded; leave it out")
    return StoredArray(name, dataset._reader, tensor.layout, replace(entry, name=name), tensor.span.start)
