"""States to save, and ways to compare them that do not go through a checkpoint."""

import io
import random
from collections import deque
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

from shardpress.integrations.torch_checkpoint import Reader, Writer
from tests.support import arrays

WORDS = 37  # no number of ranks divides it


class Training:
    """A model with tied weights, its optimiser and its schedule. The seed decides their values and the batches."""

    def __init__(self, seed, mesh=None, device="cpu"):
        torch.manual_seed(seed)
        layers = nn.Embedding(WORDS, 16), nn.Linear(16, 3), nn.Tanh(), nn.Linear(3, 16), nn.Linear(16, WORDS)
        layers[-1].weight = layers[0].weight
        self.model, self._device = nn.Sequential(*layers).to(device), device
        if mesh:
            for module in (layers[1], layers[3], self.model):
                fully_shard(module, mesh=mesh)
        self.optimiser = torch.optim.AdamW(self.model.parameters(), lr=0.01 * (seed + 1))
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimiser, 10)
        self.batches = torch.Generator().manual_seed(seed)

    def train(self, steps):
        for _ in range(steps):
            words = torch.randint(WORDS, (8,), generator=self.batches).to(self._device)
            self.model(words).square().mean().backward()
            self.optimiser.step()
            self.optimiser.zero_grad()
            self.schedule.step()
        return self

    def state_dict(self):
        model, optimiser = get_state_dict(self.model, self.optimiser)
        rest = {"schedule": self.schedule.state_dict(), "batches": self.batches.get_state()}
        return {"model": model, "optimiser": optimiser, **rest}

    def load_state_dict(self, state):
        set_state_dict(self.model, self.optimiser, model_state_dict=state["model"], optim_state_dict=state["optimiser"])
        self.schedule.load_state_dict(state["schedule"])
        self.batches.set_state(state["batches"])


def tensors(seed=0):
    """Shapes that leave ranks with uneven and empty shards."""
    draw = np.random.default_rng(seed).normal
    shapes = {"matrix": (13, 10), "few rows": (2, 5), "cube": (5, 3, 7), "empty": (0, 4), "hollow": (4, 0)}
    state = {name: torch.from_numpy(draw(size=shape)).float() for name, shape in shapes.items()}
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.int64, torch.bool, torch.complex64):
        state[str(dtype)] = torch.from_numpy(draw(size=(9, 6)) * 9).clamp(min=0).to(dtype)
    return state


def values():
    """What schedules, generators and data loaders keep beside tensors."""
    return {
        "python": random.Random(1).getstate(),
        "numpy": np.random.RandomState(2).get_state(),
        "generator": np.random.default_rng(3).bit_generator.state,
        "numbers": [None, True, -(2**100), float("inf"), float("nan"), np.float32(0.5), 1 + 2j],
        "bytes": [b"\x80\x00", b"", bytearray(b"ab"), io.BytesIO(b"cd")],
        "collections": [{3, "a"}, frozenset([(1, 2)]), deque([1, 2], maxlen=5), range(2, 9, 3), Path("a/b")],
        "torch": (torch.bfloat16, torch.device("cuda:1"), torch.Size([2, 3]), torch.arange(3)),
        "lookalikes": ({"!bytes": 1}, {"!dict": {"!": b"x"}}),
    }


def described(value):
    """Equal only for equal types and bits. The order of a dict's keys does not count."""
    if isinstance(value, torch.Tensor):
        own = (value.full_tensor() if isinstance(value, DTensor) else value).detach().cpu().resolve_conj()
        flat = torch.empty(own.numel(), dtype=own.dtype).copy_(own.reshape(-1))
        return str(own.dtype), tuple(own.shape), flat.view(torch.uint8).numpy().tobytes() if own.numel() else b""
    if isinstance(value, dict):
        return {key: described(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return type(value), list(map(described, value))
    if isinstance(value, set | frozenset | io.BytesIO):
        return type(value), value.getvalue() if isinstance(value, io.BytesIO) else set(value)
    return arrays.described(value)


def save(state, dest, **options):
    dcp.save(state, storage_writer=Writer(dest, **options))


def load_into(state, dest, **options):
    dcp.load(state, storage_reader=Reader(dest, **options))
    return state


@contextmanager
def failing(kind, match):
    """PyTorch wraps the errors of all the ranks in one of its own."""
    with pytest.raises(dcp.CheckpointException) as caught:
        yield
    for error, _ in caught.value.failures.values():
        with pytest.raises(kind, match=match):
            raise error
