"""Results as text. Whatever came from a user or a dataset goes through `printable`."""

import json
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from shardpress.coordinator.reports import CompressReport, Damage, Report, RestoreReport, VerifyReport
from shardpress.dataset.entries import FILE, FOLDER, SYMLINK, Entry
from shardpress.sizes import format_size

LISTED_ITEMS = 20
TYPE_BITS = {FILE: stat.S_IFREG, FOLDER: stat.S_IFDIR, SYMLINK: stat.S_IFLNK}


def printable(text: str) -> str:
    """Control characters, and bytes that are not UTF-8, become escapes."""
    return text if text.isprintable() else "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    is_raw_byte = "\udc80" <= char <= "\udcff"
    return f"\\x{ord(char) & 0xFF:02x}" if is_raw_byte else repr(char)[1:-1]


def describe_report(report: Report) -> Iterator[str]:
    amount = f"{_count(report.entries, 'entry', 'entries')}, {format_size(report.size)}"
    effort = f"{report.seconds:.1f} s ({format_rate(report.size / report.seconds)}) on {', '.join(report.devices)}"
    if isinstance(report, CompressReport):
        shards = _count(report.shards, f"{report.codec} shard", f"{report.codec} shards")
        yield f"Compressed {amount} to {format_size(report.stored_size)} (ratio {report.ratio:.2f}) in {effort}"
        yield f"Dataset: {report.dataset} ({shards})"
    elif isinstance(report, RestoreReport):
        yield from _describe_damage(report.damage)
        yield f"Restored {amount} to {report.out} in {effort}"
    elif isinstance(report, VerifyReport):
        yield from _describe_damage(report.damage)
        yield from _some([f"Differs: {item.name}: {item.problem}" for item in report.differences])
        yield from _some([f"Stray, and not part of the dataset: {name}" for name in report.strays])
        if report.ok:
            yield f"Verified {amount} in {effort}"
        if report.ok and report.compared:
            yield f"The sources match, byte for byte: {_count(report.compared, 'entry', 'entries')} compared"


def _describe_damage(damage: list[Damage]) -> Iterator[str]:
    for item in damage:
        yield f"Damaged: {item.file}: {item.problem}"
        yield from _some([f"  cannot be read: {name}" for name in item.entries])
        if item.loses_unlisted_entries:
            yield "  the entries that it lists are lost"
        elif not item.entries:
            yield "  no entry is affected"


def describe_info(info: dict[str, Any]) -> Iterator[str]:
    recipes = [f"{item['codec']['name']}, chunks of {format_size(item['chunk_size'])}" for item in info["recipes"]]
    rows = {
        "Dataset": info["dataset"],
        "Format": f"version {info['version']}, generation {info['generation']}",
        "Entries": info["entries"],
        "Size": f"{format_size(info['size'])} ({info['size']} bytes)",
        "Stored": f"{format_size(info['stored_size'])} in {_count(info['shards'], 'shard', 'shards')}",
        "Ratio": f"{info['ratio']:.3f}",
        "Codec": "; ".join(recipes),
    }
    yield from (f"{label:<9}{value}" for label, value in rows.items())
    yield from (f"{'Attr':<9}{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in info["attrs"].items())


def describe_entry(entry: Entry) -> str:
    modified = "?"
    with suppress(OverflowError, OSError, ValueError):
        modified = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.mtime_ns // 10**9))
    ending = {FILE: "", FOLDER: "/", SYMLINK: f" -> {entry.target}"}[entry.kind]
    return f"{stat.filemode(TYPE_BITS[entry.kind] | entry.mode)} {entry.size:>14} {modified} {entry.name}{ending}"


def format_rate(bytes_per_second: float) -> str:
    return f"{bytes_per_second / 1e9:.2f} GB/s" if bytes_per_second >= 1e9 else f"{bytes_per_second / 1e6:.1f} MB/s"


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def _some(lines: list[str]) -> list[str]:
    more = len(lines) - LISTED_ITEMS
    return lines[:LISTED_ITEMS] + ([f"  and {more:,} more; --json lists them all"] if more > 0 else [])
