"""Time whole commands with default flags, from outside, beside `tar` and `zstd -3 -T0`. Both sides sync their output.

The contenders take turns, and the median counts. `speedup` is the peer's time over ours. A further run of each of our
commands gives its timeline. Work on a disk is evicted from the page cache before each run, and its peer is the time
that `dd` with direct I/O takes to read and to write as many bytes.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import GIB, MIB, cores, publish, read_sample
from benchmarks.end_to_end import write_sources

PYTHON = shlex.quote(sys.executable)
SHARDPRESS = f"{PYTHON} -m shardpress"
FILES_PER_FOLDER = 1000
ONE_FILE_NBYTES = 100 * 10**6
# A child's peak memory starts from its parent's, so a small process in between runs each command.
WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1], shell=True, check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass
class Race:
    """Two shell commands, which run in `folder`. Each one's output is removed before it runs."""

    job: str
    folder: Path
    ours: str
    peer: str
    outputs: tuple[str, str] = ("out", "out")
    prefix: str = ""
    """What comes before both commands, such as a setting."""
    evicted: list[str] = field(default_factory=list)


def shell(command: str, folder: Path) -> tuple[float, int]:
    """Return the seconds that it takes, and its peak memory in MiB."""
    seconds, kib = subprocess.check_output([sys.executable, "-S", "-c", WATCHER, command], cwd=folder).split()
    return float(seconds), int(kib) >> 10


def remove(path: Path) -> None:
    below = f"find {shlex.quote(str(path))} -mindepth 2 -maxdepth 2 -print0 2>/dev/null"
    subprocess.run(f"{below} | xargs -0 -n 8 -P 16 rm -rf; rm -rf {shlex.quote(str(path))}", shell=True, check=True)


def make_ready(race: Race, output: str) -> None:
    remove(race.folder / output)
    for top in (race.folder / name for name in race.evicted):
        os.sync()
        for path in filter(Path.is_file, top.rglob("*")):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run(race: Race, rounds: int) -> dict[str, Any]:
    commands = f"{race.prefix} {SHARDPRESS} {race.ours}", f"{race.prefix} sh -c {shlex.quote(race.peer)}"
    results: tuple[list[tuple[float, int]], ...] = ([], [])
    for _ in range(rounds):
        for command, output, own in zip(commands, race.outputs, results, strict=True):
            make_ready(race, output)
            own.append(shell(command, race.folder))
    ours, peer = (statistics.median(seconds for seconds, _ in own) for own in results)
    row = {"job": race.job, "seconds": round(ours, 2), "peer_seconds": round(peer, 2), "speedup": round(peer / ours, 2)}
    row["peak_mib"] = max(mib for _, mib in results[0])
    if race.ours.startswith(("compress", "decompress", "verify")) and not race.evicted:
        row |= timeline_of(race)
    if race.ours.startswith("compress"):
        stored = (stored_nbytes_of(race.folder / output) for output in race.outputs)
        row |= dict(zip(("stored_nbytes", "peer_stored_nbytes"), stored, strict=True))
    print(row, file=sys.stderr)
    return row


def stored_nbytes_of(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def timeline_of(race: Race) -> dict[str, str]:
    make_ready(race, race.outputs[0])
    command = f"{race.prefix} {PYTHON} -P {Path(__file__).with_name('timeline.py')} {time.time()} {race.ours} --json"
    printed = subprocess.check_output(command, shell=True, cwd=race.folder, stderr=subprocess.DEVNULL)
    moments, report = map(json.loads, printed.splitlines())
    devices = " + ".join(device.split()[0] for device in report["devices"])
    return {"devices": devices, "timeline": ", ".join(f"{step} {seconds}" for step, seconds in moments.items())}


def folder_races(what: str, folder: Path, prefix: str = "", *, verifies: bool = False) -> Iterator[Race]:
    """The races on the folder `data` there."""
    race = partial(Race, folder=folder, prefix=prefix)
    peer = "tar -c data | zstd -q -3 -T0 -o data.tar.zst && sync -f data.tar.zst"
    yield race(f"compress {what}", ours="compress data -o data.sp -q", peer=peer, outputs=("data.sp", "data.tar.zst"))
    peer = "mkdir out && zstd -q -d -c data.tar.zst | tar -x -C out && sync -f out"
    yield race(f"restore {what}", ours="decompress data.sp -o out -q", peer=peer)
    if verifies:
        yield race(f"verify {what}", ours="verify data.sp -q", peer="zstd -q -t data.tar.zst")


def copy_tree(tree: str, folder: Path) -> None:
    listing = f"find {shlex.quote(os.path.abspath(tree))} -mindepth 1 -maxdepth 1 -print0"
    shell(f"mkdir data && {listing} | xargs -0 -n 1 -P 16 cp -a -t data", folder)


def tree_races(options: argparse.Namespace, folder: Path) -> Iterator[Race]:
    copy_tree(options.tree, folder)
    shell(f"{SHARDPRESS} compress data -o data.sp -q && {SHARDPRESS} verify data.sp --against data -q", folder)
    yield from folder_races("a tree", folder, verifies=True)
    shell(f"rm -rf out && {SHARDPRESS} decompress data.sp -o out -q && diff -r --no-dereference data out/data", folder)
    yield from folder_races("a tree, no GPU", folder, "CUDA_VISIBLE_DEVICES=")


def two_core_races(options: argparse.Namespace, folder: Path) -> Iterator[Race]:
    copy_tree(options.tree, folder)
    two = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    yield from folder_races("a tree, no GPU, 2 cores", folder, f"CUDA_VISIBLE_DEVICES= taskset -c {two}")


def write_small_files(sample: Path, folder: Path, numbers: range) -> None:
    """Files of 2 to 6 KB, cut from all over the sample."""
    data = read_sample(sample, ONE_FILE_NBYTES)
    for number in numbers:
        (folder / f"{number:04}").mkdir(parents=True)
        for file in range(number * FILES_PER_FOLDER, (number + 1) * FILES_PER_FOLDER):
            start = file * 1_000_003 % (len(data) - 6000)
            with open(f"{folder}/{number:04}/{file:07}.dat", "wb", buffering=0) as out:
                out.write(data[start : start + 2000 + file * 7919 % 4000])


def small_file_races(options: argparse.Namespace, folder: Path) -> Iterator[Race]:
    for count in (options.files // 10, options.files):
        remove(folder / "data")
        shares = [range(first, count // FILES_PER_FOLDER, cores()) for first in range(cores())]
        with ProcessPoolExecutor(cores()) as pool:
            list(pool.map(partial(write_small_files, options.sample, folder / "data"), shares))
        yield from folder_races(f"{count:,} small files", folder)


def depth_races(options: argparse.Namespace, folder: Path) -> Iterator[Race]:
    for depth in (150, 1500):
        remove(folder / "data")
        shell(f"mkdir -p data{'/d' * depth} && echo end >data{'/d' * depth}/file", folder)
        yield from folder_races(f"{depth:,} nested folders", folder)


def one_file_races(options: argparse.Namespace, folder: Path) -> Iterator[Race]:
    sample = read_sample(options.sample, ONE_FILE_NBYTES)
    (folder / "file").write_bytes((sample * (ONE_FILE_NBYTES // len(sample) + 1))[:ONE_FILE_NBYTES])
    race = partial(Race, folder=folder, peer="zstd -q -3 -T0 file -o out && sync -f out")
    yield race("compress 100 MB into a .zst file", ours="compress file -o file.zst -q", outputs=("file.zst", "out"))
    into_dataset = partial(race, ours="compress file -o file.sp -q", outputs=("file.sp", "out"))
    yield into_dataset("compress 100 MB into a dataset")
    yield into_dataset("the same with an empty cache", prefix="SHARDPRESS_CACHE_DIR=$(mktemp -d -p .)")
    for command in ("--version", "--help", "ls file.sp"):
        yield Race(command.removesuffix(" file.sp"), folder, command, f"{PYTHON} -c pass")


def disk_races(options: argparse.Namespace, _: Path) -> Iterator[Race]:
    def direct_copy(source: str, nbytes: int) -> str:
        """The disk's own time to read those files, and then to write so many bytes."""
        read = f"ls {source} | xargs -P 16 -I@ dd if=@ of=/dev/null bs=8M iflag=direct status=none"
        write = f"dd if=/dev/zero of=out/@ bs=8M count={nbytes // (16 * 8 * MIB)} oflag=direct conv=fsync status=none"
        return f"{read} && mkdir out && seq 16 | xargs -P 16 -I@ {write}"

    with tempfile.TemporaryDirectory(dir=options.disk) as name:
        folder, nbytes = Path(name), options.gib * GIB
        write_sources(read_sample(options.sample, GIB), folder / "data", nbytes)
        shell(f"{SHARDPRESS} compress data -o data.sp -q", folder)
        stored_nbytes = stored_nbytes_of(folder / "data.sp")
        what, peer = f"{options.gib} GiB of huge files on a disk", direct_copy("data/*", stored_nbytes)
        yield Race(
            f"compress {what}", folder, "compress data -o data.sp -q", peer, ("data.sp", "out"), evicted=["data"]
        )
        shutil.rmtree(folder / "data")
        peer = direct_copy("data.sp/shards/*.zst", nbytes)
        yield Race(f"restore {what}", folder, "decompress data.sp -o out -q", peer, evicted=["data.sp"])


GROUPS = {
    "tree": tree_races,
    "small-files": small_file_races,
    "one-file": one_file_races,
    "depth": depth_races,
    "two-cores": two_core_races,
    "disk": disk_races,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="a file of your data, for all but the tree; .xz is unpacked first")
    parser.add_argument("--tree", default=sysconfig.get_path("purelib"), help="by default this Python's site-packages")
    parser.add_argument("--groups", default="", help=f"a regular expression for: {', '.join(GROUPS)}")
    parser.add_argument("--dir", default="/dev/shm", help="where to work; it needs three times the tree, or 20 GB")
    parser.add_argument("--disk", default="/var/tmp", help="a folder on a disk; it needs twice --gib")
    parser.add_argument("--gib", type=int, default=20)
    parser.add_argument("--files", type=int, default=10**6)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode, which saves 0.35 s
    rows = []
    for races in (races for name, races in GROUPS.items() if re.search(options.groups, name)):
        folder = Path(tempfile.mkdtemp(dir=options.dir))
        try:
            rows += [run(race, options.rounds) for race in races(options, folder)]
        finally:
            for path in [*folder.iterdir(), folder]:
                remove(path)
    peers = subprocess.check_output("tar --version | head -n 1; zstd -V", shell=True, text=True).splitlines()
    publish(f"Whole commands in {options.dir}", rows, options.json, peers=peers)


if __name__ == "__main__":
    main()
