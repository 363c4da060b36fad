"""Time nightly snapshots beside restic, as whole commands with default flags, and count the bytes that each adds.

Each night 1% of a tree's files change: most are edited in one place, and the others deleted or replaced. The large file
is a tar archive of the tree, and each night gets 20 insertions. The contenders take turns on the same state.
"""

import argparse
import os
import random
import shlex
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import shardpress as sp
from benchmarks.common import GIB, MIB, publish
from benchmarks.real_work import SHARDPRESS, copy_tree, remove, shell, stored_nbytes_of
from shardpress.engine.context import JobContext
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.pages.pieces import HASHED, Pieces
from shardpress.formats.dataset.storage import storage_at
from shardpress.formats.ranges import Ranges
from shardpress.operations.commit.transaction import Transaction
from shardpress.operations.snapshot.piece_index import PieceIndex

Row = dict[str, Any]

INSERTIONS = 20
SETTLING_SECONDS = 1.5  # a file that has just changed is read again the next night
NO_GPU = "CUDA_VISIBLE_DEVICES="


def words(rng: random.Random) -> bytes:
    return b" ".join(b"%x" % rng.getrandbits(20) for _ in range(rng.randrange(10, 2000)))


def change_tree(folder: Path, rng: random.Random) -> None:
    paths = sorted(Path(top, name) for top, _, names in os.walk(folder) for name in names)
    for path in rng.sample(paths := [path for path in paths if not path.is_symlink()], len(paths) // 100):
        data, fate = path.read_bytes(), rng.random()
        path.unlink()  # it may have hard links
        if fate < 0.8:
            at = rng.randint(0, len(data))
            path.write_bytes(data[:at] + words(rng) + data[at + rng.randrange(100) :])
        elif fate < 0.9:
            path.with_name(f"{path.name}.new").write_bytes(words(rng))


def insert_into_file(folder: Path, rng: random.Random) -> None:
    path = folder / "large"
    with path.open("rb") as old, path.with_suffix(".new").open("wb") as new:
        for stop in [*sorted(rng.sample(range(size := path.stat().st_size), INSERTIONS)), size]:
            while old.tell() < stop:
                new.write(old.read(min(stop - old.tell(), 64 * MIB)))
            new.write(words(rng) if stop < size else b"")
    path.with_suffix(".new").replace(path)


def nights(what: str, folder: Path, change: Callable[[Path, random.Random], None], options: Any) -> Iterator[Row]:
    restic = f"{shlex.quote(options.restic)} -q -r restic --cache-dir cache --insecure-no-password"
    ours = {"ours": "", "no_gpu": NO_GPU} if options.gpu else {"no_gpu": NO_GPU}

    def race(job: str, command: str, peer: str, rounds: int = 1) -> Row:
        """A job of several rounds begins its output anew each time."""
        commands = {name: f"{prefix} {SHARDPRESS} {command.format(name)} -q" for name, prefix in ours.items()}
        row: Row = {"job": f"{what}: {job}"}
        for name, own in (commands | {"restic": f"{restic} {peer}"}).items():
            seconds = []
            for _ in range(rounds if name != "restic" else 1):
                if rounds > 1 and name != "restic":
                    remove(folder / name)
                remove(folder / "out")
                before = stored_nbytes_of(folder / name)
                seconds.append(shell(own, folder)[0])
            row |= {f"{name}_seconds": round(statistics.median(seconds), 2)}
            row |= {f"{name}_added_nbytes": stored_nbytes_of(folder / name) - before}
            if job == "restore" and name != "restic":
                shell("diff -r --no-dereference data out/data", folder)
        print(row, file=sys.stderr)
        return row

    def plain(prefix: str) -> float:
        remove(folder / "plain")
        return shell(f"{prefix} {SHARDPRESS} compress data -o plain -q", folder)[0]

    shell(f"{restic} init", folder)
    time.sleep(SETTLING_SECONDS)
    plain_seconds = {
        name: statistics.median(plain(prefix) for _ in range(options.rounds)) for name, prefix in ours.items()
    }
    plain_nbytes, rng = stored_nbytes_of(folder / "plain"), random.Random(0)
    remove(folder / "plain")
    first = race("first snapshot", "compress data -o {} --snapshot 0", "backup data", options.rounds)
    yield (
        first
        | {f"{name}_plain_seconds": round(own, 2) for name, own in plain_seconds.items()}
        | {"plain_nbytes": plain_nbytes}
    )
    for night in range(1, options.nights + 1):
        change(folder / "data", rng)
        time.sleep(SETTLING_SECONDS)
        yield race(f"night {night}", f"compress data -o {{}} --snapshot {night}", "backup data")
    yield race("forget all but the last", "forget {} --keep-last 1", "forget --keep-last 1 --prune")
    yield race("restore", "decompress {} -o out", "restore latest --target out")


def tree_rows(folder: Path, options: Any) -> Iterator[Row]:
    copy_tree(options.tree, folder)
    return nights("a tree", folder, change_tree, options)


def large_file_rows(folder: Path, options: Any) -> Iterator[Row]:
    shell(
        f"mkdir data && tar -c -C {shlex.quote(options.tree)} . | head -c {int(options.gib * GIB)} >data/large", folder
    )
    return nights("a large file", folder, insert_into_file, options)


def append_rows(folder: Path, options: Any) -> Iterator[Row]:
    """Small commits in this process, where nothing else hides their cost."""
    for kind in ("append", "snapshot"):
        seconds = []
        for number in range(options.commits + 1):
            (source := folder / f"{number:05}").write_bytes(words(random.Random(number)))
            how: Any = {"append": True} if kind == "append" else {"snapshot": str(number)}
            start = time.perf_counter()
            sp.compress(source, folder / kind, device="cpu", **how)
            seconds.append(time.perf_counter() - start)
        first, last = (round(1000 * statistics.median(own), 1) for own in (seconds[1:33], seconds[-64:]))
        yield {"job": f"{options.commits:,} times {kind}", "first_milliseconds": first, "last_milliseconds": last}


def add_made_up_pieces(dest: str | Path, pieces: Pieces) -> None:
    """List pieces that no shard holds, which is all that an index needs."""
    base, context = Manifest(storage_at(dest)), JobContext(os.urandom(6).hex())
    transaction = Transaction(base.storage, base.found_root, base.root.generation + 1, context)
    transaction.prepare()
    transaction.commit(lambda change: change.add_pieces(pieces), Exception, context)


def index_rows(folder: Path, options: Any) -> Iterator[Row]:
    sp.compress(np.zeros(1), dest := folder / "index", device="cpu")
    rng, pieces = np.random.default_rng(0), np.ones(min(options.pieces, 10**7), HASHED)
    for first in range(0, options.pieces, len(pieces)):
        pieces["digest"], pieces["offset"] = (
            np.frombuffer(rng.bytes(32 * len(pieces)), "S32"),
            first + np.arange(len(pieces)),
        )
        add_made_up_pieces(dest, pieces)
    index, count = PieceIndex(storage_at(dest), Ranges()), first + len(pieces)
    tracemalloc.start()
    start = time.perf_counter()
    index.find(pieces["digest"][:1])
    row = {"job": f"an index of {count:,} pieces", "load_seconds": round(time.perf_counter() - start, 2)}
    row["peak_mib"] = tracemalloc.get_traced_memory()[1] >> 20
    tracemalloc.stop()
    start, asked = time.perf_counter(), pieces[: 10**6]
    found = np.concatenate([index.find(asked["digest"][at : at + 256]) for at in range(0, len(asked), 256)])
    assert np.array_equal(found, asked["offset"])
    yield row | {"found_per_second": round(len(asked) / (time.perf_counter() - start))}


GROUPS = {"tree": tree_rows, "large-file": large_file_rows, "commits": append_rows, "index": index_rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=["tree", "large-file"])
    parser.add_argument("--tree", default=sysconfig.get_path("purelib"), help="by default this Python's site-packages")
    parser.add_argument("--restic", default="restic", help="the program, from release 0.17 on")
    parser.add_argument("--dir", default="/dev/shm", help="where to work; it needs four times the tree")
    parser.add_argument("--no-gpu", dest="gpu", action="store_false", help="time only the runs without one")
    parser.add_argument("--gib", type=float, default=4, help="the most that the large file has")
    parser.add_argument("--nights", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3, help="of our first snapshots and plain jobs")
    parser.add_argument("--commits", type=int, default=1000)
    parser.add_argument("--pieces", type=int, default=10**7)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    rows, facts = [], {}
    for name in options.groups:
        folder = Path(tempfile.mkdtemp(dir=options.dir))
        try:
            rows += GROUPS[name](folder, options)
        finally:
            remove(folder)
    if {"tree", "large-file"} & {*options.groups}:
        facts["peers"] = [" ".join(subprocess.check_output([options.restic, "version"], text=True).split()[:2])]
    publish(f"Snapshots in {options.dir}", rows, options.json, **facts)


if __name__ == "__main__":
    main()
