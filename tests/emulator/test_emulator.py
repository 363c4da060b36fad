from pathlib import Path

import numpy as np
import pytest

from shardpress.cuda.device import Kernel, address_of
from tests.emulator import EmulationError, Emulator


def run(name, threads, seed, *, blocks=1, with_barrier=True):
    out = np.zeros(blocks * threads + 1, np.uint32)
    kernel = Kernel(Path(__file__).with_name("probes.cu"), name, threads)
    Emulator(seed).launch(kernel, blocks, [address_of(out), with_barrier])
    return tuple(out.tolist())


@pytest.mark.parametrize(("name", "threads"), [("reverse_block", 128), ("reverse_warp", 32)])
def test_a_missing_barrier_shows(name, threads):
    expected = (*reversed(range(threads)), 0)
    assert {run(name, threads, seed) for seed in range(5)} == {expected}
    racy = {run(name, threads, seed, with_barrier=False) for seed in range(5)}
    assert len(racy) == 5 and expected not in racy


def test_atomics_are_exact_in_an_order_that_the_seed_picks():
    total, *tickets = run("take_tickets", 64, seed=1, blocks=3)
    assert total == 192 and sorted(tickets) == list(range(192))
    assert run("take_tickets", 64, 1, blocks=3) == (total, *tickets) != run("take_tickets", 64, 2, blocks=3)


def test_a_divergent_collective_is_an_error():
    with pytest.raises(EmulationError, match="diverged"):
        run("diverge", 32, seed=0)
