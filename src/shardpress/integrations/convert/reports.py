"""What `convert` says when it ends. The fields are also those of `--json`."""

from dataclasses import dataclass

from shardpress.jobs.reports import Report


@dataclass(frozen=True, kw_only=True)
class VariableReport:
    name: str
    """With its group's path before it."""
    is_coordinate: bool
    dtype: str
    shape: list[int]
    size: int
    """In the inputs, once decompressed. Packed integers count as they are, and not as their floats."""
    stored_size: int
    ratio: float
    error_bound: float | None
    """As its attributes record it: absolute also for `range_error`, and with any earlier loss added."""
    relative_error: float | None
    largest_error: float
    """The largest absolute difference between the inputs and what was read back."""


@dataclass(frozen=True, kw_only=True)
class ConvertReport(Report):
    """What a conversion wrote. `entries` counts the variables, and `format` is "dataset" or "zarr"."""

    inputs: list[str]
    stored_size: int
    ratio: float
    variables: list[VariableReport]
