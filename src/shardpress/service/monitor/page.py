"""The Compression page: the tables of `tables.html`, and plots of the last minutes."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
from bokeh.document import Document
from bokeh.layouts import column, row
from bokeh.models import ColumnDataSource, CustomJSTickFormatter, Div, Range1d
from bokeh.palettes import Category10
from bokeh.plotting import figure

from shardpress.display import format_duration, format_rate, printable
from shardpress.engine.progress import DONE
from shardpress.engine.stages import STAGES
from shardpress.service.monitor.figures import KEPT_SAMPLES, Overview, Sample, WorkerFigures
from shardpress.sizes import format_size

REFRESH_MILLISECONDS = 1000
PLOTTED_WORKERS = 20
PLOT_HEIGHT = 220
SHORTEST_PLOT_SECONDS = 30
HEADROOM = 1.1
JOBS_SHOWN = 100
ENDED_JOBS_SHOWN = 6
WORKERS_SHOWN = 512
EVENTS_SHOWN = 12

_STYLE = Path(__file__).with_name("tables.css").read_text()
_jinja = jinja2.Environment(
    autoescape=True,
    finalize=lambda value: printable(value) if type(value) is str else value,  # markup is a subclass of str
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_jinja.globals.update(format_duration=format_duration, format_rate=format_rate, format_size=format_size)
_jinja.globals.update(DONE=DONE, STAGES=STAGES, percent=lambda share, digits=0: f"{share:.{digits}%}")
_jinja.globals.update(moment=lambda seconds: time.strftime("%b %d %H:%M:%S", time.localtime(seconds)))
tables: Any = _jinja.from_string(Path(__file__).with_name("tables.html").read_text()).module


class _Plot:
    """A line for each worker, in the colour that it has in the table."""

    def __init__(self, title: str, value: Callable[[Sample], float | None], *, top: float | None = None) -> None:
        self._value, self._top = value, top
        self._lines = ColumnDataSource({"xs": [], "ys": [], "color": []})
        self._x, self._y = Range1d(-SHORTEST_PLOT_SECONDS, 0), Range1d(0, top or 1)
        options: dict[str, Any] = {"title": title, "x_range": self._x, "y_range": self._y, "height": PLOT_HEIGHT}
        self.figure = figure(**options, sizing_mode="stretch_width", tools="", toolbar_location=None)
        self.figure.multi_line("xs", "ys", color="color", line_width=2, source=self._lines)
        self.figure.xaxis.formatter = CustomJSTickFormatter(code="return tick ? `${-tick} s ago` : 'now'")
        self.figure.axis.minor_tick_line_color = None
        self.figure.min_border_right = 20

    def update(self, colored: list[tuple[WorkerFigures, str]]) -> None:
        now, xs, ys, colors = time.time(), [], [], []
        for worker, color in colored:
            points = [(sample.time - now, y) for sample in worker.samples if (y := self._value(sample)) is not None]
            if points:
                xs.append([round(x, 1) for x, _ in points])
                ys.append([round(y, 4) for _, y in points])
                colors.append(color)
        self._lines.data = {"xs": xs, "ys": ys, "color": colors}
        self._x.start = max(min([-SHORTEST_PLOT_SECONDS, *(line[0] for line in xs)]), -KEPT_SAMPLES)
        self._y.end = self._top or HEADROOM * max(map(max, ys), default=0) or 1
        self.figure.visible = bool(xs) or self._top is None


def fill_document(document: Document, overview: Callable[[], Overview]) -> None:
    # Bokeh would read TeX between dollar signs in a name.
    above, below = (Div(sizing_mode="stretch_width", disable_math=True, stylesheets=[_STYLE]) for _ in range(2))
    plots = [
        _Plot("Throughput of each worker, decoded GB/s", lambda sample: sample.rate / 1e9),
        _Plot("GPU use, %", lambda sample: 100 * sample.gpu.use if sample.gpu else None, top=100),
        _Plot("GPU memory, %", lambda s: 100 * s.gpu.used_nbytes / s.gpu.total_nbytes if s.gpu else None, top=100),
    ]

    def update() -> None:
        now = overview()
        colored = list(zip(now.workers, itertools.cycle(Category10[10])))
        active = sorted((job for job in now.jobs if not job.has_ended), key=lambda job: job.status != "running")
        ended, events = [job for job in reversed(now.jobs) if job.has_ended], list(reversed(now.event_log.events))
        above.text = str(tables.headlines(*now) + tables.jobs(active[:JOBS_SHOWN] + ended[:ENDED_JOBS_SHOWN]))
        below.text = str(tables.workers(colored[:WORKERS_SHOWN]) + tables.events(events[:EVENTS_SHOWN]))
        for plot in plots:
            plot.update(colored[:PLOTTED_WORKERS])

    update()
    charts = row(*(plot.figure for plot in plots), sizing_mode="stretch_width", margin=(16, 0, 0, 0))
    document.add_root(column(above, charts, below, sizing_mode="stretch_width", margin=(0, 16, 16, 16)))
    document.add_periodic_callback(update, REFRESH_MILLISECONDS)
    document.title = "Dask: Compression"
