"""The tables of whole jobs, and of the features around the codecs."""

from collections.abc import Callable

from benchmarks.report.results import Result, Row, rate, rate_with_lead, ratio, table, times

END_TO_END = {"zstd": "end-to-end-zstd", "lz4": "end-to-end-lz4"}


def end_to_end() -> str:
    rows = []
    for codec, name in END_TO_END.items():
        result = Result.load(name)
        [library] = [by for by in result.values("by") if by.startswith("lib")]
        for job in result.values("job"):
            copy, *ours = (
                result.one(job=job, by=by) for by in ("copy only", "shardpress, cluster", "shardpress, in process")
            )
            shares = [f"{row['gbps']} ({row['of_copy_only']:.0%})" for row in ours]
            rows.append([f"`{codec}`", job.title(), copy["gbps"], *shares, result.cell("{gbps}", job=job, by=library)])
    return table(["Codec", "Job", "Copy only", "Cluster", "In process", "CPU library"], rows)


def footprint() -> str:
    rows = []
    for codec, name in END_TO_END.items():
        facts = Result.load(name).facts
        memory = [f"{mib / 1024:.1f}" for mib in (facts["worker_host_mib_at_end"], facts["worker"]["device_mib"])]
        rows.append([f"`{codec}`", *memory, facts["cold_command_seconds"], facts["cold_command_in_process_seconds"]])
    return table(
        ["Codec", "The worker's host GiB", "Device GiB", "Cold command with a cluster, s", "In its own process"], rows
    )


def number_jobs() -> str:
    return table(["Codec", "GB/s"], [[row["by"], row["gbps"]] for row in Result.load("number-jobs").rows])


def single_files() -> str:
    result = Result.load("single-file")
    jobs, ratios = result.values("job"), result.facts["ratios"]
    rows = [
        [by, ratio(ratios[by]) if by in ratios else "", *(result.cell("{gbps}", job=job, by=by) for job in jobs)]
        for by in result.values("by")
    ]
    return table(["File", "Ratio", *map(str.title, jobs)], rows)


def _beside(row: Row, ours: str, peer: str) -> str:
    return rate_with_lead(row[ours], row[ours] / row[peer])


def gzip_streams() -> str:
    def cells(row: Row) -> list[str]:
        ours = [_beside(row, job, "rapidgzip") for job in ("verify", "into device", "verify, CPU")]
        return [row["file"], f"{row['ratio']:.1f}", rate(row["rapidgzip"]), rate(row["nvlzcat"]), *ours]

    rows = [cells(row) for row in Result.load("streams").rows if "rapidgzip" in row]
    return table(["File", "Ratio", "rapidgzip", "`nvlzcat`", "`sp.verify`", "Into device memory", "No GPU"], rows)


def gzip_commands() -> str:
    def cells(row: Row) -> list[str]:
        peers = [rate(row[peer]) if peer in row else "" for peer in ("rapidgzip to a file", "nvlzcat to a file")]
        return [row["file"], *peers, _beside(row, "decompress command", "rapidgzip to a file")]

    rows = [cells(row) for row in Result.load("streams").rows if "rapidgzip to a file" in row]
    return table(["To a file", "rapidgzip", "`nvlzcat`", "`shardpress decompress`"], rows)


def zstd_streams() -> str:
    def cells(row: Row) -> list[str]:
        ours = [_beside(row, job, "zstd -t") for job in ("verify", "into device", "verify, CPU")]
        return [row["file"], f"{row['ratio']:.1f}", rate(row["zstd -t"]), *ours, rate(row["decompress command"])]

    result = Result.load("streams")
    rows = [cells(row) for row in result.rows if "zstd -t" in row]
    rows.append(["XXH64 alone, on one core", "", "", rate(result.facts["xxh64"]), "", "", ""])
    return table(["File", "Ratio", "`zstd -t`", "`sp.verify`", "Into device memory", "No GPU", "The command"], rows)


def unpacking() -> str:
    row = Result.load("streams").one(file="folder")
    ours = [_beside(row, job, "pipe") for job in ("unpack", "unpack command")]
    return table(
        ["`rapidgzip \\| zstd -T0`", "`sp.compress`", "The command", "The dataset's ratio"],
        [[rate(row["pipe"]), *ours, f"{row['ratio']:.1f}"]],
    )


def written_streams() -> str:
    rows = [row for row in Result.load("streams").rows if "compress" in row]
    return table(
        ["Beside", *(row["file"] for row in rows)],
        [["Size", *(f"{row['size'] - 1:+.1%}" for row in rows)], ["GB/s", *(rate(row["compress"]) for row in rows)]],
    )


def numbers_on_cpu() -> str:
    result = Result.load("numbers-on-cpu")
    rows = [
        [file, *(f"{row['encode_MB/s']} / {row['decode_MB/s']}" for row in result.where(file=file))]
        for file in result.values("file")
    ]
    return table(["File", *result.values("codec")], rows)


def fused_sum() -> str:
    def cells(row: Row) -> list[str]:
        rates = [rate(row[way]) for way in ("decode", "cupy_sum", "both")]
        return [row["file"], f"`{row['codec']}`", *rates, rate_with_lead(row["fused"], row["fused_x"])]

    return table(["File", "Codec", "Decode", "`cupy.sum`", "Both", "Fused"], map(cells, Result.load("fused-sum").rows))


def libraries() -> str:
    names = {"nvrtc": "NVRTC", "lto": "NVRTC and nvJitLink"}
    rows = [
        [names[row["route"]], *(round(row[call]) for call in ("cold", "warm", "again"))]
        for row in Result.load("libraries").rows
    ]
    return table(["Route", "Empty cache", "Warm cache, a process's first call", "Its later calls"], rows)


def sparse_packing() -> str:
    def cells(row: Row) -> list[str]:
        ours = [f"{row['size_%']:.2f}%", rate(row["pack"]), rate(row["unpack"])]
        return [f"`{row['dtype']}`", *ours, f"{row['cusparselt_size_%']:.2f}%", rate(row["cusparselt_compress"])]

    header = ["Items", "`sparse24`: size", "Pack", "Unpack", "cuSPARSELt's compress: size", "Rate"]
    return table(header, map(cells, Result.load("sparse").where(columns=None)))


def sparse_products() -> str:
    def cells(row: Row) -> list[object]:
        tflops = [row["dense"], row["sparse"], f"{row['searched']} ({times(row['searched_x'])})"]
        calls = [row["dense_call_us"], row["plan_call_us"]]
        return [f"`{row['dtype']}`", row["columns"], *tflops, *calls, f"{row['error']:.2%}"]

    header = ["Items", "Columns", "TFLOP/s: dense", "Sparse", "With `search`", "A call, µs: dense", "Sparse", "Error"]
    return table(header, [cells(row) for row in Result.load("sparse").rows if "columns" in row])


def dask_arrays() -> str:
    rows = [
        [row["by"], f"{row['gib']:g}", rate(row["gbps"]), ratio(row["ratio"]) if "ratio" in row else ""]
        for row in Result.load("dask-arrays").rows
    ]
    return table(["By", "GiB", "GB/s", "Ratio"], rows)


def blobs() -> str:
    result = Result.load("blobs")
    rows = [
        [mib, *(f"{rate(row['encode_us'] / 1e3)} / {rate(row['decode_us'] / 1e3)}" for row in result.where(mib=mib))]
        for mib in result.values("mib")
    ]
    return table(["MiB", *(f"`{codec}`" for codec in result.values("codec"))], rows)


def regressions() -> str:
    rows = Result.load("regressions").rows
    cells = [[row["row"], rate(row["other_gbps"]), rate(row["gbps"]), f"{row['change']:+.0%}"] for row in rows]
    return table(["Row", "0.8.1", "Now", "Change"], cells)


def zarr(result: str = "zarr") -> str:
    keys = ("ours_GB/s", "stock_threads_GB/s", "stock_processes_GB/s")
    rows = [
        [row["case"], *(rate(row[key]) if key in row else "" for key in keys), times(row["times"])]
        for row in Result.load(result).rows
    ]
    return table(["Case", "Ours", "Stock, threads", "Stock, processes", "Beside the better"], rows)


def zarr_on_cpu() -> str:
    return zarr("zarr-cpu")


def small_jobs() -> str:
    return table(["Job", "Seconds"], [[row["job"], rate(row["seconds"])] for row in Result.load("small-jobs").rows])


def s3() -> str:
    result, tools = Result.load("s3"), ("shardpress", "s5cmd")
    figures = ("{seconds:.1f}", "{cpu_seconds:.1f}", "{requests:,}", "{most_in_flight}")
    rows = [
        [job, *(" / ".join(result.cell(figure, job=job, tool=tool) for tool in tools) for figure in figures)]
        for job in result.values("job")
    ]
    return table(["Job: shardpress / s5cmd", "Seconds", "CPU seconds", "Requests", "Most in flight"], rows)


TABLES: dict[str, Callable[[], str]] = {
    make.__name__: make
    for make in (
        end_to_end,
        footprint,
        number_jobs,
        single_files,
        gzip_streams,
        gzip_commands,
        zstd_streams,
        unpacking,
        written_streams,
        numbers_on_cpu,
        fused_sum,
        libraries,
        sparse_packing,
        sparse_products,
        dask_arrays,
        blobs,
        zarr,
        zarr_on_cpu,
        regressions,
        small_jobs,
        s3,
    )
}
