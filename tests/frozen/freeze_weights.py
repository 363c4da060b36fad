"""A sample of tied arrays, and of packed FP4 with its scales."""

import ml_dtypes
import numpy as np

import shardpress as sp


def sample_weights():
    embedding = np.arange(60, dtype="<f4").reshape(12, 5)
    packed = np.arange(256, dtype="u1").reshape(16, 16).view([("float4_e2m1fn_x2", "u1")])
    scales = np.arange(120, 136, dtype="u1").view(ml_dtypes.float8_e8m0fnu)
    return {"embedding": embedding, "twin": embedding.copy(), "packed": packed, "scales": scales, "head": embedding}


def freeze_weights(folder, device):
    sp.compress(sample_weights(), folder / "dataset", device=device)
