"""Reading the benchmarks' JSON, and writing figures as Markdown."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

REPOSITORY = Path(__file__).parents[2]
FOLDER = REPOSITORY / "benchmarks" / "results"

Row = dict[str, Any]


@dataclass(frozen=True)
class Result:
    facts: dict[str, Any]
    rows: list[Row]

    @classmethod
    def load(cls, name: str) -> Self:
        facts = json.loads((FOLDER / f"{name}.json").read_text())
        return cls(facts, facts.pop("rows"))

    def where(self, **wanted: object) -> list[Row]:
        return [row for row in self.rows if all(row.get(key) == value for key, value in wanted.items())]

    def one(self, **wanted: object) -> Row:
        [row] = self.where(**wanted)
        return row

    def cell(self, template: str, **wanted: object) -> str:
        """Empty if there is no such row."""
        return template.format_map(self.one(**wanted)) if self.where(**wanted) else ""

    def values(self, key: str) -> list[Any]:
        """Each once, in order."""
        return list(dict.fromkeys(row[key] for row in self.rows if key in row))

    @property
    def machine(self) -> str:
        host = f"{self.facts['cores']} cores of an {self.facts['cpu'].replace('(R)', '').removesuffix(' Processor')}"
        hardware = f"{self.facts['gpu']} with {host}" if "gpu" in self.facts else host
        return f"Release {self.facts['shardpress']}; {hardware}."


def sources(names: Sequence[str]) -> str:
    results = [Result.load(name) for name in names]
    machines = dict.fromkeys(result.machine for result in results)
    return "\n".join(["```sh", *(result.facts["command"] for result in results), "```", "", *machines])


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    head, *body = ("|" + "|".join(f" {cell} " if cell != "" else " " for cell in row) + "|" for row in [header, *rows])
    return "\n".join([head, "|---" * len(header) + "|", *body])


def rate(value: float) -> str:
    return f"{value:.{0 if value >= 20 else 1 if value >= 1 else 2}f}"


def ratio(value: float) -> str:
    return f"{value:.{1 if value >= 20 else 3}f}"


def rate_with_lead(value: float, lead: float) -> str:
    return f"{rate(value)} ({times(lead)})"


def times(value: float) -> str:
    return f"{value:.{0 if value >= 20 else 1 if value >= 1.095 else 2}f}x"
