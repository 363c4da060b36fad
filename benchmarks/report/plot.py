"""The README's figures as bars. It needs matplotlib."""

import hashlib

from benchmarks.report.headlines import every_headline
from benchmarks.report.results import REPOSITORY

PATH = REPOSITORY / "docs" / "headlines.svg"
OURS, THEIRS = "#0072b2", "#b0b0b0"
BAR_HEIGHT = 0.38


def stamp() -> str:
    """The picture holds it, so that a test can tell whether that is current without drawing it."""
    return hashlib.sha256(repr(every_headline()).encode()).hexdigest()


def draw() -> None:
    import matplotlib
    from matplotlib.figure import Figure

    lines, figure = every_headline(), Figure(figsize=(9, 4), layout="constrained")
    panel, places = figure.subplots(), range(len(lines))
    for shift, colour, bars in (
        (-BAR_HEIGHT / 2, OURS, [("shardpress", line.seconds) for line in lines]),
        (BAR_HEIGHT / 2, THEIRS, [(line.peer, line.peer_seconds) for line in lines]),
    ):
        drawn = panel.barh([place + shift for place in places], [own for _, own in bars], BAR_HEIGHT, color=colour)
        panel.bar_label(drawn, [f"{seconds:.2f}  {tool}" for tool, seconds in bars], padding=3, fontsize=8)
    panel.set_yticks(places, [line.job for line in lines])
    panel.set(xlabel="Seconds; shorter is better", ylim=(len(lines) - 0.5, -0.5))
    panel.margins(x=0.15)
    panel.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": PATH.name}):
        figure.savefig(PATH, metadata={"Date": None, "Creator": None, "Identifier": stamp()})
