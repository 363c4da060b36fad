"""Puts the figures in `benchmarks/results` into the docs: python -m benchmarks.report

A page has `<!-- table: NAME -->` or `<!-- source: RESULT... -->`, and later `<!-- end -->`. What lies between is made
here: a table by the function of that name, or the commands and the hardware behind those results.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import (
    bounded,
    checkpoints,
    commands,
    file_system,
    frames,
    headlines,
    peers,
    science_data,
    service,
    snapshots,
    streams,
)
from benchmarks.report.results import REPOSITORY, sources

REGION = re.compile(r"(<!-- (table|source): ([\w -]+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)
TABLES = {
    name: make
    for module in (
        peers,
        frames,
        snapshots,
        streams,
        checkpoints,
        commands,
        service,
        file_system,
        science_data,
        bounded,
        headlines,
    )
    for name, make in module.TABLES.items()
}


def pages() -> Iterator[tuple[Path, str]]:
    """Each page, and the text that it should have."""
    for path in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]:
        yield path, REGION.sub(_filled, path.read_text())


def _filled(region: re.Match[str]) -> str:
    start, kind, name, old, end = region.groups()
    if "<!--" in old:
        raise ValueError(f"{start.strip()} has no end of its own")
    return f"{start}{TABLES[name]() if kind == 'table' else sources(name.split())}\n{end}"
