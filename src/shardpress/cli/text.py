"""Results as lines of text, which `show` makes printable."""

import json
import stat
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from shardpress.display import format_rate
from shardpress.engine.auto import AUTO
from shardpress.formats.dataset.entries import ARRAY, FOLDER, SYMLINK, Entry, layout_of
from shardpress.jobs.record import JobRecord
from shardpress.jobs.reports import (
    CompressReport,
    Damage,
    FileReadReport,
    RepairReport,
    Report,
    RestoreReport,
    VerifyReport,
    ZarrWriteReport,
)
from shardpress.sizes import format_size

LISTED_ITEMS = 20
TYPE_BITS = {FOLDER: stat.S_IFDIR, SYMLINK: stat.S_IFLNK}


def describe_report(report: Report) -> Iterator[str]:
    devices = f" on {', '.join(report.devices)}" if report.devices else ""
    timing = (
        f"{report.seconds:.{2 if report.seconds < 1 else 1}f} s ({format_rate(report.size / report.seconds)}){devices}"
    )
    return _describe_file_job(report, timing) if report.format == "file" else _describe_dataset_job(report, timing)


def _describe_file_job(report: Report, timing: str) -> Iterator[str]:
    """Describe a job on a single file, but not its damage, which the error's line names."""
    size = format_size(report.size)
    if isinstance(report, CompressReport):
        yield f"Compressed {size} to {format_size(report.stored_size)} (ratio {report.ratio:.2f}) in {timing}"
        yield f"File: {report.dataset} ({report.codec})"
        yield from _describe_privacy(report)
    elif isinstance(report, RestoreReport) and report.salvaged:
        yield f"Salvaged, up to the damage: {report.salvaged[0]}"
    elif isinstance(report, FileReadReport) and not report.damage:
        if isinstance(report, RestoreReport):
            yield f"Decompressed {size} of {report.codec} to {report.out} in {timing}"
        elif isinstance(report, VerifyReport):
            yield from (f"Differs: {item.name}: {item.problem}" for item in report.differences)
            if report.ok:
                yield f"Verified {size} of {report.codec} in {timing}"
            if report.ok and report.compared:
                yield "The source matches, byte for byte"
        if report.streamed_size:
            share = "All of it" if report.streamed_size == report.size else format_size(report.streamed_size)
            yield f"{share} is a dependent stream, which the CPU library decoded on one core"


def _describe_dataset_job(report: Report, timing: str) -> Iterator[str]:
    amount = f"{_count(report.entries, 'entry', 'entries')}, {format_size(report.size)}"
    if isinstance(report, CompressReport):
        shard = "shard" if report.lossy or report.codec == AUTO else f"{report.codec} shard"  # those mix codecs
        shards = _count(report.shards, shard, f"{shard}s")
        result = f"{format_size(report.stored_size)} (ratio {report.ratio:.2f})"
        if report.was_done:
            yield f"Already done: an identical job compressed {amount} to {result}; checked in {timing}"
        else:
            yield f"Compressed {amount} to {result} in {timing}"
        kept = f", {report.kept_shards:,} kept from an earlier attempt" if report.kept_shards else ""
        yield f"Dataset: {report.dataset} ({shards}{'' if report.was_done else kept})"
        yield from _describe_privacy(report)
        if report.lossy:
            yield f"Lossy: {_describe_bound(report.to_dict())}"
    elif isinstance(report, RestoreReport):
        yield from _describe_damage(report.damage)
        yield from _some([f"Salvaged, with zeros for what is lost: {name}" for name in report.salvaged])
        yield from _some([f"Not written: {item.name}: {item.problem}" for item in report.refused])
        yield f"Restored {amount} to {report.out} in {timing}"
        if report.lossy:
            yield "Lossy: the dataset holds floats within an error bound, which info shows"
    elif isinstance(report, RepairReport):
        yield from _some([f"Rebuilt: {name}" for name in report.repaired])
        yield from _describe_damage(report.damage)
        if report.ok:
            yield f"{'Repaired' if report.repaired else 'Nothing to repair'}: checked {amount} in {timing}"
    elif isinstance(report, VerifyReport):
        yield from _describe_damage(report.damage)
        yield from _some([f"Differs: {item.name}: {item.problem}" for item in report.differences])
        yield from _some([f"Stray, and not part of the dataset: {name}" for name in report.strays])
        if report.ok:
            yield f"Verified {amount} in {timing}"
        if report.ok and report.compared:
            how = "lossy floats within their bound and all else exactly" if report.lossy else "byte for byte"
            yield f"The sources match, {how}: {_count(report.compared, 'entry', 'entries')} compared"
    else:
        done = "Wrote" if isinstance(report, ZarrWriteReport) else "Loaded"
        yield f"{done} {_count(report.entries, 'array', 'arrays')}, {format_size(report.size)} in {timing}"


def _describe_privacy(report: CompressReport) -> Iterator[str]:
    if report.private_to:
        readers = "its owner and group" if report.private_to == "group" else "its owner"
        yield f"Made private: only {readers} can read it, as with {report.private_like}"


def _describe_damage(damage: list[Damage]) -> Iterator[str]:
    for item in damage:
        yield f"Damaged: {item.file}: {item.problem}"
        yield from _some(
            [f"  cannot be read: {lost.entry}, bytes {lost.start} to {lost.end - 1}" for lost in item.ranges]
        )
        if item.loses_unlisted_entries:
            yield "  the entries that it lists are lost"
        elif not item.entries:
            yield "  no entry is affected"


def describe_info(info: dict[str, Any]) -> Iterator[str]:
    rows = {
        "Dataset": info["dataset"],
        "Format": f"version {info['version']}, generation {info['generation']}",
        "Entries": info["entries"],
        "Size": f"{format_size(info['size'])} ({info['size']} bytes)",
        "Stored": f"{format_size(info['stored_size'])} in {_count(info['shards'], 'shard', 'shards')}",
        "Ratio": f"{info['ratio']:.3f}",
    }
    attrs = (("Attr", f"{key} = {json.dumps(value, ensure_ascii=False)}") for key, value in info["attrs"].items())
    return (f"{label:<9}{value}" for label, value in (*rows.items(), *_describe_codecs(info), *attrs))


def _describe_codecs(info: dict[str, Any]) -> Iterator[tuple[str, str]]:
    recipes = list(map(_describe_recipe, info["recipes"]))
    if info["prefer"]:
        yield "Codec", f"auto, prefer {info['prefer']}"
    has_numbers = any(recipe["filters"] or "dtype" in recipe["codec"]["options"] for recipe in info["recipes"])
    if info["recipe_totals"] and (info["prefer"] or (has_numbers and len(recipes) > 1)):
        for recipe, total in zip(recipes, info["recipe_totals"], strict=True):
            amount = f"{format_size(total['size'])} to {format_size(total['stored_size'])}"
            yield "Codec", f"{recipe}: {_count(total['shards'], 'shard', 'shards')}, {amount}"
    else:
        yield "Codec", "; ".join(recipes)
    bounds = (_describe_bound(recipe["codec"]["options"]) for recipe in info["recipes"])
    yield from (("Lossy", bound) for bound in dict.fromkeys(bounds) if bound)


def _describe_recipe(recipe: dict[str, Any]) -> str:
    steps = [*recipe["filters"], recipe["codec"]]
    options = {name: value for step in steps for name, value in step["options"].items() if value}
    details = [value if name == "dtype" else f"{name.replace('_', ' ')} {value}" for name, value in options.items()]
    names = " + ".join(step["name"] for step in steps)
    return ", ".join([names, *details, f"chunks of {format_size(recipe['chunk_size'])}"])


def _describe_bound(fields: dict[str, Any]) -> str:
    if bound := fields.get("error_bound"):
        return f"a float may differ from its original by up to {bound}"
    share = fields.get("relative_error")
    return f"a float may differ from its original by up to {share} times its magnitude" if share else ""


def describe_entry(entry: Entry) -> str:
    modified = "?"
    with suppress(OverflowError, OSError, ValueError):
        modified = _moment(entry.mtime_ns // 10**9)
    ending = {FOLDER: "/", SYMLINK: f" -> {entry.target}"}.get(entry.kind, "")
    if entry.kind == ARRAY:
        layout = layout_of(entry)
        ending = f"  {layout.dtype} {layout.shape}"
    mode = stat.filemode(TYPE_BITS.get(entry.kind, stat.S_IFREG) | entry.mode)
    return f"{mode} {entry.size:>14} {modified} {entry.name}{ending}"


def describe_service(facts: dict[str, Any]) -> Iterator[str]:
    devices = ", ".join(f"{count} on {label}" for label, count in Counter(facts["devices"]).items())
    rows = {
        "Scheduler": facts["address"],
        "Key": facts["key_file"] or "none: whoever reaches the port can run code as this account",
        "Workers": devices,
        "Dashboard": facts["dashboard"],
        "Metrics": facts["metrics"],
    }
    yield from (f"{label:<11}{value}" for label, value in rows.items() if value)
    yield f"Ready. Submit with --detach, or with --scheduler-file {facts['scheduler_file']}"


def describe_jobs(records: list[JobRecord]) -> Iterator[str]:
    rows = [("JOB", "SUBMITTED", "STATUS", "KIND", "PROGRESS", "DATASET")]
    rows += [
        (job.id, _moment(job.submitted), job.status, job.kind, job.describe_progress(), job.dataset) for job in records
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if records else [("No jobs",)]:
        yield "  ".join([*map(str.ljust, row[:-1], widths), row[-1]])


def describe_job(record: JobRecord) -> Iterator[str]:
    yield from describe_jobs([record])
    if total := sum(record.stage_seconds.values()):
        yield "Time per stage: " + ", ".join(
            f"{name} {part / total:.0%}" for name, part in record.stage_seconds.items()
        )
    if record.retries:
        yield f"Retries: {record.retries:,}"
    yield from _some([f"Warning: {warning}" for warning in record.warnings])
    if record.error:
        yield f"Error: {record.error}"


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def _some(lines: list[str]) -> list[str]:
    more = len(lines) - LISTED_ITEMS
    return lines[:LISTED_ITEMS] + ([f"  and {more:,} more; --json lists them all"] if more > 0 else [])
