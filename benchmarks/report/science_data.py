"""The tables of HDF5 files and Zarr stores."""

from benchmarks.report.results import Result, rate, table, times


def _beside(peers: dict[str, str]) -> str:
    def cells(row: dict[str, float]) -> list[object]:
        ours = (
            f"{rate(row[own])} ({', '.join(times(row[own] / row[peer]) for peer in peers)})" for own in ("gpu", "cpu")
        )
        return [row["case"], *(rate(row[peer]) for peer in peers), *ours]

    rows = (cells(row) for row in Result.load("science-data").rows if peers.keys() <= row.keys())
    return table(["Format, and chunks", *peers.values(), "Ours into the GPU", "Ours on the CPU"], rows)


def hdf5_files() -> str:
    return _beside({"h5py": "h5py", "h5py_processes": "In 16 processes"})


def zarr_v2_stores() -> str:
    return _beside({"zarr": "Stock zarr", "tensorstore": "tensorstore"})


def zarr_v3_stores() -> str:
    def cells(result: Result, case: str) -> list[str]:
        rows = result.where(case=case)
        return [rate(rows[0]["ours_GB/s"]), times(rows[0]["times"])] if rows else ["", ""]

    gpu, cpu = Result.load("zarr"), Result.load("zarr-cpu")
    rows = [[case, *cells(gpu, case), *cells(cpu, case)] for case in gpu.values("case")]
    return table(["Case", "With a GPU", "Beside stock", "On two cores", "Beside stock"], rows)


TABLES = {make.__name__: make for make in (hdf5_files, zarr_v2_stores, zarr_v3_stores)}
