"""The page's tables. `Markup.format` escapes all that is not itself markup, so users' text stays text."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence

from markupsafe import Markup

from shardpress.cluster.scheduler.event_log import EventLog
from shardpress.display import format_duration, format_rate, printable
from shardpress.engine.progress import DONE, Counts
from shardpress.engine.stages import STAGES
from shardpress.jobs.record import JobRecord
from shardpress.service.monitor.figures import Overview, WorkerFigures
from shardpress.sizes import format_size

JOBS_SHOWN = 100
ENDED_JOBS_SHOWN = 6
WORKERS_SHOWN = 512
EVENTS_SHOWN = 12

STYLE = """
:host { font: 13px/1.4 system-ui, sans-serif; color: #222 }
.bk-clearfix { width: 100% }
h2 { font-size: 14px; margin: 18px 0 4px }
h2 small, .quiet, .tile span { color: #666; font-weight: normal; font-size: 12px }
h2 small { float: right }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th { text-align: left; color: #666; font-weight: normal; font-size: 12px }
th, td { padding: 4px 22px 4px 0; border-bottom: 1px solid #e8e8e8; white-space: nowrap }
.wide { white-space: normal; overflow-wrap: anywhere; min-width: 140px; width: 100% }
.tiles { display: flex; gap: 12px; margin-top: 12px }
.tile { flex: 1; background: #f5f6f7; border-radius: 6px; padding: 8px 14px }
.tile b { display: block; font-size: 22px; font-weight: 600 }
.bar { display: inline-flex; width: 130px; height: 10px; margin-right: 8px; background: #e8e8e8; border-radius: 2px;
       overflow: hidden }
.swatch { display: inline-block; width: 10px; height: 10px; margin-right: 5px; border-radius: 2px }
small .swatch { margin-left: 12px }
.status { padding: 1px 8px; border-radius: 9px; color: white }
.running { background: #1f6fc5 } .done { background: #2e7d4f } .failed, .error { background: #c0392b }
.queued, .cancelled { background: #757575 } .retry { background: #b26a00 }
.read { background: #0072b2 } .upload { background: #56b4e9 } .kernel { background: #009e73 }
.download { background: #e69f00 } .write { background: #d55e00 }
"""


def headlines(overview: Overview) -> str:
    statuses, event_log = Counter(job.status for job in overview.jobs), overview.event_log
    tiles = {
        "Throughput": format_rate(sum(worker.rate for worker in overview.workers)),
        "Jobs running": statuses["running"],
        "Queued": statuses["queued"],
        "Done": event_log.endings["done"],
        "Retries": event_log.retries,
        "Errors": event_log.errors,
    }
    cells = (Markup('<div class="tile"><span>{}</span><b>{}</b></div>').format(*tile) for tile in tiles.items())
    return str(Markup('<div class="tiles">{}</div>').format(Markup().join(cells)))


def jobs(records: list[JobRecord]) -> str:
    active = sorted((job for job in records if not job.has_ended), key=lambda job: job.status != "running")
    shown = active[:JOBS_SHOWN] + [job for job in reversed(records) if job.has_ended][:ENDED_JOBS_SHOWN]
    legend = Markup().join(Markup('<i class="swatch {0}"></i>{0}').format(stage) for stage in STAGES)
    heads = ("Job", "Kind", "Dataset", "Status", "Progress", "Rate", "Ratio", "Time left", "Retries", "Time per stage")
    return _table("Jobs", heads, map(_job_row, shown), "No jobs yet.", legend)


def workers(colored: list[tuple[WorkerFigures, str]]) -> str:
    heads = ("Worker", "Device", "Rate", "Handled", "GPU use", "GPU memory", "Time per stage, last 30 s")
    return _table("Workers", heads, (_worker_row(*item) for item in colored[:WORKERS_SHOWN]), "No workers.")


def events(event_log: EventLog) -> str:
    rows = (
        (
            time.strftime("%b %d %H:%M:%S", time.localtime(event.time)),
            _badge(event.kind),
            event.subject,
            _Wide(event.text),
        )
        for event in list(reversed(event_log.events))[:EVENTS_SHOWN]
    )
    return _table("Retries and errors", ("Time", "", "Where", "What"), rows, "None.")


class _Wide(str):
    """Text that may wrap."""


def _job_row(job: JobRecord) -> Sequence[object]:
    progress, left = job.progress, job.seconds_left
    amount = "" if progress.total is None else f"{progress.fraction:.0%} of {format_size(progress.total)}"
    return (
        job.id,
        job.kind,
        _Wide(job.dataset),
        _badge(job.status),
        _bar([(job.status, progress.fraction)], amount or ("planning" if job.status == "running" else "")),
        format_rate(progress.rate) if progress.done else "",
        f"{progress.ratio:.2f}" if progress.ratio else "",
        "" if left is None else format_duration(left),
        job.retries or "",
        _stage_bar(job.stage_seconds),
    )


def _worker_row(figures: WorkerFigures, color: str) -> Sequence[object]:
    gpu, problem, devices = figures.gpu, figures.worker.problem, figures.worker.heartbeat.get("devices", [])
    return (
        Markup('<i class="swatch" style="background: {}"></i>{}').format(color, printable(figures.name)),
        _Wide(f"It {problem}" if problem else ", ".join(devices) or "not used yet"),
        format_rate(figures.rate),
        format_size(int(figures.totals.get(DONE, 0))),
        f"{gpu.use:.0%}" if gpu else "",
        f"{format_size(gpu.used_nbytes)} of {format_size(gpu.total_nbytes)}" if gpu else "",
        _stage_bar(figures.recent_stage_seconds()),
    )


def _stage_bar(seconds: Counts) -> Markup:
    if not (total := sum(seconds.values())):
        return Markup()
    longest = max(seconds, key=seconds.__getitem__)
    return _bar([(stage, seconds[stage] / total) for stage in STAGES], f"{longest} {seconds[longest] / total:.0%}")


def _bar(shares: list[tuple[str, float]], caption: str) -> Markup:
    part = Markup('<i class="{0}" style="width: {1:.1%}" title="{0} {1:.0%}"></i>')
    return Markup('<span class="bar">{}</span>{}').format(Markup().join(part.format(*s) for s in shares), caption)


def _badge(status: str) -> Markup:
    return Markup('<span class="status {0}">{0}</span>').format(status)


def _table(title: str, heads: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str, note: str = "") -> str:
    body = Markup().join(Markup("<tr>{}</tr>").format(Markup().join(map(_cell, cells))) for cells in rows)
    head = Markup().join(Markup("<th>{}</th>").format(text) for text in heads)
    table = Markup("<table><tr>{}</tr>{}</table>").format(head, body)
    content = table if body else Markup('<div class="quiet">{}</div>').format(if_empty)
    return str(Markup("<h2>{}<small>{}</small></h2>{}").format(title, note, content))


def _cell(value: object) -> Markup:
    text = value if isinstance(value, Markup) else printable(str(value))
    return Markup('<td class="wide">{}</td>' if isinstance(value, _Wide) else "<td>{}</td>").format(text)
