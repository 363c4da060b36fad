"""The tables of checkpoints and their deltas."""

from benchmarks.report.results import Result, rate, table, times

WRITERS = {
    "torch_save": "`torch.save`",
    "zipnn": "ZipNN",
    "alone": "`sp.compress`, each alone",
    "zipnn_deltas": "ZipNN, each against the one before",
    "series": "`sp.compress` with `snapshot`",
}


def checkpoints() -> str:
    result, rows = Result.load("checkpoints"), []
    for by in result.values("by"):
        [percent] = [row["percent"] for row in result.where(by=by) if "percent" in row] or [100]
        saves = [result.cell(figure, job="save", by=by) for figure in ("{gbps}", "{first_gbps}")]
        rows.append([by, f"{percent}%", *saves, result.cell("{gbps}", job="load", by=by)])
    return table(["By", "Size", "Save", "The first save", "Load"], rows)


def distributed_checkpoints() -> str:
    result = Result.load("distributed-checkpoints")
    columns = [("{percent}%", "save"), ("{gbps}", "save"), ("{gbps}", "load")]
    columns += [("{seconds}", "stall"), ("{first_seconds}", "stall"), ("{seconds}", "async save")]
    rows = [[by, *(result.cell(figure, job=job, by=by) for figure, job in columns)] for by in result.values("by")]
    return table(["By", "Size", "Save, GB/s", "Load, GB/s", "Stall, s", "The first stall", "Until written"], rows)


def training_run() -> str:
    results = Result.load("training-run").rows
    rows = [
        [name, *(f"{row[key] / 1e9:.1f} ({row[key] / row['torch_save']:.0%})" for row in results)]
        for key, name in WRITERS.items()
    ]
    return table(["GB of 20 checkpoints", *(row["dtype"] for row in results)], rows)


def delta_sizes() -> str:
    rows = [
        [
            row["case"].capitalize(),
            row["dtype"],
            *(f"{row[key]:.3g}%" for key in ("changed", "no_base", "xor_zstd", "delta")),
            times(row["delta"] / row["xor_zstd"]),
        ]
        for row in sorted(Result.load("training-steps").rows, key=lambda row: row["dtype"])
    ]
    return table(["Learning rate", "Type", "Values changed", "No base", "XOR, `zstd -3`", "Delta", "Beside XOR"], rows)


def delta_speeds() -> str:
    rows = [
        [
            row["dtype"],
            f"{row['changed_percent']:.3g}%",
            f"{row['percent']:.3g}%",
            *(f"{rate(row[f'{by}encode'])} / {rate(row[f'{by}decode'])}" for by in ("kernel_", "")),
        ]
        for row in Result.load("deltas").rows
        if "dtype" in row
    ]
    return table(["Type", "Values changed", "Size", "The kernels", "`encode` / `decode`"], rows)


def series_speeds() -> str:
    result = Result.load("deltas")
    full = result.one(snapshot="full")
    rows = [
        [
            name.capitalize() + " step" * (name not in ("full", "frozen")),
            f"{(row := result.one(snapshot=name))['percent']:.3g}%",
            rate(row["save"]),
            *(f"{rate(row[key])} ({times(full[key] / row[key])})" for key in ("load", "load_on_cpu")),
        ]
        for name in result.values("snapshot")
    ]
    return table(["Snapshot", "Size", "Save", "Load", "Load on the CPU"], rows)


TABLES = {
    make.__name__: make
    for make in (checkpoints, distributed_checkpoints, training_run, delta_sizes, delta_speeds, series_speeds)
}
