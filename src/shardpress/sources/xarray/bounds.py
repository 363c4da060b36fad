"""Choosing the variables that a bound applies to."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardpress.codecs.bitpack.loss import checked_bound, checked_fill_value
from shardpress.display import some_of
from shardpress.errors import UsageError, checked_flag
from shardpress.retry import warn
from shardpress.sources.xarray import kinds
from shardpress.sources.xarray.fill_values import to_protect
from shardpress.sources.xarray.losses import refuse_second_loss

BOUNDS = ("error_bound", "range_error", "relative_error")
BY_VARIABLE = (*BOUNDS, "fill_value")

ByVariable = float | Mapping[Any, float] | None
"""A number for all variables, or one for each name. The name `...` stands for all the others."""
Place = tuple[str, Hashable]
"""A group's path, which is empty for the root, and a variable's name."""


class Lossy(NamedTuple):
    variable: Any
    """What to store in the place of the given one: floats, whose encoding packs nothing. Its attributes are as before,
    until `losses.with_loss` adds the bound."""
    option: str
    """One of `BOUNDS`."""
    value: float
    fill_value: float | None
    """It must be kept, and no other value may become it."""


@dataclass(frozen=True, kw_only=True)
class VariableBounds:
    """The user's options. A name means that variable of every group, and a path such as "/a/t" only one."""

    error_bound: ByVariable = None
    range_error: ByVariable = None
    relative_error: ByVariable = None
    fill_value: ByVariable = None
    allow_second_loss: bool = False

    def lossy_in(self, dataset: Any) -> dict[Hashable, Lossy]:
        return {name: lossy for (_, name), lossy in self.lossy_among({"": dataset}).items()}

    def lossy_among(self, groups: Mapping[str, Any]) -> dict[Place, Lossy]:
        """Return the variables that take a bound. All others stay exact."""
        allows_second_loss = checked_flag(self.allow_second_loss, "allow_second_loss")
        bounds, fill_values = self._bounds(), _by_name(self.fill_value)
        if fill_values and not bounds:
            raise UsageError("fill_value is for data with an error bound; without one, all values are kept")
        _refuse_unknown([*bounds, *fill_values], groups)
        coordinates, chosen = kinds.coordinates_of(groups.values()), {}
        for group, dataset in groups.items():
            for name, variable in dataset.variables.items():
                key, what = _key_for(group, name, bounds), f"the variable {path_of(group, name)!r}"
                is_coordinate = name in dataset.coords or name in coordinates
                reason = "is a coordinate" if is_coordinate else kinds.why_exact(variable)
                if key not in bounds or (key is ... and (reason or kinds.looks_like_coordinate(group, name, variable))):
                    continue
                if reason:
                    raise UsageError(f"{what} {reason}, so it stays exact and takes no bound")
                if not allows_second_loss:
                    refuse_second_loss(variable.attrs, what)
                given = checked_fill_value(fill_values.get(_key_for(group, name, fill_values)))
                floats = kinds.as_floats(variable)
                protected = to_protect(floats, given, *bounds[key])
                if len(protected) < 2:
                    chosen[group, name] = Lossy(floats, *bounds[key], next(iter(protected), None))
                    continue
                problem = (
                    f"{what} has the fill values {protected[0]:g} and {protected[1]:g}, and a bound keeps only one"
                )
                if key is not ...:
                    raise UsageError(f"{problem}; leave it exact, or mask them first, as xarray.open_dataset does")
                warn(f"{problem}, so it stays exact")
        if bounds and not chosen:
            raise UsageError("the bound applies to nothing: coordinates, times and integers stay exact")
        return chosen

    def _bounds(self) -> dict[Any, tuple[str, float]]:
        bounds: dict[Any, tuple[str, float]] = {}
        for option in BOUNDS:
            for key, value in _by_name(getattr(self, option)).items():
                if key in bounds:
                    whose = "all variables" if key is ... else repr(key)
                    raise UsageError(f"both {bounds[key][0]} and {option} are given for {whose}; give one")
                what = option if key is ... else f"the {option} of {key!r}"
                if (bound := checked_bound(value, what)) is None or (option != "error_bound" and bound >= 1):
                    raise UsageError(f"{what} must be a number above 0{' and under 1' * bool(bound)}, not {value!r}")
                bounds[key] = option, bound
        return bounds


def options_for(lossy: Mapping[Any, Lossy]) -> dict[str, Any]:
    """Return the options of a call that give each of those names its bound and fill value."""
    options = {option: {name: own.value for name, own in lossy.items() if own.option == option} for option in BOUNDS}
    options["fill_value"] = {name: own.fill_value for name, own in lossy.items() if own.fill_value is not None}
    return {option: values or None for option, values in options.items()}


def path_of(group: str, name: Hashable) -> str:
    return f"{group}/{name}" if group else str(name)


def _by_name(given: ByVariable) -> Mapping[Any, float]:
    return {} if given is None else given if isinstance(given, Mapping) else {...: given}


def _keys_of(group: str, name: Hashable) -> list[Any]:
    """List what a user may call a variable, the most precise first."""
    return [f"/{path_of(group, name)}", *([path_of(group, name)] if group else []), name]


def _key_for(group: str, name: Hashable, given: Mapping[Any, Any]) -> Any:
    return next((key for key in _keys_of(group, name) if key in given), ...)


def _refuse_unknown(keys: list[Any], groups: Mapping[str, Any]) -> None:
    known = {key for group, dataset in groups.items() for name in dataset.variables for key in _keys_of(group, name)}
    for key in keys:
        if key is not ... and key not in known:
            names = list(dict.fromkeys(str(name) for dataset in groups.values() for name in dataset.data_vars))
            names.sort(key=lambda name: name.lower() != str(key).lower())
            raise UsageError(f"there is no variable {key!r}; the data variables are {some_of(names) or 'none'}")
