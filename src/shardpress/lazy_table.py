"""A table of things whose modules cost time to import."""

from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")


class LazyTable(Mapping[str, T]):
    """Each value is made when it is first looked up. Listing or testing the names makes none."""

    def __init__(self, makers: Mapping[str, Callable[[], T]]) -> None:
        self._makers = makers
        self._values: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        return self._values[name] if name in self._values else self._values.setdefault(name, self._makers[name]())

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


def imported(package: str, path: str) -> Any:
    """Return what a path such as "module:Name" stands for in a package."""
    module, name = path.split(":")
    return getattr(import_module(f"{package}.{module}"), name)
