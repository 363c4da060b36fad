"""What `from_zarr` and `from_hdf5` say about their work."""

import dataclasses
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

logger = logging.getLogger("shardpress")

ZARR, H5PY, XARRAY = "zarr", "h5py", "xarray"
DECODERS = {ZARR: "stock zarr", H5PY: H5PY, XARRAY: "a stock engine", "cpu": "shardpress"}


@dataclass(frozen=True)
class Route:
    decoder: str
    """One of gpu and cpu, which are ours, or zarr, h5py or xarray, which run on the CPU."""
    reason: str | None = None
    """Why such a library reads it, or why the GPU cannot."""
    cpu_up_to: int = 0
    """Where `decoder` is gpu, the CPU still decodes each read whose chunks hold at most so many bytes."""


@dataclass(frozen=True, kw_only=True)
class ReadReport:
    store: str
    warnings: list[str]
    routes: dict[str, Route]
    """By the arrays' names. A lone array's is its path in the store, which is empty at the root."""

    @classmethod
    def _logged(
        cls, shown: str, routes: dict[str, Route], wanted_on_gpu: Iterable[str], others: Iterable[str] = ()
    ) -> Self:
        """Make the report, with a warning for each array that the GPU was asked for and does not decode."""
        warnings = [*others] + [
            f"{DECODERS[route.decoder]} decodes {name or shown!r} on the CPU, since {route.reason}"
            for name in wanted_on_gpu
            if (route := routes[name]).reason
        ]
        for warning in warnings:
            logger.warning("%s", warning)
        return cls(store=shown, routes=routes, warnings=warnings)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
