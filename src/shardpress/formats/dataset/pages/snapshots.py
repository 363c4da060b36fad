"""Snapshots, and the pages that list all but the latest."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from shardpress.formats.dataset.pages.page import ENTRIES, Node, Page, count_rows, dump_pages, parse_pages
from shardpress.formats.dataset.pages.reader import check_keys
from shardpress.untrusted import count_field, dump_json, field, list_field, require

UNNAMED = "initial"  # the name of a dataset's first snapshot, if the job that wrote it gave none
MAX_NAME_LENGTH = 255


@dataclass(frozen=True)
class Snapshot:
    name: str
    generation: int
    """Of the commit that made it. It orders the snapshots, and tells one from a later one of its name."""
    time_ns: int
    size: int
    """Of all its entries."""
    added_size: int
    """Of the shards and pages that were written for it."""
    attrs: dict[str, Any]
    entry_pages: list[Page]
    sources: str = ""
    """A digest of the paths that it was made of, by which the next snapshot of those paths finds it."""

    @property
    def entry_count(self) -> int:
        return count_rows(self.entry_pages)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"entry_pages": dump_pages(self.entry_pages)}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        require(is_name(name := field(record, "name", str)), "a snapshot has no valid name")
        generation, time_ns, size, added_size = (
            count_field(record, key) for key in ("generation", "time_ns", "size", "added_size")
        )
        attrs, pages = field(record, "attrs", dict), parse_pages(record, "entry_pages", ENTRIES)
        return cls(name, generation, time_ns, size, added_size, attrs, pages, field(record, "sources", str))


def is_name(name: object) -> bool:
    return (
        isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name == name.strip() and not _has_control(name)
    )


def _has_control(name: str) -> bool:
    """Whether the name has a control character. `str.isprintable` would depend on Python's version of Unicode."""
    return bool(re.search("[\\x00-\\x1f\\x7f-\\x9f\\ud800-\\udfff]", name))


def dump(snapshots: Sequence[Snapshot]) -> tuple[bytes, int]:
    return dump_json({"snapshots": [snapshot.to_dict() for snapshot in snapshots]}), snapshots[0].generation


def parse_sources(node: Node, record: dict[str, Any]) -> dict[str, str]:
    """Return each snapshot's `sources` by its name. That takes a fraction of the time of checking all its fields."""
    rows = list_field(record, "snapshots", dict, node.page.rows)
    return {field(row, "name", str): field(row, "sources", str) for row in rows}


def parse(node: Node, latest: Snapshot, record: dict[str, Any]) -> list[Snapshot]:
    snapshots = list(map(Snapshot.from_dict, list_field(record, "snapshots", dict, node.page.rows)))
    pairs = itertools.pairwise([*snapshots, latest])
    require(all(a.generation < b.generation for a, b in pairs), "its rows are out of order")
    check_keys(node, snapshots[0].generation, snapshots[-1].generation)
    return snapshots
