"""Fine-tune a small language model with a series of checkpoints, kill it halfway, and resume it.

It needs `torch` and `transformers`, and downloads the model. The text is Python's own manual.
"""

import argparse
import multiprocessing
import os
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import shardpress as sp

CHECKPOINTS, TOKENS = 20, 128
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Training:
    def __init__(self, options: argparse.Namespace) -> None:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # or a GPU would not repeat its own results
        torch.use_deterministic_algorithms(True)
        torch.manual_seed(0)
        self.model = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype).to(DEVICE).train()
        self.optimiser, self.step = torch.optim.AdamW(self.model.parameters(), lr=2e-5), 0
        tokenizer, text = AutoTokenizer.from_pretrained(options.model), "".join(topics.values())[: 1 << 17]
        self._tokens = tokenizer(text, return_tensors="pt", verbose=False).input_ids.to(DEVICE)
        self._random = torch.cuda if DEVICE == "cuda" else torch

    def advance(self, steps: int) -> None:
        for _ in range(steps):
            batch = self._tokens[:, self.step * TOKENS :][:, :TOKENS]
            self.model(batch, labels=batch).loss.backward()
            self.optimiser.step()
            self.optimiser.zero_grad()
            self.step += 1

    def state(self) -> dict[str, Any]:
        state = {"model": self.model.state_dict(), "optimiser": self.optimiser.state_dict()}
        return state | {"random": self._random.get_rng_state(), "step": self.step}

    def resume(self, ds: sp.Dataset) -> None:
        ds.load("model", out=self.model.state_dict())
        self.optimiser.load_state_dict(ds.load("optimiser"))
        self._random.set_rng_state(ds.load("random"))
        self.step = ds.load("step")


def train(options: argparse.Namespace, dest: Path, halfway: Any = None) -> Training:
    run = Training(options)
    if (dest / "manifest.json").exists():
        run.resume(sp.open(dest))
        print(f"Resumed from step {run.step}")
    while run.step < CHECKPOINTS * options.every:
        run.advance(options.every)
        if halfway and run.step > CHECKPOINTS // 2 * options.every:
            halfway.set()  # the kill comes during this save, or soon after
        sp.compress(run.state(), dest, snapshot=f"step-{run.step}")
    return run


def option_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--every", type=int, default=5, help="steps between checkpoints")
    return parser


def main() -> None:
    options, processes = option_parser().parse_args(), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        dest, halfway = Path(folder, "run.sp"), processes.Event()
        (doomed := processes.Process(target=train, args=(options, dest, halfway))).start()
        while doomed.is_alive() and not halfway.wait(1):
            pass
        doomed.join(0.02)
        doomed.kill()
        doomed.join()
        resumed = train(options, dest).model.state_dict()

        (unbroken := Training(options)).advance(CHECKPOINTS * options.every)
        for name, weights in unbroken.model.state_dict().items():
            assert torch.equal(weights.view(torch.uint8), resumed[name].view(torch.uint8)), name
        print("The weights are bit-identical to those of a run that was never stopped")
        snapshots = sp.open(dest).snapshots()
        size, stored = (sum(snapshot[key] for snapshot in snapshots) / 1e6 for key in ("size", "added_size"))
        print(f"{len(snapshots)} checkpoints of {size:,.0f} MB in all take {stored:,.0f} MB")


if __name__ == "__main__":
    main()
