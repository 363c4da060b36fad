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
    cpu_up_to: int = 0
    """Where `decoder` is gpu, the CPU still decodes each read whose chunks hold at most so many bytes."""


@dataclass(frozen=True, kw_only=True)
class ZarrReadReport:
    store: str
    warnings: list[str]
    routes: dict[str, Route]
    """By the arrays' names. A lone array's is its path in the store, which is empty at the root."""

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
