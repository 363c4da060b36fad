"""All of an xarray object but its values: the groups, names, dimensions, attributes and encodings."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

from shardpress.errors import DamageError, UnsupportedError, UsageError
from shardpress.formats.dataset.tree import nodes
from shardpress.formats.xarray.values import dump_value, load_value
from shardpress.untrusted import field, list_field, require

VERSION = 1
DATASET, DATA_ARRAY, DATA_TREE = KINDS = ("Dataset", "DataArray", "DataTree")
UNNAMED, FORMER_NAME = "__xarray_dataarray_variable__", "__xarray_dataarray_name__"  # as `open_dataarray` expects
OF_THE_SOURCE = ("source", "preferred_chunks", "report")


@dataclass(frozen=True)
class VariableDescription:
    entry: str
    dims: tuple[Hashable, ...]
    attrs: dict[Any, Any]
    """Those of the CF conventions say how to decode the stored values."""
    encoding: dict[Any, Any]
    """For later writers. It has no bearing on the stored values."""
    is_coordinate: bool
    holds_objects: bool

    def dump(self, what: str) -> dict[str, Any]:
        return vars(self) | {"dims": dump_value(list(self.dims))} | _dump_settings(self, what)

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        flags = (field(stored, key, bool) for key in ("is_coordinate", "holds_objects"))
        dims = tuple(load_value(field(stored, "dims", list)))
        return cls(field(stored, "entry", str), dims, *_load_settings(stored), *flags)


@dataclass(frozen=True)
class GroupDescription:
    variables: dict[Hashable, VariableDescription]
    attrs: dict[Any, Any]
    encoding: dict[Any, Any]
    stacked: dict[Hashable, list[Hashable]]
    """The levels of each dimension that has a MultiIndex."""

    def dump(self, path: str) -> dict[str, Any]:
        variables = [
            {"name": dump_value(name)} | own.dump(f"the variable {own.entry!r}") for name, own in self.variables.items()
        ]
        settings = _dump_settings(self, f"the group {path!r}" if path else "the dataset")
        return {"path": path, "variables": variables, "stacked": dump_value(self.stacked)} | settings

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        listed = list_field(stored, "variables", dict)
        variables = {load_value(own["name"]): VariableDescription.load(own) for own in listed}
        return cls(variables, *_load_settings(stored), dict(load_value(stored["stacked"])))


@dataclass(frozen=True)
class Description:
    kind: str
    groups: dict[str, GroupDescription]
    """By their paths. The root's is empty."""
    has_characters: bool
    """Whether arrays of single bytes hold the characters of strings, as they do in a netCDF file."""

    def dump(self) -> dict[str, Any]:
        groups = [group.dump(path) for path, group in self.groups.items()]
        return {"version": VERSION, "kind": self.kind, "has_characters": self.has_characters, "groups": groups}

    @classmethod
    def in_tree(cls, tree: nodes.Node) -> Self | None:
        """Return the description that a dataset's tree has, if it has one."""
        if not nodes.is_dict(tree) or (node := dict(nodes.children_of(tree)).get(nodes.XARRAY_KEY)) is None:
            return None
        with refusing_damage():
            stored = nodes.rebuild(node, str)
            if (version := field(stored, "version", int)) != VERSION:
                raise UnsupportedError(f"xarray objects of version {version} are unknown to this release of shardpress")
            listed = list_field(stored, "groups", dict)
            groups = {field(own, "path", str): GroupDescription.load(own) for own in listed}
            require(stored["kind"] in KINDS and "" in groups, "it has no root, or is of no known kind")
            return cls(stored["kind"], groups, field(stored, "has_characters", bool))


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Turn what a malformed description makes NumPy or xarray raise into a `DamageError`."""
    try:
        yield
    except UsageError:
        raise
    except (DamageError, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise DamageError(f"the description of the xarray object is not valid: {str(error)[:200]}") from None


def _dump_settings(holder: VariableDescription | GroupDescription, what: str) -> dict[str, Any]:
    """An encoding loses what only its source's library understands, such as the codecs of a Zarr store."""
    attrs, encoding = [], []
    for key, value in holder.attrs.items():
        try:
            attrs.append([dump_value(key), dump_value(value)])
        except UsageError as error:
            raise UsageError(f"cannot store the attribute {key!r} of {what}: {error}") from None
    for key, value in holder.encoding.items():
        with suppress(UsageError):
            encoding += [] if key in OF_THE_SOURCE else [[dump_value(key), dump_value(value)]]
    return {"attrs": attrs, "encoding": encoding}


def _load_settings(stored: Mapping[str, Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
    return dict(load_value(stored["attrs"])), dict(load_value(stored["encoding"]))
