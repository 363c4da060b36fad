"""A sample of `grid`: arrays in tiles, a `.npy` file in planes, and blobs with short headers."""

import json
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np

import shardpress as sp
from shardpress.cuda.discovery import open_gpu
from tests.frozen.freeze_numbers import digest

BOUND, FILL = 0.01, 1.25
OPTIONS = {"error_bound": BOUND, "fill_value": FILL, "chunk_size": 16384}
BLOBS = ("masked", "walk")


def sample_fields():
    """Smooth fields are interpolated. Sums of noise along each axis get Lorenzo prediction."""
    rng, (z, y, x) = np.random.default_rng(0), np.mgrid[:13, :29, :38]
    smooth = 3 * np.sin(x / 9 + z / 7) * np.cos(y / 8)
    walk = rng.normal(0, 0.1, (70, 90)).cumsum(0).cumsum(1)
    masked = np.where((x - 9) ** 2 + (y - 12) ** 2 < 40 + 3 * z, np.nan, smooth).astype("f4")
    masked[:, 20:24, 25:], masked[3, 2, :4] = FILL, (np.inf, -np.inf, -9999, 1e20)
    return {
        "smooth": smooth.astype("f4"),
        "masked": masked,
        "walk": np.where(np.tri(70, 90, -40), FILL, walk),
        "fortran": np.asfortranarray(smooth[:9].astype(">f8")),
        "four axes": smooth[:12].reshape(3, 4, 29, 38).astype(">f4"),
        "row": walk[:20].ravel().astype("f4"),
        "too tight": (1e6 * walk[:9]).astype("f4"),
    }


def decoded_in(folder, device):
    dataset = sp.open(folder / "dataset", device=device)
    arrays = {name: dataset.load(name) for name in dataset.names if name != "shardpress-tree.json"}
    return arrays | {path.name: sp.decode(path.read_bytes()) for path in sorted(folder.glob("*.blob"))}


def digests_of(arrays):
    return {name: [array.dtype.str, list(array.shape), digest(array.tobytes())] for name, array in arrays.items()}


def freeze_grid(folder, device):
    """What it decodes to is frozen too, once that is found to be within the bound."""
    fields, dest = sample_fields(), folder / "dataset"
    blocks = da.from_array(fields["masked"], ((9, 4), 29, (30, 8)))
    sp.compress(fields | {"blocks": blocks}, dest, **OPTIONS, device=device)
    with tempfile.TemporaryDirectory() as scratch:
        np.save(path := Path(scratch, "masked.npy"), fields["masked"])
        sp.compress(path, dest, append=True, **OPTIONS, device=device)
    place = open_gpu().from_host if device == "gpu" else np.asarray
    for name in BLOBS:
        sp.encode(place(fields[name]), **OPTIONS).tofile(folder / f"{name}.blob")
    sp.encode(place(fields["smooth"]), error_bound=BOUND).tofile(folder / "smooth.blob")

    decoded = decoded_in(folder, device)
    for name, array in decoded.items():
        original = fields["masked" if name == "blocks" else Path(name).stem].astype("f8")
        np.testing.assert_allclose(array.astype("f8"), original, rtol=0, atol=BOUND)
        assert np.array_equal(array == FILL, original == FILL)
    (folder / "digests.json").write_text(json.dumps(digests_of(decoded), indent=1) + "\n")
