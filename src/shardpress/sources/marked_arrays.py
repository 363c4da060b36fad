"""A Dask array has no attributes, so one that we read from lossy data carries a mark. Arrays made from it do not."""

from collections.abc import Mapping
from typing import Any

from shardpress.sources.xarray.losses import Loss

MARK = "_shardpress_attributes"


def mark(array: Any, attrs: Mapping[str, Any]) -> None:
    setattr(array, MARK, attrs)


def loss_of(array: Any) -> Loss:
    return Loss.recorded_in(getattr(array, MARK, {}))
