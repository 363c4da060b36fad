"""The README's tables, and the full one behind its first."""

import re
from collections.abc import Callable

from benchmarks.report.comparisons import comparisons
from benchmarks.report.results import Result, Row, rate, rate_with_lead, table, times

REAL_WORK = ("real-work-large", "real-work-two-cores", "real-work-disk", "real-work")
STARTS = "^(--|ls)"
PEERS = {
    STARTS: "A bare `python`",
    "disk": "`dd`, direct",
    "100 MB|cache": "`zstd`",
    "^compress": "`tar \\| zstd`",
    "^restore": "`zstd -d \\| tar -x`",
    "^verify": "`zstd -t`",
}
KERNELS = [
    ("lz", "zstd", "mixed.bin", "The Silesia corpus, sampled"),
    *(("lz", codec, "mixed.bin", "The same") for codec in ("lz4", "deflate", "snappy")),
    ("numbers", "ans", "weights.bf16", "Model weights"),
    ("numbers", "bitpack", "detector.i32", "Detector frames"),
    ("numbers", "cascaded", "timestamps.i64", "Timestamps"),
]


def kernel_headlines() -> str:
    rows = []
    for family, codec, file, data in KERNELS:
        [pair] = comparisons(f"{family}-1gib", codec=codec, file=file, options="")
        rates = [rate_with_lead(pair.ours[way], pair.lead(way)) for way in ("encode", "decode")]
        rows.append([f"`{codec}`", data, f"{pair.ours['ratio']:.2f}", f"{pair.theirs['ratio']:.2f}", *rates])
    return table(["Codec", "Data", "Ratio", "nvCOMP's", "Encode, GB/s", "Decode, GB/s"], rows)


def job_headlines() -> str:
    shards, zarr = Result.load("end-to-end-zstd"), Result.load("zarr").one(case="write zstd from gpu")
    jobs = [
        (
            "Files to checksummed `zstd` shards, through Dask",
            *(shards.one(job="compress", by=by)["gbps"] for by in ("shardpress, cluster", "libzstd, level 1")),
            "libzstd at level 1",
        ),
        ("A GPU array to an ordinary Zarr store", zarr["ours_GB/s"], zarr["stock_processes_GB/s"], "stock zarr"),
    ]
    return _jobs_table(jobs)


def checkpoint_headlines() -> str:
    model, ranks = map(Result.load, ("checkpoints", "distributed-checkpoints"))
    cases = [
        ("`dcp.save`", ranks, "save", "shardpress", "FileSystemWriter", "`FileSystemWriter`"),
        ("`dcp.load`", ranks, "load", "shardpress", "FileSystemWriter", "`FileSystemReader`"),
        (
            "A safetensors file from a dataset into the GPU",
            model,
            "load",
            "its file, after auto",
            "safetensors",
            "`load_file`",
        ),
    ]
    return _jobs_table(
        [
            (name, *(result.one(job=job, by=by)["gbps"] for by in (ours, theirs)), peer)
            for name, result, job, ours, theirs, peer in cases
        ]
    )


def science_headlines() -> str:
    result = Result.load("science-data")
    netcdf, blosc = (result.one(case=case) for case in ("netCDF-4, 1 MiB", "Zarr v2 Blosc lz4, 4 MiB"))
    return _jobs_table(
        [
            ("netCDF-4 into the GPU", netcdf["gpu"], netcdf["h5py"], "h5py"),
            ("netCDF-4 with no GPU", netcdf["cpu"], netcdf["h5py"], "h5py"),
            ("Zarr v2 with Blosc into the GPU", blosc["gpu"], blosc["zarr"], "stock zarr"),
        ]
    )


def stream_headlines() -> str:
    reads, frame, folder = (Result.load("streams").one(file=file) for file in ("fastq.pigz", "fastq.zstd", "folder"))
    jobs = [
        ("`.gz` into device memory, in a warm process", reads["into device"], reads["rapidgzip"], "rapidgzip"),
        ("`.zst` into device memory, in a warm process", frame["into device"], frame["zstd -t"], "`zstd -t`"),
        ("`compress --unpack` of 16 `.gz` files", folder["unpack command"], folder["pipe"], "`rapidgzip \\| zstd -T0`"),
        ("`decompress` of a `.gz` to a file", reads["decompress command"], reads["rapidgzip to a file"], "rapidgzip"),
    ]
    return _jobs_table(jobs)


def _jobs_table(jobs: list[tuple[str, float, float, str]]) -> str:
    rows = [[job, rate(ours), f"{times(ours / theirs)} {peer}"] for job, ours, theirs, peer in jobs]
    return table(["Job", "GB/s", "Which is"], rows)


def _races() -> list[Row]:
    return [row for name in REAL_WORK for row in Result.load(name).rows]


def _race_cells(row: Row) -> list[str]:
    peer = next(peer for words, peer in PEERS.items() if re.search(words, row["job"]))
    lead = times(row["speedup"]) if row["speedup"] >= 1 else f"{row['seconds'] - row['peer_seconds']:.2f} s longer"
    job = f"`{row['job']}`" if peer == PEERS[STARTS] else row["job"].capitalize()
    job = re.sub(r"\b(gpu|mb|gib)\b", lambda word: {"gib": "GiB"}.get(word[0], word[0].upper()), job)
    return [job, f"{row['seconds']:.2f}", f"{row['peer_seconds']:.2f}", peer, lead]


def command_headlines() -> str:
    rows = [_race_cells(row) for row in _races() if not re.search("nested|100,000", row["job"])]
    return table(["Command", "Seconds", "The peer's", "Peer", "Ours is"], rows)


def real_work() -> str:
    def cells(row: Row) -> list[object]:
        has_size = "stored_nbytes" in row and not re.search("disk|nested", row["job"])
        size = f"{row['stored_nbytes'] / row['peer_stored_nbytes']:.1%}" if has_size else ""
        return [*_race_cells(row)[:3], size, row["peak_mib"], row.get("devices", ""), row.get("timeline", "")]

    header = [
        "Command",
        "Seconds",
        "The peer's",
        "Size, of the peer's",
        "Peak MiB",
        "Devices",
        "Timeline of another run",
    ]
    return table(header, map(cells, _races()))


TABLES: dict[str, Callable[[], str]] = {
    make.__name__: make
    for make in (
        command_headlines,
        real_work,
        kernel_headlines,
        checkpoint_headlines,
        science_headlines,
        job_headlines,
        stream_headlines,
    )
}
