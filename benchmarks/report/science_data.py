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


def zarr_on_cpu() -> str:
    keys = ("ours_GB/s", "stock_threads_GB/s", "stock_processes_GB/s")
    rows = [
        [row["case"], *(rate(row[key]) if key in row else "" for key in keys), times(row["times"])]
        for row in Result.load("zarr-cpu").rows
    ]
    return table(["Case", "Ours", "Stock, threads", "Stock, processes", "Beside the better"], rows)


TABLES = {make.__name__: make for make in (hdf5_files, zarr_v2_stores, zarr_on_cpu)}
