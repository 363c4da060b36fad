"""Jobs and their reports as lines of text, which `show` makes printable."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from shardpress.cli.phrases import counted, describe_bound, in_columns, moment
from shardpress.cuda.device import HOST
from shardpress.display import format_duration, format_rate, readable
from shardpress.engine.auto import AUTO
from shardpress.formats.dataset.layout import SHARD, SHARDS
from shardpress.jobs.record import JobRecord
from shardpress.jobs.reports import (
    CompressReport,
    Damage,
    DiffReport,
    FileReadReport,
    PruneReport,
    RepairReport,
    Report,
    RestoreReport,
    VerifyReport,
    ZarrWriteReport,
)
from shardpress.sizes import format_size

LISTED_ITEMS = 20
LISTED_LOSSES = 5  # for each damaged file, since one chunk may hold a thousand small ones


def timing_of(report: Report) -> str:
    devices = f" on {', '.join(report.devices)}" if report.devices else ""
    rate = format_rate(report.size / report.seconds)
    return f"{report.seconds:.{2 if report.seconds < 1 else 1}f} s ({rate}){devices}"


def describe_report(report: Report) -> Iterator[str]:
    timing = timing_of(report)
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
        if report.streamed_size and report.devices != [HOST.label]:  # it explains why a GPU did not do it all
            share = "All of it" if report.streamed_size == report.size else format_size(report.streamed_size)
            yield f"{share} is one long stream, which a library decoded on the CPU"


def _describe_dataset_job(report: Report, timing: str) -> Iterator[str]:
    amount = f"{counted(report.entries, 'entry', 'entries')}, {format_size(report.size)}"
    if isinstance(report, CompressReport):
        shard = "shard" if report.lossy or report.codec == AUTO else f"{report.codec} shard"  # those mix codecs
        shard = f"new {shard}" if report.snapshot else shard
        shards = counted(report.shards, shard, f"{shard}s")
        result = f"{format_size(report.stored_size)} (ratio {report.ratio:.2f})"
        if report.was_done:
            yield f"Already done: an identical job compressed {amount} to {result}; checked in {timing}"
        elif report.snapshot:
            unread = f"; {counted(report.unchanged_files, 'file', 'files')} unchanged" if report.unchanged_files else ""
            yield f"Snapshot {report.snapshot}: {amount}{unread}; stored {format_size(report.stored_size)} in {timing}"
        else:
            yield f"Compressed {amount} to {result} in {timing}"
        kept = f", {report.kept_shards:,} kept from an earlier attempt" if report.kept_shards else ""
        yield f"Dataset: {report.dataset} ({shards}{'' if report.was_done else kept})"
        yield from _describe_privacy(report)
        if report.lossy:
            yield f"Lossy: {describe_bound(report.to_dict())}"
        yield from _some([f"Not stored: {item.name}: {item.problem}" for item in report.skipped])
    elif isinstance(report, PruneReport):
        yield from _describe_pruning(report, amount)
    elif isinstance(report, DiffReport):
        marks = {"+": report.added, "-": report.removed, "M": report.changed, "U": report.touched}
        yield from (f"{mark} {name}" for name, mark in sorted((name, mark) for mark in marks for name in marks[mark]))
        counts = zip(marks.values(), ("added", "removed", "changed", "with other times or attributes"), strict=True)
        yield f"From {report.old} to {report.new}: " + ", ".join(f"{len(names):,} {what}" for names, what in counts)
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
            yield f"The sources match, {how}: {counted(report.compared, 'entry', 'entries')} compared"
    else:
        done = "Wrote" if isinstance(report, ZarrWriteReport) else "Loaded"
        yield f"{done} {counted(report.entries, 'array', 'arrays')}, {format_size(report.size)} in {timing}"


def _describe_pruning(report: PruneReport, amount: str) -> Iterator[str]:
    def said(would: str, did: str) -> str:
        return would if report.dry_run else did

    snapshots = counted(len(report.snapshots), "snapshot", "snapshots")
    if report.removed:
        yield from _some([f"{said('Would remove', 'Removed')}: {name}" for name in report.removed])
        yield f"{said('Would take', 'Took')} {amount} out of {snapshots}"
        yield from _some(
            [f"Some of those bytes stay, since another entry holds them: {name}" for name in report.shared]
        )
    else:
        yield from _some(
            [f"{said('Would forget', 'Forgot')}: {name}" for name in report.snapshots] or ["Nothing to forget"]
        )
        yield from _some(
            [f"Forgotten bytes stay, since an entry is coded against them: {name}" for name in report.shared]
        )
    if report.snapshots or report.deleted_shards or report.rewritten_shards:
        shards = f"{report.deleted_shards:,} deleted, {report.rewritten_shards:,} rewritten"
        yield f"{said('Would free about', 'Freed')} {format_size(max(report.freed_size, 0))} of shards: {shards}"


def _describe_privacy(report: CompressReport) -> Iterator[str]:
    if report.private_to:
        readers = "its owner and group" if report.private_to == "group" else "its owner"
        yield f"Made private: only {readers} can read it, as with {report.private_like}"


def _describe_damage(damage: list[Damage]) -> Iterator[str]:
    for item in damage:
        yield f"Damaged: {item.file}: {item.problem}"
        losses = [f"  cannot be read: {lost.entry}, bytes {lost.start} to {lost.end - 1}" for lost in item.ranges]
        yield from _some(losses, LISTED_LOSSES)
        yield from _some([f"  also hurts the snapshot {name}" for name in item.snapshots])
        if item.loses_unlisted_entries:
            yield "  the entries that it lists are lost"
        elif not (item.entries or item.snapshots):
            yield "  no entry is affected"


def with_short_shard_names(message: str, report: Report) -> str:
    """Shorten the names that the report has given in full, to patterns that a shell expands to them."""
    for item in getattr(report, "damage", ()):
        if SHARD.fullmatch(item.file):
            message = message.replace(item.file, f"{SHARDS}/*-{item.file.rpartition('-')[2]}")
    return message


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
    """Yield a table, with a job's error or else its first warning below its row."""
    header, *rows = _job_table(records)
    yield header
    for record, row in zip(records, rows, strict=True):
        yield row
        more = f" (and {len(record.warnings) - 1:,} more)" if len(record.warnings) > 1 else ""
        if record.error or record.warnings:
            yield readable(f"  error: {record.error}" if record.error else f"  warning: {record.warnings[0]}{more}")


def _job_table(records: list[JobRecord]) -> Iterator[str]:
    rows = [("JOB", "SUBMITTED", "STATUS", "KIND", "PROGRESS", "DATASET")]
    rows += [
        (job.id, moment(job.submitted), job.status, job.kind, job.describe_progress(), job.dataset) for job in records
    ]
    return in_columns(rows)


def describe_job(record: JobRecord) -> Iterator[str]:
    yield from _job_table([record])
    yield from (f"Source: {name}" for name in record.sources)
    if more := record.source_count - len(record.sources):
        yield f"  and {more:,} more"
    yield "Settings: " + "; ".join(f"{name.replace('_', '-')} {value}" for name, value in record.settings.items())
    if record.end_time:
        duration = format_duration(record.end_time - record.submitted)
        yield f"Ended: {moment(record.end_time)}, {duration} after it was submitted"
    if record.retry_of:
        yield f"Retry of: {record.retry_of}"
    if record.restarts:
        yield f"Restarts of the service: {record.restarts:,}"
    if total := sum(record.stage_seconds.values()):
        yield "Time per stage: " + ", ".join(
            f"{name} {part / total:.0%}" for name, part in record.stage_seconds.items()
        )
    if record.retries:
        yield f"Retries: {record.retries:,}"
    yield from _some([f"Warning: {readable(warning)}" for warning in record.warnings])
    if record.error:
        yield f"Error: {readable(record.error)}"


def _some(lines: list[str], most: int = LISTED_ITEMS) -> list[str]:
    more = len(lines) - most
    return lines[:most] + ([f"  and {more:,} more; --json lists them all"] if more > 0 else [])
