"""Checking stored variables against the files, or the xarray object, that they came from."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from shardpress.display import some_of
from shardpress.errors import DamageError
from shardpress.integrations.convert.conversion import in_memory_or_blocks
from shardpress.integrations.convert.inputs import Sources
from shardpress.integrations.convert.measuring import measured
from shardpress.integrations.convert.places import Workplace
from shardpress.jobs.reports import Difference, VerifyReport
from shardpress.retry import warn
from shardpress.sources.xarray.bounds import path_of
from shardpress.sources.xarray.losses import Loss
from shardpress.sources.xarray.objects import XarrayGroups


def verified(
    open_stored: Callable[[str], XarrayGroups],
    location: str,
    against: Any,
    whole: VerifyReport | None,
    where: Workplace,
) -> VerifyReport:
    """Compare what was stored with its source, `against`.

    `whole` is the report of the check of every stored byte, which only a dataset has.
    """
    since = time.monotonic() - (whole.seconds if whole else 0)
    source = against.opened(where.place) if isinstance(against, Sources) else XarrayGroups.of(against)
    with where.for_size(source.nbytes) as where:
        stored = open_stored(where.place)
        _, problems, checked = measured(in_memory_or_blocks(source, where.room), stored, {}, location, where)
    variables, warnings = stored.variables, [*(whole.warnings if whole else ()), *checked.warnings]
    if unmatched := [path_of(*place) for place in variables.keys() - source.variables.keys()]:
        warnings.append(f"some variables have no source here, so were not compared: {some_of(sorted(unmatched))}")
        warn(warnings[-1])
    facts: dict[str, Any] = {
        "entries": len(variables),
        "size": stored.nbytes,
        "seconds": time.monotonic() - since,
        "devices": sorted({*(whole.devices if whole else ()), *checked.devices}),
        "warnings": warnings,
        "lossy": any(Loss.recorded_in(own.attrs) for own in variables.values()),
        "ok": not problems,
        "compared": len(source.variables),
        "differences": [Difference(path_of(*place), problem) for place, problem in problems.items()],
    }
    report = (
        replace(whole, **facts)
        if whole
        else VerifyReport(dataset=location, format="zarr", damage=[], strays=[], **facts)
    )
    if problems:
        names = some_of([difference.name for difference in report.differences])
        raise DamageError(f"{location!r} does not match its sources in {names}", report)
    return report
