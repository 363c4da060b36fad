"""Kill workers, clients, commands and whole clusters at random moments of real jobs, and check what is left.

python -m tests.support.soaks.soak --kills 200 --seed 1
"""

import argparse
import json
import os
import random
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import shardpress as sp
from tests.support import files, samples
from tests.support.processes import Service, kill_group, wait_until

VICTIMS = ("worker", "client", "cluster", "command")
MODES = {"new": [], "overwrite": ["--overwrite"], "append": ["--append"]}
SHARDS, SHARD_NBYTES = 12, 1 << 18
FILES_OF_A_COMMIT = 5


def contents(dest):
    """None if there is no dataset. A damaged one raises."""
    if not (dest / "manifest.json").exists():
        return None
    sp.verify(dest, workers=0, device="cpu")
    return files.read_all(dest)


def names_in(dest):
    """Drafts come and go."""
    folders = [folder for folder in (dest / "shards", dest / "pages") if folder.exists()]
    return {name for folder in folders for name in os.listdir(folder) if not name.startswith("draft")}


def has_active_job(service):
    return bool(service.jobs("--status", "queued,running"))


def strike(victim, service, command, rng):
    if victim == "worker":
        rng.choice(wait_until(service.workers)).kill()
    elif victim == "cluster":
        service.kill()
    else:
        kill_group(command)


def one_round(service, folder, victim, mode, rng):
    """Returns where in the job the kill fell."""
    dest = folder / "ds"
    old = {} if mode == "new" else {"old": samples.mixed(300_000, rng.randrange(100))}
    new = {"new": rng.randbytes(99) + samples.mixed(SHARDS * SHARD_NBYTES - 99, rng.randrange(100))}
    files.write(folder, old | new)
    if old:
        sp.compress(folder / "old", dest, workers=0, device="cpu")
    before, after = old or None, (old if mode == "append" else {}) | new
    where = ["--workers", "0"] if victim == "command" else service.where
    arguments = ["compress", folder / "new", "-o", dest, "--shard-size", SHARD_NBYTES, *MODES[mode], *where]

    # Half of the kills aim at the commit, which is over in milliseconds.
    earlier, first = names_in(dest), rng.choice([1, 2 * SHARDS])
    moment, command = rng.randint(first, 2 * SHARDS + FILES_OF_A_COMMIT), service.spawn(*arguments)
    while len(names_in(dest) - earlier) < moment and command.poll() is None:
        time.sleep(0.0002)
    made = len(names_in(dest) - earlier)
    phase = "over" if command.poll() is not None else "commit" if made >= 2 * SHARDS else "shards"
    strike(victim, service, command, rng)

    if victim == "cluster":
        service.start()
    if victim in ("worker", "cluster"):
        errors = command.communicate()[1]
        assert command.returncode == 0, errors
    elif victim == "client":
        wait_until(lambda: not has_active_job(service))
    else:
        state = contents(dest)
        assert state in (before, after)
        finished = {name for name in names_in(dest) - earlier if name.endswith(".idx")}
        report = json.loads(service.run(*arguments, "--json").stdout)
        if state == before:
            assert finished <= names_in(dest) and report["kept_shards"] == len(finished)
        else:
            assert report["was_done"] == (mode != "overwrite")
    assert contents(dest) == after
    assert sp.verify(dest, workers=0, device="cpu").strays == []
    return phase


def soak(folder, kills, seed):
    rng, tally = random.Random(seed), Counter()
    with Service(folder / "service") as service:
        for number in range(kills):
            victim, mode = VICTIMS[number % len(VICTIMS)], rng.choice(list(MODES))
            tally.update([victim, mode, one_round(service, folder / "round", victim, mode, rng)])
            shutil.rmtree(folder / "round")
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print(dict(soak(Path(temporary), options.kills, options.seed)))
