"""Our figures, each paired with nvCOMP's from the same run."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.report.results import Result, Row

MEASURES = {"ratio": "Ratio", "encode": "Encode", "decode": "Decode", "decode_stock": "Decode of stock chunks"}


@dataclass(frozen=True)
class Comparison:
    file: str
    codec: str
    options: str
    ours: Row
    theirs: Row
    """Empty where nvCOMP has no mode for such items."""

    def lead(self, measure: str) -> float:
        return self.ours[measure] / self.theirs[measure]


def comparisons(name: str, **wanted: str) -> list[Comparison]:
    every = _pairs(Result.load(name))
    return [pair for pair in every if all(getattr(pair, key) == value for key, value in wanted.items())]


def _pairs(result: Result) -> Iterator[Comparison]:
    """`benchmarks.kernels.typed` has both in one row. `benchmarks.kernels.resident` of one level gives each its own."""
    for row in result.rows:
        file, codec = row["file"], row["codec"]
        if "options" in row:
            theirs = {key.removeprefix("nvcomp_"): value for key, value in row.items() if key.startswith("nvcomp_")}
            yield Comparison(file, codec, row["options"], row, theirs)
        elif row["by"].startswith("nvcomp"):
            yield Comparison(file, codec, "", result.one(file=file, codec=codec, by="shardpress"), row)
