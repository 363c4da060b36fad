"""What `from_zarr` says about its work."""

import dataclasses
from dataclasses import dataclass
from typing import Any

STOCK = "zarr"


@dataclass(frozen=True)
class Route:
    decoder: str
    """One of gpu and cpu, which are ours, or zarr, which runs on the CPU."""
    reason: str | None = None
    """Why stock zarr reads it."""


@dataclass(frozen=True, kw_only=True)
class ZarrReadReport:
    store: str
    warnings: list[str]
    routes: dict[str, Route]
    """By the arrays' names. A lone array's is its path in the store, which is empty at the root."""

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
