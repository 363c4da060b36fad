"""The tables of floats within an error bound."""

from collections.abc import Callable
from statistics import geometric_mean

from benchmarks.report.results import Result, Row, rate, table, times

SHARES = {1e-2: "1e-2", 1e-3: "1e-3", 1e-4: "1e-4"}


def _by_share(result: Result, cell: Callable[[Row], str]) -> list[list[str]]:
    return [[name, *(cell(result.one(field=name, share=own)) for own in SHARES)] for name in result.values("field")]


def _leads(ours: str, theirs: str, share: float) -> list[float]:
    return [row[ours] / row[theirs] for row in Result.load("bounded-ratios").where(share=share)]


def bounded_leads() -> str:
    def cells(ours: str, theirs: str) -> list[str]:
        leads = (_leads(ours, theirs, share) for share in SHARES)
        return [f"{geometric_mean(own):.2f}x ({min(own):.2f}x)" for own in leads]

    rows = [["Ratio", *cells("ours", "sz3")], ["Decoding on one core", *cells("ours_decode", "sz3_decode")]]
    return table(["Beside SZ3: geometric mean (worst)", *SHARES.values()], rows)


def bounded_resident() -> str:
    def cell(row: Row) -> str:
        return "{} / {}; {} / {}".format(
            *(rate(row[key]) for key in ("kernel_encode", "kernel_decode", "encode", "decode"))
        )

    header = "GB/s to encode / decode: the kernels; whole calls"
    return table([header, *SHARES.values()], _by_share(Result.load("bounded-resident"), cell))


def bounded_convert() -> str:
    result = Result.load("bounded-convert")
    theirs = result.one(writer="xarray with SZ3")["seconds"]
    rows = ([row["writer"], row["seconds"], times(theirs / row["seconds"]), row["ratio"]] for row in result.rows)
    return table(["Writer", "Seconds", "Speed", "Ratio"], rows)


TABLES = {make.__name__: make for make in (bounded_leads, bounded_resident, bounded_convert)}
