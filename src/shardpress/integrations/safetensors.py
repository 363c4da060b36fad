"""Loading tensors straight from the `.safetensors` files in a dataset."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from shardpress.api import calls
from shardpress.api.dataset import Dataset
from shardpress.api.stored_array import StoredArray, load_of
from shardpress.errors import DamageError, EntryNotFoundError, UnsupportedError, UsageError
from shardpress.formats.dataset.entries import FILE, Entry
from shardpress.formats.dataset.links import resolve
from shardpress.integrations.model_folders import is_index, parts_of_model, prevailing, read_index
from shardpress.retry import warn
from shardpress.sources.safetensors import FP4, Tensor, tensors_in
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
    """The tensors of those `names`, or all, from the dataset's model.

    An index, such as `model.safetensors.index.json`, decides for its folder which file each tensor comes from. Without
    one, all entries that end in `.safetensors` count. `file` names one such file, an index, or the folder to look in.

    `device` and `library` are as in `Dataset.load`; a file's metadata says which library saved it.

    `model.safetensors` prevails over files beside or below it, such as `model.fp16.safetensors`. A hub cache gives the
    revision in `refs/main`. A tensor's name that is in two components is an error, so give `file`. Tensors of 6 bits,
    and of 4 bits in rows of odd length, are restored but cannot be loaded.
    """
    dataset = dest if isinstance(dest, Dataset) else calls.open(dest, storage_options=storage_options)
    model = _Model(dataset)
    for part in parts_of_model(dataset, file):
        model.add(part, is_required=part == file)
    wanted = model.holders if names is None else [names] if isinstance(names, str) else names
    arrays = {name: (model.array(name), None) for name in wanted}
    return dict(load_of(dataset._reader, arrays, device, library).run())


class _Model:
    """The header of a file that an index names is read only once one of its tensors is wanted."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._files: dict[str, tuple[Entry, dict[str, Tensor]]] = {}
        self.holders: dict[str, dict[str, str]] = {}
        """For each tensor: the indexes and files that have it, each with the file that it means."""

    def add(self, part: str, *, is_required: bool) -> None:
        if is_index(part):
            files = read_index(self._dataset, part)
        elif is_required or self._leads_to_file(part):
            files = dict.fromkeys(self._file(part)[1], part)
        else:
            return
        for name, file in files.items():
            self.holders.setdefault(name, {})[part] = file

    def array(self, name: str) -> StoredArray:
        if not (holders := self.holders.get(name)):
            raise EntryNotFoundError(f"{self._dataset.location!r} has no tensor {name!r}")
        first, *others = [main] if len(holders) > 1 and (main := prevailing(list(holders))) else holders
        entry, tensor = self._find(name, first, holders[first])
        for other in others:  # several links may lead to one file, as they do in a hub cache
            if self._find(name, other, holders[other])[0].name != entry.name:
                raise UsageError(f"{name!r} is in both {first!r} and {other!r}; choose one, or its folder, with file=")
        if tensor.layout is None:
            kind = f"the type {tensor.type_name[:80]!r}{' in rows of odd length' * (tensor.type_name == FP4)}"
            raise UnsupportedError(f"{name!r} has {kind}, which cannot be loaded; leave it out")
        return StoredArray(name, self._dataset._reader, tensor.layout, replace(entry, name=name), tensor.span.start)

    def _find(self, name: str, part: str, file: str) -> tuple[Entry, Tensor]:
        try:
            entry, tensors = self._file(file)
        except (EntryNotFoundError, UsageError) as error:
            raise EntryNotFoundError(f"{part!r} puts {name!r} into {file!r}, but {error}") from None
        if name not in tensors:
            raise DamageError(f"{part!r} puts {name!r} into {file!r}, which has no such tensor")
        return entry, tensors[name]

    def _leads_to_file(self, name: str) -> bool:
        try:
            return resolve(self._dataset._reader, name).kind == FILE
        except UsageError as error:
            warn(f"{error}, so its tensors are left out")
            return False

    def _file(self, name: str) -> tuple[Entry, dict[str, Tensor]]:
        if name not in self._files:
            with self._dataset.open(name) as file:
                entry = resolve(self._dataset._reader, name)
                try:
                    self._files[name] = entry, {tensor.name: tensor for tensor in tensors_in(file, entry.size)}
                except DamageError as error:
                    raise DamageError(f"{name!r} is no valid safetensors file: {error}") from None
        return self._files[name]
