"""The xarray object that a dataset holds: its variables as they are stored, and as xarray decodes them."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray

from shardpress.api.array_lookup import array_named, load_named
from shardpress.api.stored_array import StoredArray
from shardpress.arrays.dtypes import is_cupys
from shardpress.cuda.device import HOST
from shardpress.cuda.discovery import device_named
from shardpress.errors import UsageError
from shardpress.formats.dataset.entries import tree_among
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.formats.xarray import description as format
from shardpress.formats.xarray.description import Description, refusing_damage
from shardpress.formats.xarray.values import load_objects
from shardpress.sources.xarray.losses import with_loss
from shardpress.sources.xarray.objects import with_data


@dataclass(frozen=True)
class StoredXarray:
    reader: DatasetReader
    description: Description

    @classmethod
    def of(cls, reader: DatasetReader) -> Self:
        if (description := Description.in_tree(tree_among(reader.find))) is None:
            raise UsageError(f"{reader.location!r} holds no xarray object; shardpress.open reads its files and arrays")
        return cls(reader, description)

    def arrays(self, path: str) -> dict[Hashable, StoredArray]:
        """Return a group's arrays by their variables' names, but for those that `remove` has taken out."""
        variables = self.description.groups[path].variables.items()
        return {name: array_named(self.reader, own.entry) for name, own in variables if self.reader.find(own.entry)}

    def variables(self, path: str, data_of: Callable[[StoredArray], Any]) -> dict[Any, Any]:
        """Return a group's variables as they are stored, each with its bound among its attributes."""
        variables = {}
        for name, array in self.arrays(path).items():
            own = self.description.groups[path].variables[name]
            data = np.asarray(array) if own.holds_objects else data_of(array)
            with refusing_damage():
                attrs = with_loss(own.attrs, array.error_bound, array.relative_error)
                is_given = own.holds_objects or isinstance(data, np.ndarray)
                data = load_objects(data) if own.holds_objects else data
                variables[name] = xarray.Variable(own.dims, data, attrs, fastpath=is_given)
        return variables

    def completed(self, path: str, decoded: Any) -> Any:
        """Give a group that xarray has decoded its coordinates, indexes and encodings."""
        group, dataset = self.description.groups[path], decoded.copy()
        present = {name: own for name, own in group.variables.items() if name in dataset.variables}
        for name, own in present.items():
            variable = dataset.variables[name]
            kept = {key: value for key, value in own.encoding.items() if key not in variable.attrs}
            variable.encoding = {key: value for key, value in variable.encoding.items() if key != "chunks"} | kept
        with refusing_damage():
            dataset = dataset.set_coords([name for name, own in present.items() if own.is_coordinate])
            for dimension, levels in group.stacked.items():
                dataset = dataset.set_index({dimension: levels}) if present.keys() >= set(levels) else dataset
        return dataset

    def load(self, device: object) -> Any:
        """Return all of it, as the kind of object that was saved. A GPU gets the data variables that hold numbers."""
        place, arrays = device_named(device or "cpu"), load_named(self.reader, None, None, None, "numpy").run()
        datasets = {path: self._loaded(path, arrays) for path in self.description.groups}
        for dataset in datasets.values() if place is not HOST else ():
            with place.activate():
                numbers = {name: own for name, own in dataset.data_vars.variables.items() if is_cupys(own.dtype)}
                dataset.update({name: with_data(own, place.from_host(own.values)) for name, own in numbers.items()})
                place.wait()
        if self.description.kind == format.DATA_TREE:
            return xarray.DataTree.from_dict({f"/{path}": dataset for path, dataset in datasets.items()})
        root = datasets[""]
        if self.description.kind == format.DATASET or len(root.data_vars) != 1:
            return root
        [array] = root.data_vars.values()
        return array.rename(root.attrs.get(format.FORMER_NAME)) if array.name == format.UNNAMED else array

    def _loaded(self, path: str, arrays: Mapping[str, Any]) -> Any:
        group, variables = self.description.groups[path], self.variables(path, lambda array: arrays[array.name])
        with refusing_damage():
            stored = xarray.Dataset(variables, attrs=group.attrs)
        dataset = self.completed(path, xarray.decode_cf(stored, concat_characters=self.description.has_characters))
        dataset.encoding = dict(group.encoding)
        return dataset.load()
