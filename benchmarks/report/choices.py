"""The tables that help to choose a recipe: what `auto` picks, and what the filters gain and cost."""

from collections.abc import Callable

from benchmarks.report.results import Result, Row, rate, table
from shardpress.engine.auto import PREFERENCES

CHAINS = ("none", "shuffle", "bitshuffle", "delta", "delta+shuffle", "delta+bitshuffle")
ITEMS = {
    "Items of 1 byte": ("uint8", 0),
    "2 bytes": ("uint16", 0),
    "4 bytes": ("uint32", 0),
    "8 bytes": ("uint64", 0),
    "8 bytes, phase 3": ("uint64", 3),
}
BEHIND_A_HEADER = "header + "


def auto() -> str:
    result = Result.load("auto")

    def cell(rows: list[Row]) -> str:
        return "".join(f"{row['ratio']:.2f} at {rate(row['encode'])}" for row in rows)

    def cells(file: str) -> list[str]:
        densest = result.one(file=file, prefer="ratio")
        name, _, level = densest["choice"].partition(" ")
        return [
            file,
            *(cell(result.where(file=file, prefer=prefer)) for prefer in PREFERENCES),
            f"`{name}` {level}".strip(),
            f"{densest['best_ratio']:.2f}",
            cell(result.where(file=BEHIND_A_HEADER + file, prefer="ratio")),
        ]

    header = ["File", *(f"`{prefer}`" for prefer in PREFERENCES), "Its choice", "Best", "Behind a header"]
    return table(header, [cells(file) for file in result.values("file") if not file.startswith(BEHIND_A_HEADER)])


def filter_ratios() -> str:
    result = Result.load("filters")
    rows = [
        [file, *(" / ".join(f"{row[chain]:.2f}" for row in result.where(file=file)) for chain in CHAINS)]
        for file in result.values("file")
    ]
    codecs = " / ".join(f"`{codec}`" for codec in result.values("codec"))
    chains = ["No filter", *(f"`{chain.replace('+', '`, `')}`" for chain in CHAINS[1:])]
    return table([f"Ratio with {codecs}", *chains], rows)


def filter_rates() -> str:
    rows = []
    for place, name in {"the GPU": "filters", "one core": "filters-on-cpu"}.items():
        result = Result.load(name)
        copy, *filters = result.values("filter")
        for step in filters:
            found = (result.one(filter=step, dtype=dtype, phase=phase) for dtype, phase in ITEMS.values())
            rows.append([f"`{step}` on {place}", *(f"{rate(row['apply'])} / {rate(row['undo'])}" for row in found)])
        rows.append([f"A copy on {place}", rate(result.one(filter=copy)["apply"]), *[""] * (len(ITEMS) - 1)])
    return table(["GB/s, applying / undoing", *ITEMS], rows)


TABLES: dict[str, Callable[[], str]] = {make.__name__: make for make in (auto, filter_ratios, filter_rates)}
