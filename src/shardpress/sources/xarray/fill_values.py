"""Choosing the one fill value that a lossy codec is told of, for a variable that may declare several."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.bitpack.loss import CUSTOMARY_FILL_VALUES
from shardpress.sources.xarray import kinds

HUGE = 1e20  # no real value is near enough to be rounded to a customary fill value of this size


def to_protect(variable: Any, given: float | None, option: str, bound: float) -> list[float]:
    """Return the fill values that the codec must keep and avoid. It can do that for only one.

    Those in the encoding are NaN by now, and the first is what a writer will put in their place.
    """
    settings = (variable.attrs, {} if given is None else {"missing_value": given})
    declared = list(dict.fromkeys(value for own in settings for value in kinds.fill_values_in(own, variable.dtype)))
    if len(declared) < 2:
        return declared or kinds.fill_values_in(variable.encoding, variable.dtype)[:1]
    with np.errstate(over="ignore"):
        kept_anyway = np.array(CUSTOMARY_FILL_VALUES).astype(variable.dtype).tolist()
    at_risk = [value for value in declared if abs(value) < HUGE or abs(value) not in kept_anyway]
    if len(at_risk) > 1:
        found, near = _found_and_near(variable, declared, option, bound)
        at_risk = [value for value in at_risk if value in near or (value in found and abs(value) not in kept_anyway)]
    return at_risk or declared[:1]


def _found_and_near(variable: Any, fill_values: list[float], option: str, bound: float) -> tuple[set[float], ...]:
    """Read the variable. Return the fill values that it holds, and those that another value could be rounded to."""
    found, gaps, least, greatest = set(), dict.fromkeys(fill_values, math.inf), math.inf, -math.inf
    for block in _blocks_of(variable):
        is_fill = np.isin(block, fill_values)
        found |= set(np.unique(block[is_fill]).tolist())
        real = block[np.isfinite(block) & ~is_fill].astype(np.float64)
        least, greatest = float(real.min(initial=least)), float(real.max(initial=greatest))
        gaps = {value: float(np.abs(real - value).min(initial=gap)) for value, gap in gaps.items()}
    scale = {"error_bound": 1.0, "range_error": greatest - least, "relative_error": max(greatest, -least)}[option]
    return found, {value for value, gap in gaps.items() if gap <= bound * scale}


def _blocks_of(variable: Any) -> Iterator[NDArray[Any]]:
    from shardpress.sources.xarray.objects import in_blocks, is_unread, on_host

    variable = in_blocks(variable) if is_unread(variable) else variable
    blocks = (own.compute() for own in variable.data.blocks.ravel()) if variable.chunks else [variable.data]
    return map(on_host, blocks)
