"""From the user's options to each array's error bound.

`Bounds.checked(...).assigned(...)` gives each name its `Bound`. One that is a share of a range must then be made
absolute, `within` the `extremes_of` its array.

Files and arrays in memory are measured while the job is planned, and Dask arrays in a round of tasks of their own.
"""

import math
import numbers
import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

from shardpress.codecs.bitpack.loss import _round_down, checked_bound, checked_fill_value
from shardpress.codecs.primitives.extremes import Extremes
from shardpress.display import some_of
from shardpress.errors import UsageError

KINDS = ("error_bound", "relative_error", "range_error")
# Each bound costs a shard, and a recipe in the root. So a job has only so many of its own, and none once the root has
# many recipes. Its other arrays share bounds of a few bits.
MOST_FINE_BOUNDS, MANY_RECIPES, COARSE_BOUND_BITS = 64, 256, 4

ByName: TypeAlias = float | Mapping[str, float] | None
"""One value for all arrays, or a value for each of some names."""


@dataclass(frozen=True)
class Bound:
    """What may be lost of one array. It has at most one kind of bound, and with none it is false."""

    error_bound: float | None = None
    relative_error: float | None = None
    range_error: float | None = None
    fill_value: float | None = None

    def __bool__(self) -> bool:
        return bool(self.error_bound or self.relative_error or self.range_error)

    @classmethod
    def of_codec(cls, codec: object) -> Self:
        return cls(**{name: getattr(codec, name, None) for name in ("error_bound", "relative_error", "fill_value")})

    def to_dict(self) -> dict[str, float]:
        """The options that are set."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def within(self, extremes: Extremes) -> "Bound":
        """Turn a share of the range into an absolute bound, rounding down. Without a range, nothing may be lost."""
        if not self.range_error:
            return self
        least, greatest = extremes
        if not least < greatest:
            return Bound()
        from fractions import Fraction

        exact = min(Fraction(self.range_error) * (Fraction(greatest) - Fraction(least)), Fraction(sys.float_info.max))
        bound = float(exact) if float(exact) <= exact else math.nextafter(float(exact), 0)
        bound = min(bound, self.range_error * (greatest - least))  # which is how a user would check it
        return Bound(bound, fill_value=self.fill_value) if bound else Bound()


@dataclass(frozen=True)
class Bounds:
    """The options of a job. If they hold a bound for all arrays, no name has one of its own."""

    shared: Bound = Bound()
    named: dict[str, dict[str, float]] = field(default_factory=dict)
    """The options that were given for each name."""

    @classmethod
    def checked(
        cls,
        error_bound: ByName = None,
        relative_error: ByName = None,
        range_error: ByName = None,
        fill_value: ByName = None,
    ) -> Self:
        given = dict(zip((*KINDS, "fill_value"), (error_bound, relative_error, range_error, fill_value), strict=True))
        shared, named = dict[str, float](), dict[str, dict[str, float]]()
        for option, values in given.items():
            if isinstance(values, Mapping):
                for name, value in values.items():
                    if not isinstance(name, str):
                        raise UsageError(f"the keys of {option} are the names of arrays, unlike {name!r}")
                    named.setdefault(name, {})[option] = _checked(option, value, f" for {name!r}")
            elif values is not None:
                shared[option] = _checked(option, values, "")
        for whose, options in {"": shared, **{f" for {name!r}": shared | own for name, own in named.items()}}.items():
            if len(kinds := [kind for kind in KINDS if kind in options]) > 1:
                raise UsageError(f"give {kinds[0]} or {kinds[1]}{whose}, not both")
        return cls(Bound(**shared), named)

    def __bool__(self) -> bool:
        return any(map(self.of, self.named)) or bool(self.shared)

    @property
    def is_fixed(self) -> bool:
        """Whether all arrays get the same bound, whatever their names and values."""
        return not (self.named or self.shared.range_error)

    @property
    def given(self) -> list[str]:
        """The names of the options that are set."""
        return list(dict.fromkeys([*self.shared.to_dict(), *(option for own in self.named.values() for option in own)]))

    def of(self, name: str) -> Bound:
        return replace(self.shared, **self.named[name]) if name in self.named else self.shared

    def assigned(self, names: Collection[str], obstacle: Callable[[str], str | None]) -> dict[str, Bound]:
        """Give the bounds of the arrays that are to be lossy. All others stay exact.

        `obstacle` says what an array is, such as "int32", if it cannot take a bound. That is an error if it is named.
        """
        if unknown := [name for name in self.named if name not in names]:
            option = next(iter(self.named[unknown[0]]))
            raise UsageError(f"{option} names {unknown[0]!r}, which is not among the arrays: {some_of(sorted(names))}")
        bounds = {}
        for name in filter(self.of, names):
            if not (what := obstacle(name)):
                bounds[name] = self.of(name)
            elif not self.shared:
                raise UsageError(
                    f"an error bound applies to arrays of real floats of 16 bits and more, but {name!r} is {what}"
                )
        return bounds

    def refuse_names(self, what: str) -> None:
        if self.named:
            option = next(iter(next(iter(self.named.values()))))
            raise UsageError(f"{option} must be one number for {what}; a mapping is for the named arrays of a dataset")


def with_few_values(bounds: Mapping[str, Bound], sizes: Mapping[str, int], most_fine: int) -> dict[str, Bound]:
    """Keep the `most_fine` different bounds that cover the most bytes, and round the others down."""
    weights = Counter[Bound]()
    for name, bound in bounds.items():
        weights[bound] += sizes[name]
    fine = dict(weights.most_common(most_fine))
    return {name: bound if bound in fine else _coarse(bound) for name, bound in bounds.items()}


def _coarse(bound: Bound) -> Bound:
    values = (value and _round_down(value, COARSE_BOUND_BITS) for value in (bound.error_bound, bound.relative_error))
    return replace(bound, **dict(zip(KINDS, values, strict=False)))


def _checked(option: str, value: Any, whose: str) -> float:
    try:
        if option == "range_error" and not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
            raise UsageError(f"range_error must be a number that is above 0 and under 1, not {value!r}")
        checked = checked_fill_value(value) if option == "fill_value" else checked_bound(value, option)
    except (UsageError, OverflowError) as error:
        raise UsageError(str(error).replace(option, option + whose, 1)) from None
    if checked is None:
        raise UsageError(f"{option}{whose} must be a number, not None; leave the name out instead")
    return checked
