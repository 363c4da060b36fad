"""Compress a .safetensors file, yours or a made-up one, and load its tensors without restoring it.

To make one up, it needs the package safetensors.
"""

import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import shardpress as sp
from shardpress.integrations import safetensors

with tempfile.TemporaryDirectory() as folder:
    file, dest = Path(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/model.safetensors"), Path(folder, "model.sp")
    if len(sys.argv) == 1:
        from safetensors.numpy import save_file

        weights = np.random.default_rng(0).normal(0, 0.02, (1000, 1000)).astype(ml_dtypes.bfloat16)
        save_file({"embedding": weights, "positions": np.arange(100_000)}, file)

    report = sp.compress(file, dest).report
    print(f"{report.stored_size / report.size:.0%} of its size, on {report.devices}")
    sp.verify(dest, against=file)
    for name, tensor in safetensors.load(dest).items():
        print(name, tensor.dtype, tensor.shape)
