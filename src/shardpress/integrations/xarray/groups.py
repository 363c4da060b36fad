"""A group as each format hands it over: xarray's variables before their decoding, and our readers for their items."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from xarray.backends import AbstractDataStore

from shardpress.arrays.dtypes import is_cupys
from shardpress.integrations.chunked.placement import Placement
from shardpress.integrations.chunked.readers import Reader
from shardpress.integrations.chunked.reports import Route

ON_HOST = Placement("cpu", "auto")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The engine's own keywords."""

    group: str | None = None
    device: str = "cpu"
    decoder: str = "auto"
    storage_options: Mapping[str, Any] | None = None
    phony_dims: str = "sort"
    consolidated: bool | None = None
    zarr_format: int | None = None
    allow_missing: bool = False
    at: str | None = None


class Routed(NamedTuple):
    reader: Reader
    route: Route


Readers = dict[Placement, Routed]
"""Only xarray's decoding tells if a variable may go to the GPU, so numbers have a reader for either place."""
MakeReader = Callable[[str, Placement], tuple[Reader, Route]]


@dataclass(frozen=True)
class Group(AbstractDataStore):  # type: ignore[misc]
    shown: str
    variables: Mapping[str, Any]
    attrs: Mapping[str, Any]
    encoding: dict[str, Any]
    readers: dict[str, Readers]
    """Those of the variables that are not dropped."""
    close_file: Callable[[], None] | None = None
    """Our readers hold no file open between reads, but a stock engine does."""
    complete: Callable[[Any], Any] | None = None
    """Adds to the decoded dataset what the format holds beyond the CF conventions."""
    has_characters: bool = True
    """Whether arrays of single bytes may hold the characters of strings."""

    def get_variables(self) -> Mapping[str, Any]:
        return self.variables

    def get_attrs(self) -> Mapping[str, Any]:
        return self.attrs

    def get_encoding(self) -> dict[str, Any]:
        return self.encoding


@dataclass(frozen=True)
class Request:
    options: Options
    placement: Placement
    dropped: frozenset[str]
    with_inner: bool
    """Whether the groups below are wanted too."""

    @property
    def path(self) -> str:
        return (self.options.group or "").strip("/")

    def readers_for(self, variables: Mapping[str, Any], make: MakeReader) -> dict[str, Readers]:
        return {
            name: {
                placement: Routed(*make(name, placement))
                for placement in {ON_HOST, self.placement if is_cupys(variable.dtype) else ON_HOST}
            }
            for name, variable in variables.items()
            if name not in self.dropped
        }
