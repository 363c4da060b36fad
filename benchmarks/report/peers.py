"""The tables of kernels beside nvCOMP's."""

from collections import defaultdict
from collections.abc import Iterator

from benchmarks.report.comparisons import MEASURES, Comparison, comparisons
from benchmarks.report.results import rate_with_lead, table

RATIO_TIE = 0.995
MOST_FILES_NAMED = 4
RUNS = {
    "lz-1gib": "1 GiB",
    "numbers-1gib": "1 GiB",
    "lz-16mib": "16 MiB",
    "numbers-16mib": "16 MiB",
}
KERNELS = [
    ("lz", "zstd", "mixed.bin", "The Silesia corpus, sampled"),
    *(("lz", codec, "mixed.bin", "The same") for codec in ("lz4", "deflate", "snappy")),
    ("numbers", "ans", "weights.bf16", "Model weights"),
    ("numbers", "bitpack", "detector.i32", "Detector frames"),
    ("numbers", "cascaded", "timestamps.i64", "Timestamps"),
]


def losses() -> str:
    groups: dict[tuple[str, str, str], list[tuple[float, str]]] = defaultdict(list)
    for run, pair, measure in _lost():
        variant = "lossy" if "bound" in pair.options else pair.options.replace("=", " ")
        codec = f"`{pair.codec}`, {variant}".removesuffix(", ")
        batch = RUNS[run] if measure != "ratio" else ""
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


def kernels() -> str:
    rows = []
    for family, codec, file, data in KERNELS:
        [pair] = comparisons(f"{family}-1gib", codec=codec, file=file, options="")
        rates = [rate_with_lead(pair.ours[way], pair.lead(way)) for way in ("encode", "decode")]
        rows.append([f"`{codec}`", data, f"{pair.ours['ratio']:.2f}", f"{pair.theirs['ratio']:.2f}", *rates])
    return table(["Codec", "Data", "Ratio", "nvCOMP's", "Encode, GB/s", "Decode, GB/s"], rows)


TABLES = {make.__name__: make for make in (kernels, losses)}
