"""The tables of kernels beside nvCOMP's."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.report.comparisons import MEASURES, Comparison, comparisons
from benchmarks.report.results import Result, rate, ratio, table

LZ_CODECS = ("zstd", "lz4", "deflate", "snappy")
BOTH_WAYS = ("encode", "decode")
RATIO_TIE = 0.995
MOST_FILES_NAMED = 4
RUNS = {
    "lz-1gib": "1 GiB",
    "numbers-1gib": "1 GiB",
    "lz-16mib": "16 MiB",
    "numbers-16mib": "16 MiB",
    "chunks-256kib": "chunks of 256 KiB",
    "chunks-4mib": "chunks of 4 MiB",
    "numbers-chunks-1mib": "chunks of 1 MiB",
    "densest-deflate": "level 9",
}


def at_both_sizes(family: str, codec: str, is_wanted: Callable[[Comparison], object] = bool) -> str:
    large, small = (comparisons(f"{family}-{size}", codec=codec) for size in ("1gib", "16mib"))
    measures = [measure for measure in MEASURES if measure in large[0].ours]
    header = [f"`{codec}`", *map(MEASURES.get, measures), "16 MiB: encode", "Decode"]
    rows = [
        [_label(whole), *map(whole.cell, measures), *map(part.cell, BOTH_WAYS)]
        for whole, part in zip(large, small, strict=True)
        if is_wanted(whole)
    ]
    return table(header, rows)


def _label(pair: Comparison) -> str:
    return f"{pair.file}, {pair.options.replace('error_bound=', 'within ').replace('=', ' ')}".removesuffix(", ")


def losses() -> str:
    groups: dict[tuple[str, str, str], list[tuple[float, str]]] = defaultdict(list)
    for run, pair, measure in _lost():
        variant = "lossy" if "bound" in pair.options else pair.options.replace("=", " ")
        codec = f"`{pair.codec}`, {variant}".removesuffix(", ")
        batch = RUNS[run] if measure != "ratio" or run == "densest-deflate" else ""
        groups[codec, MEASURES[measure], batch].append((pair.lead(measure), pair.file))
    rows = []
    for (codec, measure, batch), lost in sorted(groups.items(), key=lambda group: min(group[1])):
        files = list(dict.fromkeys(file for _, file in sorted(lost)))
        leads = dict.fromkeys(f"{lead:.2f}" for lead, _ in (min(lost), max(lost)))
        names = ", ".join(files) if len(files) <= MOST_FILES_NAMED else f"{len(files)} files"
        rows.append([codec, f"{measure}, {batch}".removesuffix(", "), names, " to ".join(leads)])
    return table(["Codec", "What", "On", "Ours, as a share of nvCOMP's"], rows)


def _lost() -> Iterator[tuple[str, Comparison, str]]:
    for run in RUNS:
        for pair in comparisons(run):
            for measure in MEASURES:
                if measure in pair.theirs and pair.lead(measure) < (RATIO_TIE if measure == "ratio" else 1):
                    yield run, pair, measure


def levels() -> str:
    result = Result.load("levels")

    def cells(**wanted: object) -> Iterator[str]:
        for codec in LZ_CODECS:
            row = result.where(codec=codec, **wanted) and result.one(codec=codec, **wanted)
            yield f"{ratio(row['ratio'])} at {rate(row['encode'])}" if row else ""

    rows = [[level, *cells(by="shardpress", level=level)] for level in result.values("level")]
    names = {"nvcomp": "nvCOMP", "nvcomp 1": "Its algorithm 1", "nvcomp 4": "Its algorithm 4"}
    names |= {row["by"]: f"{row['by']}, level {row['level']}" for row in result.rows if "libzstd" in row["by"]}
    rows += [[name, *cells(by=by)] for by, name in names.items()]
    return table(["Level", *(f"`{codec}`" for codec in LZ_CODECS)], rows)


def densest_deflate() -> str:
    measures = ["ratio", *BOTH_WAYS]
    rows = [[pair.file, *map(pair.cell, measures)] for pair in comparisons("densest-deflate")]
    return table(["`deflate`, level 9 / algorithm 4", *map(MEASURES.get, measures)], rows)


def larger_chunks() -> str:
    measures = ["ratio", *BOTH_WAYS]
    rows = [
        [RUNS[run].removeprefix("chunks of "), f"`{pair.codec}`", pair.file, *map(pair.cell, measures)]
        for run in RUNS
        for pair in comparisons(run)
        if "chunks" in run and pair.theirs
    ]
    return table(["Chunks", "Codec", "File", *map(MEASURES.get, measures)], rows)


def checksums() -> str:
    names = {"gzip": "`gzip`", "zlib": "`zlib`", "crc32": "CRC-32 alone"}
    rows = [
        [names[row["codec"]], *(rate(row[way]) if way in row else "" for way in BOTH_WAYS)]
        for row in Result.load("checksums").rows
    ]
    return table(["mixed.bin", "Encode", "Decode"], rows)


def scratch() -> str:
    large, small = Result.load("levels"), Result.load("lz-16mib")

    def cells(result: Result, **wanted: object) -> Iterator[str]:
        for codec in LZ_CODECS:
            found = result.where(file="mixed.bin", codec=codec, **wanted)
            yield " or ".join(f"{row['scratch_per_byte']:.3g}" for row in found)

    rows = [
        ["Encoding at levels 1 to 3", *cells(large, by="shardpress", level=3)],
        ["Encoding at levels 4 to 9", *cells(large, by="shardpress", level=9)],
        ["nvCOMP, the larger of both directions", *cells(large, level=None)],
        ["The same at 16 MiB", *cells(small, level=None)],
    ]
    return table(["Bytes of scratch for each byte of a 64 KiB chunk", *(f"`{codec}`" for codec in LZ_CODECS)], rows)


TABLES: dict[str, Callable[[], str]] = {
    **{codec: partial(at_both_sizes, "lz", codec) for codec in LZ_CODECS},
    "ans": partial(at_both_sizes, "numbers", "ans"),
    "bitpack": partial(at_both_sizes, "numbers", "bitpack", lambda pair: pair.theirs),
    "cascaded": partial(at_both_sizes, "numbers", "cascaded", lambda pair: pair.theirs or "decimals" in pair.file),
    **{make.__name__: make for make in (losses, levels, densest_deflate, larger_chunks, checksums, scratch)},
}
