"""A sample of every kind of dict, and of every kind of key."""

import math
from collections import Counter, OrderedDict

import numpy as np

import shardpress as sp


def sample_values():
    model = OrderedDict({"0.weight": np.arange(6, dtype="<f4"), "0.bias": np.ones(2, "<f4")})
    model._metadata = OrderedDict({"": {"version": 1}, "0": {"version": 2}})
    keys = {key: place for place, key in enumerate([0.5, -0.0, math.inf, -math.inf, math.nan, True, None, "None", ()])}
    return {"model": model, "milestones": Counter([30, 80, 80]), "keys": keys | {(1, ("a", None)): np.arange(3)}}


def freeze_values(folder, device):
    sp.compress(sample_values(), folder / "dataset", device=device)
