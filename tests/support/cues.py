"""A Dask preload that makes real workers wait, die or fail on cue. A cue is a file in $SHARDPRESS_TEST_CUES."""

import asyncio
import json
import os
import signal
import time
from pathlib import Path

from shardpress import errors
from shardpress.formats.dataset.storage import Storage
from shardpress.operations.restore.target import Target
from shardpress.sources import files as sources

VARIABLE = "SHARDPRESS_TEST_CUES"


class Cues:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)

    def give(self, name, **details):
        (self.folder / "draft").write_text(json.dumps(details))
        (self.folder / "draft").replace(self.folder / name)

    def withdraw(self, name):
        (self.folder / name).unlink(missing_ok=True)

    def hold(self, source, offset=0):
        """Reads of that file wait, from that offset on."""
        self.give(f"hold-{source}", offset=offset)

    def release(self, source):
        self.withdraw(f"hold-{source}")

    def clear(self):
        for path in self.folder.iterdir():
            path.unlink()

    def get(self, name):
        try:
            return json.loads((self.folder / name).read_text())
        except FileNotFoundError:
            return None

    def take(self, name):
        """Only one worker gets it."""
        try:
            (self.folder / name).unlink()
        except FileNotFoundError:
            return False
        return True

    def log(self, name, *row):
        with open(self.folder / f"{name}.log", "a") as file:
            file.write(json.dumps([os.getpid(), *row]) + "\n")

    def logged(self, name, source):
        """Each row is a process id and an offset."""
        path = self.folder / f"{name}.log"
        rows = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        return [(pid, offset) for pid, file, offset in rows if file == source]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def dask_setup(worker):
    cues, read, promote = Cues(os.environ[VARIABLE]), sources.read_local, Storage.promote

    def read_on_cue(names, paths, watch, *columns, **options):
        for row, path in enumerate(paths.tolist()):
            obey_cues(path, int(columns[0][row]))
            own = slice(row, row + 1)
            read(names[own], paths[own], watch, *(column[own] for column in columns), **options)

    def obey_cues(path, offset):
        name = os.path.basename(path)
        if (hold := cues.get(f"hold-{name}")) and offset >= hold["offset"]:
            cues.log("held", name, offset)
            while cues.get(f"hold-{name}"):
                time.sleep(0.02)
        if slow := cues.get(f"slow-{name}"):
            time.sleep(slow["seconds"])
        if cues.get(f"crash-{name}") is not None:
            die()
        if cues.get(f"kill-service-{name}") is not None:
            os.killpg(0, signal.SIGKILL)
        if cues.take(f"poison-{name}"):
            raise errors.PoisonedDeviceError("CUDA failed: an illegal memory access")
        if cues.take(f"hiccup-{name}"):
            raise errors.TransientStorageError(f"cannot read {path!r}: Stale file handle")
        cues.log("reads", name, offset)

    def promote_on_cue(*arguments):
        if cues.take("die-before-commit"):
            die()
        has_won = promote(*arguments)
        if cues.take("die-after-commit"):
            die()
        while cues.get("hold-after-commit") is not None:
            time.sleep(0.02)
        return has_won

    def move_on_cue(*arguments, move=Target._move):
        move(*arguments)
        if cues.take("die-after-moving"):
            die()

    sources.read_local, Storage.promote, Target._move = read_on_cue, promote_on_cue, move_on_cue


async def begin_heartbeat(worker):
    """It is left opening a new connection."""
    worker.rpc.collect()
    beat = asyncio.ensure_future(worker.heartbeat())
    await asyncio.sleep(0)
    return beat


async def dask_teardown(worker):
    cues = Cues(os.environ[VARIABLE])
    if cues.get("beat-while-closing") is not None:
        cues.log("beats", "closing", 0)
        await begin_heartbeat(worker)
