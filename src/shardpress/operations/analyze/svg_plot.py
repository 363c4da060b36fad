"""Ratio against error as a picture, with a line for each variable and both axes in logarithms."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from shardpress.display import printable
from shardpress.operations.analyze.curves import RANGE_ERRORS, Curve

LEFT, TOP, WIDTH, HEIGHT, BOTTOM, LEGEND_WIDTH = 70, 20, 520, 360, 60, 330
LINE_HEIGHT, MOST_LABEL_LENGTH = 20, 40
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # which the colour-blind can tell apart
DASHES = ("none", "7 3", "2 3")
LEAST_POWER, MOST_POWER = (math.log10(pick(RANGE_ERRORS)) for pick in (min, max))


def svg_of(curves: Sequence[Curve]) -> str:
    decades = max(math.ceil(math.log10(max(point.ratio for curve in curves for point in curve.points))), 1)
    width, height = LEFT + WIDTH + LEGEND_WIDTH, TOP + max(HEIGHT + BOTTOM, LINE_HEIGHT * (len(curves) + 1))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' font-family="sans-serif" font-size="13">',
        "<title>Ratio against error bound</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        *_axes(decades),
        *(part for number, curve in enumerate(curves) for part in _line(curve, number, decades)),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _x(range_error: float) -> float:
    return round(LEFT + WIDTH * (math.log10(range_error) - LEAST_POWER) / (MOST_POWER - LEAST_POWER), 1)


def _y(ratio: float, decades: int) -> float:
    return round(TOP + HEIGHT * (1 - math.log10(max(ratio, 1)) / decades), 1)


def _axes(decades: int) -> Iterator[str]:
    for share in RANGE_ERRORS:
        yield f'<path d="M{_x(share)} {TOP}v{HEIGHT}" stroke="#ddd"/>'
        yield f'<text x="{_x(share)}" y="{TOP + HEIGHT + 20}" text-anchor="middle">{share:.0e}</text>'
    for ratio in [*(step * 10**power for power in range(decades) for step in (1, 2, 5)), 10**decades]:
        yield f'<path d="M{LEFT} {_y(ratio, decades)}h{WIDTH}" stroke="#ddd"/>'
        yield f'<text x="{LEFT - 8}" y="{_y(ratio, decades)}" dy="4" text-anchor="end">{ratio}</text>'
    middle = 'text-anchor="middle"'
    yield f'<text x="{LEFT + WIDTH // 2}" y="{TOP + HEIGHT + 45}" {middle}>Error bound, as a share of the range</text>'
    yield f'<text transform="translate(16 {TOP + HEIGHT // 2}) rotate(-90)" {middle}>Ratio</text>'


def _line(curve: Curve, number: int, decades: int) -> Iterator[str]:
    colour, dashes = COLOURS[number % len(COLOURS)], DASHES[number // len(COLOURS) % len(DASHES)]
    pen = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
    places = [(_x(point.range_error), _y(point.ratio, decades)) for point in curve.points]
    yield f'<polyline points="{" ".join(f"{x},{y}" for x, y in places)}" {pen}/>'
    for (x, y), point in zip(places, curve.points, strict=True):
        hint = _text(f"{curve.title}: ratio {point.ratio:.1f} within {point.error_bound:g} {curve.units or ''}")
        yield f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"><title>{hint}</title></circle>'
    x, y = LEFT + WIDTH + 25, TOP + 10 + LINE_HEIGHT * number
    label = curve.title if len(curve.title) <= MOST_LABEL_LENGTH else f"...{curve.title[3 - MOST_LABEL_LENGTH :]}"
    yield f'<path d="M{x} {y}h24" {pen}/><text x="{x + 30}" y="{y + 4}">{_text(label)}</text>'


def _text(text: str) -> str:
    return escape(printable(text.strip()))
