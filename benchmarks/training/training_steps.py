"""Measure the deltas of a real model on the CPU, beside XOR with zstd. It needs `transformers`.

One is a fine-tuned model against its base. The others are single steps of AdamW at several learning rates, on the text
of this project's docs, with a master copy in float32 that is also rounded to bfloat16.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
import zstandard
from transformers import AutoModelForCausalLM, AutoTokenizer

import shardpress as sp
from benchmarks.common import publish

WARM_UP_STEPS, WARM_UP_RATE, TOKENS = 8, 1e-4, 256
RATES = (2e-6, 1e-5, 1e-4, 1e-3, 3e-3, 1e-2)


def weights_of(model: Any) -> Any:
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def row_for(case: str, old: Any, new: Any) -> dict[str, Any]:
    xor, blob = old.view(torch.uint8) ^ new.view(torch.uint8), sp.encode(new, base=old)
    assert torch.equal(sp.decode(blob, base=old).view(torch.uint8), new.view(torch.uint8))
    sizes = {"delta": blob.size, "xor_zstd": len(zstandard.compress(xor.numpy(), 3)), "no_base": sp.encode(new).size}
    changed = torch.count_nonzero(xor.view(-1, new.itemsize).amax(1)).item() / len(new)
    row = {"case": case, "dtype": str(new.dtype).removeprefix("torch."), "changed": round(100 * changed, 2)}
    row |= {name: round(100 * size / new.nbytes, 3) for name, size in sizes.items()}
    print(row, file=sys.stderr)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--tuned", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    model, tuned = (
        AutoModelForCausalLM.from_pretrained(name, dtype="bfloat16") for name in (options.base, options.tuned)
    )
    rows = [row_for("fine-tuned", weights_of(model), weights_of(tuned))]
    del tuned

    text = "".join(map(Path.read_text, sorted(Path(__file__).parents[2].glob("docs/*.md"))))[: 1 << 16]
    batches = iter(AutoTokenizer.from_pretrained(options.base)(text, return_tensors="pt").input_ids.split(TOKENS, 1))
    optimiser = torch.optim.AdamW(model.float().parameters(), WARM_UP_RATE)

    def step(rate: float) -> None:
        optimiser.param_groups[0]["lr"] = rate
        model(batch := next(batches), labels=batch).loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    for _ in range(WARM_UP_STEPS):  # so that the master copy no longer is the rounded one
        step(WARM_UP_RATE)
    for rate in RATES:
        old = weights_of(model)
        step(rate)
        rows.append(row_for(f"{rate:g}", old.bfloat16(), (new := weights_of(model)).bfloat16()))
        rows += [row_for(f"{rate:g}", old, new)] if rate in RATES[:3:2] else []
    publish("sizes in percent", rows, options.json, base=options.base, tuned=options.tuned)


if __name__ == "__main__":
    main()
