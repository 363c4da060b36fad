"""Time whole commands where start-up and the cost of each file count, on the CPU."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import shardpress as sp
from benchmarks.common import publish, read_sample, time_command

FILE_NBYTES = 4096
FILES_PER_FOLDER = 1000
SMALL_JOB_NBYTES = 1_000_000
REPEATS = 7
CPU = ("--device", "cpu")


def write_files(sample: bytes, folder: Path, count: int) -> None:
    for number in range(count):
        path = folder / str(number // FILES_PER_FOLDER) / f"{number}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        start = number * FILE_NBYTES % (len(sample) - FILE_NBYTES)
        path.write_bytes(sample[start : start + FILE_NBYTES])


def time_first_read(dataset: Path, name: str) -> float:
    start = time.perf_counter()
    sp.open(dataset).read(name)
    return time.perf_counter() - start


def run(sample: bytes, folder: Path, count: int) -> dict[str, float]:
    (folder / "one").write_bytes(sample[:SMALL_JOB_NBYTES])
    write_files(sample, folder / "many", count)
    small_jobs = [("compress", folder / "one", "-o", folder / f"one-{number}", *CPU) for number in range(REPEATS)]
    dataset, files = folder / "dataset", f"{count:,} files of 4 KiB"
    return {
        "--help": statistics.median(time_command("--help") for _ in range(REPEATS)),
        "compress 1 MB": statistics.median(time_command(*job) for job in small_jobs),
        f"compress {files}": time_command("compress", folder / "many", "-o", dataset, *CPU),
        f"decompress {files}": time_command("decompress", dataset, "-o", folder / "out", *CPU),
        "verify --against the restored files": time_command("verify", dataset, "--against", folder / "out/many", *CPU),
        "open and read one of them, in Python": time_first_read(dataset, "many/0/7.bin"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="a file of your data, of 1 MB or more; .xz is unpacked first")
    parser.add_argument("--dir", help="where to work")
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        seconds = run(read_sample(options.sample, 1 << 28), Path(folder), options.files)
    publish(
        "Whole commands", [{"job": job, "seconds": round(value, 3)} for job, value in seconds.items()], options.json
    )


if __name__ == "__main__":
    main()
