"""Time the fsspec file system on the CPU: one file in order beside `zstd -d`, and opening a dataset of many entries."""

import argparse
import hashlib
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO, Any
from unittest import mock

import fsspec

import shardpress as sp
from benchmarks import texts
from benchmarks.common import GIB, MIB, publish, read_sample
from shardpress.formats.dataset.pages.reader import PageReader

FILES_PER_FOLDER = 1000


def in_steps(nbytes: int, file: IO[bytes]) -> int:
    return sum(map(len, iter(partial(file.read, nbytes), b"")))


def hashed(file: IO[bytes]) -> int:
    digest, nbytes = hashlib.sha256(), 0
    while data := file.read(MIB):
        digest.update(data)
        nbytes += len(data)
    return nbytes


READS: dict[str, Callable[[IO[bytes]], int]] = {
    "reads of 1 MiB": partial(in_steps, MIB),
    "reads of 8 KiB": partial(in_steps, 8192),
    "SHA-256": hashed,
    "lines": lambda file: sum(map(len, file)),
    "one read": lambda file: len(file.read()),
}
QUESTIONS: dict[str, Callable[[Any, str], object]] = {
    "open": lambda fs, folder: fs,
    "read one file": lambda fs, folder: fs.cat_file(f"{folder}/000"),
    "list one folder": lambda fs, folder: fs.ls(folder),
    "glob in ten folders": lambda fs, folder: fs.glob(f"{folder[:-1]}?/00?"),
    "find all": lambda fs, folder: fs.find(""),
}


def through_ours(dataset: Path, read: Callable[[IO[bytes]], int]) -> int:
    with fsspec.open(f"shardpress://file::{dataset}") as file:
        return read(file)


def through_zstd(stored: Path, read: Callable[[IO[bytes]], int]) -> int:
    with subprocess.Popen(["zstd", "-dc", stored], stdout=subprocess.PIPE, bufsize=1 << 16, pipesize=MIB) as zstd:
        return read(zstd.stdout)


def in_order(name: str, data: bytes, folder: Path, rounds: int) -> Iterator[dict[str, Any]]:
    """The sides take turns, and the best round of each counts. `zstd -t` only decodes, and hands nothing over."""
    source, dataset, stored = folder / "file", folder / f"{name}.sp", folder / f"{name}.zst"
    source.write_bytes(data)
    sp.compress(source, dataset, codec="zstd", device="cpu")
    subprocess.run(["zstd", "-q", "--rm", source, "-o", stored], check=True)
    for how, read in READS.items():
        sides = {"ours": partial(through_ours, dataset, read), "zstd": partial(through_zstd, stored, read)}
        sides["zstd_alone"] = lambda: subprocess.run(["zstd", "-qt", stored], check=True) and len(data)
        best = dict.fromkeys(sides, float("inf"))
        for side in list(sides) * rounds:
            start = time.perf_counter()
            assert sides[side]() == len(data)
            best[side] = min(best[side], time.perf_counter() - start)
        yield {"data": name, "read": how} | {f"{side}_gbps": round(len(data) / best[side] / 1e9, 3) for side in sides}


def first_answer(dataset: Path, question: str, folder: str) -> tuple[float, int]:
    """Return the seconds and the pages that opening and asking take, in a process that has not seen the dataset."""
    kind = fsspec.get_filesystem_class("shardpress")
    with mock.patch.object(PageReader, "load", autospec=True, side_effect=PageReader.load) as load:
        start = time.perf_counter()
        QUESTIONS[question](kind(dataset), folder)
        return time.perf_counter() - start, load.call_count


def opening(count: int, folder: Path, rounds: int) -> Iterator[dict[str, Any]]:
    """Only the first file of each folder has bytes, so that the files take little room on the disk."""
    source, dataset = folder / f"files-{count}", folder / f"{count}.sp"
    for first in range(0, count, FILES_PER_FOLDER):
        (own := source / f"{first // FILES_PER_FOLDER:04}").mkdir(parents=True)
        for number in range(min(FILES_PER_FOLDER, count - first)):
            (own / f"{number:03}").write_bytes(b"" if number else own.name.encode() * 1024)
    sp.compress(source, dataset, device="cpu")
    middle = f"{source.name}/{count // FILES_PER_FOLDER // 2:04}"
    for question in QUESTIONS:
        runs = []
        for _ in range(rounds):
            with ProcessPoolExecutor(1) as pool:
                runs.append(pool.submit(first_answer, dataset, question, middle).result())
        seconds, pages = min(runs)
        yield {"files": count, "question": question, "ms": round(seconds * 1000, 1), "pages": pages}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="a file of your data, which is repeated; .xz is unpacked first")
    parser.add_argument("--gib", type=float, default=0.5)
    parser.add_argument("--files", type=int, nargs="*", default=[10_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--dir", help="where to work")
    parser.add_argument("--json", type=Path)
    options, rows = parser.parse_args(), []
    nbytes = int(options.gib * GIB)
    sample = read_sample(options.sample, nbytes)
    makers = {
        "logs": texts.logs,
        options.sample.name.removesuffix(".xz"): lambda n: (sample * -(-n // len(sample)))[:n],
    }
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        for count in options.files:
            rows += opening(count, Path(folder), options.rounds)
        for name, make in makers.items():
            rows += in_order(name, make(nbytes), Path(folder), options.rounds)
    publish("The file system", rows, options.json, gib=options.gib, rounds=options.rounds)


if __name__ == "__main__":
    main()
