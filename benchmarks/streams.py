"""Time reading other tools' long gzip and zstd streams, beside the fastest tools that read them.

The data is made-up FASTQ, made-up logs, and a tarball of a folder. Rates are decoded GB/s. Calls in this process count
their best of three, and commands run once each. A tool that is not installed, or that does not write all the
content, is left out.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import xxhash

import shardpress as sp
from benchmarks import texts
from benchmarks.common import GIB, publish
from shardpress.cuda.discovery import gpu_is_present

PACKERS = {"gzip": "gzip -c", "pigz": "pigz -c", "zstd": "zstd -qc -T4"}
OURS = f"{sys.executable} -m shardpress"
COMMANDS = {
    "gz": {
        "rapidgzip": "rapidgzip -d -P0 -f -o /dev/null {file}",
        "nvlzcat": "nvlzcat -f {file} -o /dev/null",
        "verify command, CPU": f"{OURS} verify {{file}} --device cpu",
        "decompress command": f"{OURS} decompress {{file}} -o {{out}}",
        "rapidgzip to a file": "rapidgzip -d -P0 -f -o {out} {file}",
        "nvlzcat to a file": "nvlzcat -f {file} -o {out}",
    },
    "zst": {
        "zstd -t": "zstd -qt {file}",
        "decompress command": f"{OURS} decompress {{file}} -o {{out}}",
    },
}
UNPACKED_FILES = 16

Row = dict[str, Any]


def seconds_of(work: Callable[[], object], repeats: int = 1) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def shell(line: str) -> None:
    subprocess.run(["bash", "-o", "pipefail", "-c", line], check=True, stdout=subprocess.DEVNULL)


def is_installed(command: str) -> bool:
    return shutil.which(command.split()[0]) is not None


def write_data(folder: Path, nbytes: int, tar_of: Path) -> None:
    def tarball() -> bytes:
        with subprocess.Popen(
            ["tar", "c", "-C", tar_of, "."], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as tar:
            start = tar.stdout.read(nbytes)
            tar.kill()
        return (start * -(-nbytes // len(start)))[:nbytes]

    makers = {"fastq": partial(texts.fastq, nbytes), "logs": partial(texts.logs, nbytes), "tar": tarball}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: (folder / name).write_bytes(makers[name]()), makers))


def pack(folder: Path, names: list[str]) -> dict[str, Path]:
    """A name is that of the data, and then that of the program."""
    files = {name: folder / f"{name}.{'zst' if name.endswith('zstd') else 'gz'}" for name in names}
    lines = (f"{PACKERS[name.split('.')[1]]} {folder / name.split('.')[0]} > {file}" for name, file in files.items())
    with ThreadPoolExecutor(len(files)) as pool:
        list(pool.map(shell, lines))
    return files


def into_device(file: Path) -> None:
    with sp.open_file(file) as content:
        for _ in content.device_buffers():
            pass


def by_commands(file: Path, nbytes: int, only: str = "") -> Row:
    row, out = {}, file.with_name("out")
    for name, line in COMMANDS[file.suffix[1:]].items():
        if is_installed(line) and only in line:
            seconds = seconds_of(partial(shell, line.format(file=file, out=out)))
            if "{out}" not in line or out.stat().st_size == nbytes:
                row[name] = nbytes / seconds / 1e9
            else:
                print(f"{name} wrote {out.stat().st_size} of the {nbytes} bytes in {file.name}", file=sys.stderr)
            out.unlink(missing_ok=True)
    return row


def reading(files: dict[str, Path], nbytes: int, device: str) -> Iterator[Row]:
    for name, file in files.items():
        sp.verify(file, against=file.with_name(name.split(".")[0]), device=device)
        calls = {
            "verify": partial(sp.verify, file, device=device),
            "verify, CPU": partial(sp.verify, file, device="cpu"),
        }
        calls |= {"into device": partial(into_device, file)} if device == "gpu" else {}
        rates = {job: nbytes / seconds_of(call, 1 if "CPU" in job else 3) / 1e9 for job, call in calls.items()}
        row = {"file": name, "ratio": nbytes / file.stat().st_size, **rates, **by_commands(file, nbytes)}
        print(row, file=sys.stderr)
        yield row


def joined(name: str, file: Path, nbytes: int, copies: int) -> Row:
    """Whole commands on a longer file, for which a process's start counts less."""
    shell(f"cat {f'{file} ' * copies} > {(longer := file.with_name('joined.gz'))}")
    row = {"file": f"{name}, {copies} times", **by_commands(longer, copies * nbytes, only="{out}")}
    longer.unlink()
    return row


def unpacking(file: Path, nbytes: int, device: str) -> Row:
    """The pipe takes the files in turn, and so is timed on one."""
    (folder := file.with_name("folder")).mkdir()
    for number in range(UNPACKED_FILES):
        os.symlink(file, folder / f"{number}.gz")
    out, total = file.with_name("unpacked"), UNPACKED_FILES * nbytes / 1e9
    call = partial(sp.compress, folder, out, unpack=True, links="follow", overwrite=True, device=device)
    row = {
        "file": "folder",
        "unpack": total / seconds_of(call, 2),
        "ratio": total * 1e9 / sp.open(out).info()["stored_size"],
    }
    shutil.rmtree(out)
    row["unpack command"] = total / seconds_of(
        partial(shell, f"{OURS} compress {folder} -o {out} --unpack --links follow")
    )
    shutil.rmtree(out)
    if is_installed("rapidgzip"):
        row["pipe"] = nbytes / 1e9 / seconds_of(partial(shell, f"rapidgzip -dc -P0 {file} | zstd -qT0 -o {out}"))
        out.unlink()
    return row


def writing(files: dict[str, Path], nbytes: int, device: str) -> Iterator[Row]:
    for name, theirs in files.items():
        source, out = theirs.with_name(name.split(".")[0]), theirs.with_name(f"ours{theirs.suffix}")
        seconds = seconds_of(partial(sp.compress, source, out, format="file", overwrite=True, device=device))
        yield {"file": name, "compress": nbytes / seconds / 1e9, "size": out.stat().st_size / theirs.stat().st_size}
        sp.verify(out, against=source, device=device)


def main() -> None:
    names = ["fastq.pigz", "logs.gzip", "tar.pigz", "fastq.zstd", "logs.zstd", "tar.zstd"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=2, help="of each kind of data")
    parser.add_argument("--files", nargs="+", default=names, metavar="DATA.PROGRAM")
    parser.add_argument("--copies", type=int, default=4, help="of the first file, for the longer one")
    parser.add_argument("--tar", type=Path, default=sysconfig.get_path("purelib"), help="the folder for the tarball")
    parser.add_argument("--dir", default="/dev/shm", help="it needs room for 12 times --gib")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    nbytes, device = int(options.gib * GIB), "gpu" if gpu_is_present() else "cpu"
    with tempfile.TemporaryDirectory(dir=options.dir) as name:
        write_data(folder := Path(name), nbytes, options.tar)
        files = pack(folder, options.files)
        first = next(iter(files.items()))
        sp.compress(first[1], folder / "warm", unpack=True, device=device)
        rows = [
            *reading(files, nbytes, device),
            joined(*first, nbytes, options.copies),
            unpacking(first[1], nbytes, device),
        ]
        for own, row in zip(rows, writing(files, nbytes, device), strict=False):
            own |= row
        content = (folder / "logs").read_bytes()
        hashing = nbytes / seconds_of(lambda: xxhash.xxh64_digest(content), 3) / 1e9
    rows = [{key: round(value, 3) if isinstance(value, float) else value for key, value in row.items()} for row in rows]
    publish(f"{options.gib} GiB each", rows, options.json, gib=options.gib, xxh64=round(hashing, 2))


if __name__ == "__main__":
    main()
