"""Comparing a block of a variable with what was read back. A GPU vouches for it, or else the host explains."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardpress.arrays.interchange import view_of
from shardpress.arrays.view import Box, shape_of, slices_of
from shardpress.codecs.primitives.deviation import deviation
from shardpress.cuda.device import HOST, Array, is_on_gpu
from shardpress.cuda.discovery import device_of
from shardpress.formats.xarray.values import dump_value
from shardpress.sources.xarray.losses import Loss

STEP_ITEMS = 1 << 16  # bounds the temporary arrays


class Finding(NamedTuple):
    largest_error: float = 0.0
    """Among the finite values of a lossy variable."""
    faults: int = 0
    first: tuple[tuple[int, ...], str] | None = None
    """The index of the first value that fails, and what is wrong with it."""

    @staticmethod
    def joined(findings: Iterable["Finding"]) -> "Finding":
        errors, faults, firsts = zip(Finding(), *findings, strict=True)
        return Finding(max(errors), sum(faults), min(filter(None, firsts), default=None))

    @property
    def problem(self) -> str | None:
        if self.first is None:
            return None
        more = f"; {self.faults:,} values fail in all" if self.faults > 1 else ""
        return f"at {list(self.first[0])}, {self.first[1]}{more}"


@dataclass(frozen=True)
class Check:
    """What one stored variable must meet. It can be pickled."""

    stored: Any
    """xarray's lazy variable."""
    allowed: Loss
    fill_values: tuple[float, ...]
    is_decoded: bool
    """Whether xarray has made the NaNs, whose bits then mean nothing."""

    def of_block(self, box: Box, original: Array) -> Finding:
        part = self.stored[slices_of(box)]
        pair = [original, part.data if part.dtype.kind in "biufc" else part.values]
        device = next((device_of(own) for own in pair if is_on_gpu(own)), HOST)
        with device.activate():
            if device is not HOST and pair[0].dtype == pair[1].dtype:
                before, after = (view_of(own if is_on_gpu(own) else device.from_host(own)) for own in pair)
                if (largest := deviation(before, after, *self.allowed, self.fill_values)) is not None:
                    return Finding(largest)
            return self._on_host(box, *(device.to_host(own) if is_on_gpu(own) else np.asarray(own) for own in pair))

    def _on_host(self, box: Box, *pair: Array) -> Finding:
        before, after = (
            own.ravel() if own.dtype.isnative else own.astype(own.dtype.newbyteorder("=")).ravel() for own in pair
        )
        steps = (slice(at, at + STEP_ITEMS) for at in range(0, before.size, STEP_ITEMS))
        with np.errstate(all="ignore"):
            return Finding.joined(self._of_items(box, step.start, before[step], after[step]) for step in steps)

    def _of_items(self, box: Box, start: int, before: Array, after: Array) -> Finding:
        largest, fails = self._beyond_bound(before, after) if self.allowed else (0.0, self._unequal(before, after))
        if not fails.any():
            return Finding(largest)
        at = int(fails.argmax())
        index = (axis[own] for axis, own in zip(box, np.unravel_index(start + at, shape_of(box)), strict=True))
        old, new = before[at], after[at]
        rule = "it must be exact"
        if self.allowed and np.isfinite(old) and not {float(old), float(new)} & set(self.fill_values):
            rule = f"its bound is {self.allowed.error_bound + self.allowed.relative_error * abs(float(old)):.6g}"
        problem = f"the source has {str(old)[:80]} and what is stored {str(new)[:80]}, but {rule}"
        return Finding(largest, int(fails.sum()), (tuple(index), problem))

    def _beyond_bound(self, before: Array, after: Array) -> tuple[float, Array]:
        errors, is_finite = after.astype(np.float64), np.isfinite(before)
        errors -= before
        np.abs(errors, out=errors)
        bound, share = self.allowed
        fails = ~(errors <= (bound + share * np.abs(before.astype(np.float64)) if share else bound))
        if not is_finite.all():
            fails = np.where(is_finite, fails, (before != after) & ~(np.isnan(before) & np.isnan(after)))
        for fill_value in self.fill_values:
            fails |= (before == fill_value) != (after == fill_value)
        if not np.isfinite(largest := float(errors.max())):
            largest = float(np.where(np.isfinite(errors), errors, 0.0).max())
        return largest, fails

    def _unequal(self, before: Array, after: Array) -> Array:
        if {before.dtype.kind, after.dtype.kind} & set("OTU"):
            return np.array([_plain(old) != _plain(new) for old, new in zip(before, after, strict=True)])
        if before.dtype != after.dtype or (self.is_decoded and before.dtype.kind in "fc"):
            return (before != after) & ((before == before) | (after == after))
        if before.dtype.itemsize in (1, 2, 4, 8) and not before.dtype.fields:
            return before.view(f"u{before.dtype.itemsize}") != after.view(f"u{after.dtype.itemsize}")
        if before.dtype.fields:  # the bytes between fields hold anything
            return np.any([self._unequal_field(before[name], after[name]) for name in before.dtype.names], axis=0)
        return (before.view(np.uint8) != after.view(np.uint8)).reshape(before.size, -1).any(axis=1)

    def _unequal_field(self, before: Array, after: Array) -> Array:
        return self._unequal(before.ravel(), after.ravel()).reshape(len(before), -1).any(axis=1)


def _plain(item: Any) -> Any:
    return str(item) if isinstance(item, str) else dump_value(item)
