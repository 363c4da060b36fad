"""A sample of a checkpoint that two ranks saved through `torch.distributed.checkpoint`."""

import tempfile
from pathlib import Path

import torch

from tests.torch_checkpoint.on_ranks import sharded
from tests.torch_checkpoint.ranks import Ranks
from tests.torch_checkpoint.states import save, values


def sample_state(cut=lambda state, axes: state):
    counts = torch.arange(35).reshape(5, 7)
    model = cut({"rows": counts.bfloat16(), "one row": counts[:1].float()}, (0,)) | cut({"columns": counts}, (1,))
    model |= {"whole": counts.int(), "a/b": torch.tensor(0.5), "empty": torch.empty(0, 3)}
    kept = {name: value for name, value in values().items() if name not in ("python", "numpy", "generator")}
    return {"model": model, "groups": [{"lr": 0.1, "betas": (0.9, 0.99)}, counts[0]], "values": kept}


def save_sample(dest, device):
    save(sample_state(sharded), dest, device=device)


def freeze(folder, device):
    with tempfile.TemporaryDirectory() as scratch, Ranks(2, Path(scratch), has_gpu=device == "gpu") as ranks:
        ranks.run(save_sample, folder / "dataset", device)
