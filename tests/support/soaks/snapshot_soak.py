"""Kill jobs that change one dataset, alone and in racing pairs, and check after each kill that nothing is lost.

python -m tests.support.soaks.snapshot_soak --kills 1000 --seed 1

Each job is a forked process that gets SIGKILL: after a random time, or just before a random one of its steps on files.
"""

import argparse
import itertools
import os
import random
import signal
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import shardpress as sp
from tests.support.snapshots import all_snapshots, is_anywhere_in, put

SMALL = {"chunk_size": 1024, "shard_size": 4096, "device": "cpu"}
STEPS = ("fsync", "link", "replace", "unlink")
MOST_SNAPSHOTS = 4


class Command(NamedTuple):
    kind: str
    run: Callable[[], object]
    apply: Callable[[dict], dict]
    """From the files of each snapshot to what they are afterwards."""
    secret: bytes = b""


def snapshot(name, contents):
    expected = put(contents)
    return Command(
        "snapshot", lambda: sp.compress("work", "ds", snapshot=name, **SMALL), lambda old: old | {name: expected}
    )


def append(name, data):
    def apply(old):
        return old | {(latest := list(old)[-1]): old[latest] | {name: data}}

    Path(name).write_bytes(data)
    return Command("append", lambda: sp.compress(name, "ds", append=True, **SMALL), apply)


def forget(name):
    return Command("forget", lambda: sp.forget("ds", name, device="cpu"), lambda old: without(name, old))


def remove(name, data):
    def apply(old):
        return {at: without(name, own) for at, own in old.items()}

    return Command("remove", lambda: sp.remove("ds", name, device="cpu"), apply, data[:32])


def without(key, mapping):
    return {other: value for other, value in mapping.items() if other != key}


def choose_commands(number, state, contents, rng):
    """One or two that do not stand in each other's way. A snapshot may bring back bytes that are being freed."""
    stored = {name: data for own in state.values() for name, data in own.items()}
    contents[f"file-{number}"] = rng.randbytes(rng.randrange(100, 6000))
    while len(contents) > 5:
        del contents[rng.choice(list(contents))]
    removable = sorted(name for name in stored if "back-" not in name and name.removeprefix("work/") not in contents)
    commands = [lambda: append(f"extra-{number}", rng.randbytes(5000))]
    if len(state) > 1:
        commands += [lambda: forget(rng.choice(list(state)))] * (2 + 9 * (len(state) >= MOST_SNAPSHOTS))
    if removable:
        commands += [lambda: remove(name := rng.choice(removable), stored[name])] * 2
    chosen = [rng.choice(commands)()] if rng.random() < 0.8 or len(state) > MOST_SNAPSHOTS else []
    if not chosen or (rng.random() < 0.5 and len(state) <= MOST_SNAPSHOTS):
        back = {f"back-{number}": stored[rng.choice(sorted(stored))]} if stored else {}
        chosen.append(snapshot(f"night-{number}", contents | back))
    return chosen


def start(command, step):
    """Run it in a child, which kills itself before that step, if it gets so far."""
    if child := os.fork():
        return child
    steps = itertools.count()

    def deadly(real):
        return lambda *arguments: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == step else real(*arguments)

    try:
        for name in STEPS:
            setattr(os, name, deadly(getattr(os, name)))
        command.run()
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def outcomes(state, commands, must_land):
    """What the dataset may hold, with the commands that have then landed."""
    for count in range(len(commands) + 1):
        for order in itertools.permutations(commands, count):
            after = state
            for command in order:
                after = command.apply(after)
            if set(must_land) <= set(order):
                yield list(after.items()), order


def one_round(state, commands, rng, tally):
    is_timed = rng.random() < 0.4
    steps = [
        None if is_timed or place else rng.randrange(55) for place in rng.sample(range(len(commands)), len(commands))
    ]
    children = list(map(start, commands, steps))
    if is_timed:
        time.sleep(rng.uniform(0, 0.05))
        os.kill(rng.choice(children), signal.SIGKILL)
    statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    assert set(statuses) <= {0, -signal.SIGKILL}, statuses

    assert sp.verify("ds", device="cpu").ok
    now, survivors = (
        all_snapshots(),
        [command for command, status in zip(commands, statuses, strict=True) if not status],
    )
    landed = [order for after, order in outcomes(state, commands, survivors) if after == list(now.items())]
    assert landed, "the dataset holds what no order of the commands gives"
    for command in (command for command in commands if command not in survivors):
        has_landed = command in landed[-1]
        tally.update(["kills", command.kind, "after the commit" if has_landed else "before the commit"])
        tally["beside another job"] += len(commands) > 1
        if not has_landed:
            command.run()
            now = command.apply(now)
    sp.forget("ds", keep_last=99, device="cpu")  # which cleans up, as any commit does
    assert all_snapshots() == now and sp.verify("ds", device="cpu").strays == []
    for secret in (command.secret for command in commands if command.secret and len(commands) == 1):
        assert is_anywhere_in("ds", secret) == any(secret in data for own in now.values() for data in own.values())
    return now


def soak(folder, kills, seed):
    rng, tally, contents = random.Random(seed), Counter(), {"first": b"first"}
    with chdir(folder):
        (first := snapshot("first", contents)).run()
        state = first.apply({})
        for number in itertools.takewhile(lambda _: tally["kills"] < kills, itertools.count()):
            state = one_round(state, choose_commands(number, state, contents, rng), rng, tally)
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print(dict(soak(temporary, options.kills, options.seed)))
