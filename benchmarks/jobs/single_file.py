"""Time one file into one compressed file and back, beside libdeflate on all cores and a loop that only copies.

The sample is repeated to the file's size. Rates are decoded GB/s. The contenders take turns, after one round that
warms everything up, and the median counts.
"""

import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import deflate
import numpy as np

import shardpress as sp
from benchmarks.common import GIB, MIB, cores, publish, read_sample, time_command
from benchmarks.end_to_end import COPY_ONLY, Contenders, Plain, option_parser, race
from shardpress.cuda.discovery import gpu_is_present

SUFFIXES = ("gz", "bgz", "zst", "lz4", "sz")
MEMBER_NBYTES = MIB
LIBDEFLATE_LEVEL = 6
OTHER_TOOLS = {"bgzip": ["bgzip", f"-@{cores()}"], "lz4": ["lz4"], "zstd": ["zstd", "-T0"]}


def by_libdeflate(source: Path, dest: Path) -> None:
    """Members of 1 MiB, read and encoded by a thread for each core, and written in order."""
    with source.open("rb", 0) as file, dest.open("wb", 0) as target, ThreadPoolExecutor(cores()) as pool:

        def encode(offset: int) -> bytearray:
            return deflate.gzip_compress(os.pread(file.fileno(), MEMBER_NBYTES, offset), LIBDEFLATE_LEVEL)

        for member in pool.map(encode, range(0, source.stat().st_size, MEMBER_NBYTES)):
            target.write(member)


def write_other_tools_files(source: Path) -> dict[str, Path]:
    files = {}
    for name, command in OTHER_TOOLS.items():
        if shutil.which(name):
            files[f"{name}'s file"] = source.with_name(name)
            with source.with_name(name).open("wb") as target:
                subprocess.run([*command, "-c", source], stdout=target, check=True)
    return files


def run(source: Path, rounds: int) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    nbytes, out, plain = source.stat().st_size, source.with_name("out"), Plain()
    files = {f".{suffix}": source.with_suffix(f".{suffix}") for suffix in SUFFIXES}
    device = "gpu" if gpu_is_present() else "cpu"  # with `auto`, the CPU would write the first files
    reports = {name: sp.compress(source, path, format="file", device=device) for name, path in files.items()}
    ratio, gzip_file = reports[".gz"].ratio, files[".gz"]

    def compress_plainly() -> None:
        out.mkdir()
        by_libdeflate(source, out / "file.gz")

    writers: Contenders = {name: partial(sp.compress, source, out / f"file{name}", format="file") for name in files}
    files |= write_other_tools_files(source)
    for path in files.values():
        sp.verify(path, against=source)
    jobs: dict[str, Contenders] = {
        "compress": {
            COPY_ONLY: partial(plain.copy, [source], out, 1 / ratio),
            **writers,
            f"libdeflate, level {LIBDEFLATE_LEVEL}": compress_plainly,
        },
        "verify": {
            COPY_ONLY: partial(plain.read, [gzip_file]),
            **{name: partial(sp.verify, path) for name, path in files.items()},
        },
        "decompress": {
            COPY_ONLY: partial(plain.copy, [gzip_file], out, ratio),
            **{name: partial(sp.decompress, path, out / "file") for name, path in files.items()},
        },
    }
    rows = [row for job, contenders in jobs.items() for row in race(job, contenders, out, nbytes, rounds)]
    return rows, {
        "devices": reports[".gz"].devices,
        "ratios": {name: round(nbytes / path.stat().st_size, 3) for name, path in files.items()},
        "cold_command_seconds": round(time_command("compress", source, "-o", out / "file.gz"), 1),
    }


def main() -> None:
    parser = option_parser(__doc__, room="5 times", rounds=3)
    parser.set_defaults(gib=4)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        source = Path(folder, "source")
        np.resize(np.frombuffer(read_sample(options.sample, GIB), np.uint8), int(options.gib * GIB)).tofile(source)
        rows, facts = run(source, options.rounds)
    publish(f"{options.gib} GiB in {options.dir}: {facts}", rows, options.json, gib=options.gib, **facts)


if __name__ == "__main__":
    main()
