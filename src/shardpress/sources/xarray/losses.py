"""The attributes that say how far a variable may be from its original. They travel on to netCDF and Zarr."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from shardpress.errors import UsageError

ATTRIBUTES = ("shardpress_error_bound", "shardpress_relative_error")


class Loss(NamedTuple):
    """A value that was `x` is now within `error_bound + relative_error * abs(x)` of it."""

    error_bound: float = 0.0
    relative_error: float = 0.0

    @classmethod
    def recorded_in(cls, attrs: Mapping[Any, Any]) -> Self:
        return cls(*(_checked(attrs.get(name, 0.0), name) for name in ATTRIBUTES))

    def __bool__(self) -> bool:
        return any(self)

    def then(self, later: "Loss") -> "Loss":
        """Return the most that this loss and a later one add up to. Sums are rounded up, so that they hold."""
        if not (self and later):
            return self or later
        sums = (own * (1 + later.relative_error) + added for own, added in zip(self, later, strict=True))
        return Loss(*(total and math.nextafter(total, math.inf) for total in sums))

    @property
    def attrs(self) -> dict[str, float]:
        return {name: float(value) for name, value in zip(ATTRIBUTES, self, strict=True) if value}


def with_loss(attrs: Mapping[Any, Any], error_bound: float | None, relative_error: float | None) -> dict[Any, Any]:
    """Return a variable's attributes once it is stored within that bound. A range error counts as absolute."""
    loss = Loss(error_bound or 0.0, relative_error or 0.0)
    return {**attrs, **Loss.recorded_in(attrs).then(loss).attrs} if loss else dict(attrs)


def refuse_second_loss(attrs: Mapping[Any, Any], what: str) -> None:
    if Loss.recorded_in(attrs):
        raise UsageError(
            f"{what} was already stored within a bound, and a second one would add to its error; start from the"
            " original, or pass allow_second_loss=True or --allow-second-loss"
        )


def _checked(value: Any, name: str) -> float:
    number = np.ravel(value)[0] if np.size(value) == 1 else None
    if not (isinstance(number, numbers.Real) and 0 <= float(number) < math.inf):
        raise UsageError(f"the attribute {name} must be a number of at least 0, not {value!r}")
    return float(number)
