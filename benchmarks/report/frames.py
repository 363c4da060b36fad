"""The tables of `zstd` frames of megabytes: their sizes beside the `zstd` program's, and their speed."""

from collections.abc import Callable

from benchmarks.report.results import Result, Row, rate, ratio, table, times

DEVICES = ("gpu", "cpu")


def _change(share: float) -> str:
    return f"{share - 1:+.1%}"


def _total_and_worst(row: Row) -> str:
    return f"{_change(row['size_vs_stock'])}, {_change(row['worst_vs_stock'])}"


def sizes_by_file(name: str = "frames") -> str:
    result = Result.load(name)

    def cells(file: str) -> list[str]:
        rows = (
            result.one(file=file, device=device, level=level, chunks="default")
            for level in (3, 9)
            for device in DEVICES
        )
        return [file, *(_change(row["size_vs_stock"]) for row in rows)]

    header = ["Size beside `zstd`'s", "Level 3: GPU", "CPU", "Level 9: GPU", "CPU"]
    return table(header, map(cells, result.values("file")))


def held_out_sizes() -> str:
    return sizes_by_file("frames-held-out")


def long_levels() -> str:
    sizes, speeds = Result.load("frames"), Result.load("long-frames")

    def cells(level: int) -> list[object]:
        totals = (sizes.one(file="total", device=device, level=level, chunks="default") for device in DEVICES)
        row = speeds.one(level=level)
        encode = (
            f"{rate(row['encode'])} / {rate(row['libzstd_encode'])} ({times(row['encode'] / row['libzstd_encode'])})"
        )
        return [
            level,
            *map(_total_and_worst, totals),
            ratio(row["ratio"]),
            encode,
            rate(row["decode"]),
            f"{row['scratch_per_byte']:.3g}",
        ]

    header = ["Level", "GPU: total, worst", "CPU: total, worst", "Ratio", "Encode", "Decode", "Scratch"]
    return table(header, map(cells, speeds.values("level")))


def stock_frames() -> str:
    result = Result.load("long-frames")

    def cell(row: Row) -> str:
        return f"{rate(row['decode_stock'])} / {rate(row['nvcomp'])} ({times(row['decode_stock'] / row['nvcomp'])})"

    batches = result.values("batch_mib")
    frames = dict.fromkeys(row["frame_mib"] for row in result.where(batch_mib=batches[0]))
    rows = [[f"{mib} MiB", *(cell(result.one(frame_mib=mib, batch_mib=batch)) for batch in batches)] for mib in frames]
    return table(["libzstd's frames", *(f"A batch of {batch:,} MiB" for batch in batches)], rows)


def chunk_sizes() -> str:
    result = Result.load("frames")

    def cells(chunks: str) -> list[str]:
        totals = [result.one(file="total", device=device, chunks=chunks) for device in DEVICES]
        [timed] = (row for row in totals if "worst_ms" in row)
        return [chunks, *map(_total_and_worst, totals), f"{timed['median_ms']:.1f} ms, {timed['worst_ms']:.1f} ms"]

    header = [
        "Chunk size",
        "Size beside `zstd -3`: total, worst",
        "The same on the CPU",
        "A read of 4 KiB: median, worst",
    ]
    return table(header, (cells(chunks) for chunks in result.values("chunks") if chunks != "default"))


TABLES: dict[str, Callable[[], str]] = {
    make.__name__: make for make in (sizes_by_file, held_out_sizes, long_levels, stock_frames, chunk_sizes)
}
