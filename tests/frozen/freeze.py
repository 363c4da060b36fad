"""Write samples of today's format: `python -m tests.frozen.freeze FOLDER --device cpu|gpu`.

Add a folder for each new format version or codec. Never change or remove one: users have data like it.
"""

import argparse
import hashlib
import json
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import shardpress as sp
from shardpress.codecs.registry import DEFAULT_CODEC
from shardpress.cuda.discovery import open_gpu
from tests.frozen.freeze_arrays import freeze_arrays
from tests.frozen.freeze_deltas import freeze_deltas
from tests.frozen.freeze_grid import freeze_grid
from tests.frozen.freeze_numbers import freeze_numbers
from tests.frozen.freeze_snapshots import freeze_snapshots
from tests.frozen.freeze_sparse import freeze_sparse
from tests.frozen.freeze_strands import freeze_strands
from tests.frozen.freeze_values import freeze_values
from tests.frozen.freeze_weights import freeze_weights
from tests.support import files, samples

ATTRS = {"purpose": "a frozen sample", "numbers": [1, 2.5]}


def describe(folder):
    return {
        name: [mode, mtime_ns, hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else content]
        for name, (mode, mtime_ns, content) in sorted(files.snapshot(folder).items())
    }


def sample_array():
    return np.asfortranarray(np.arange(6000, dtype=np.int16).reshape(60, 100) // 11)


def sample_content():
    return b"".join(hashlib.sha256(b"%d" % number).digest() for number in range(150)) + b"a frozen sample, " * 600


def freeze_single_files(folder, device):
    with tempfile.TemporaryDirectory() as scratch:
        source = files.write(Path(scratch), {"sample": sample_content()}) / "sample"
        for suffix in (".zst", ".gz", ".lz4", ".sz"):
            sp.compress(source, folder / f"sample{suffix}", format="file", chunk_size=4096, device=device)


def long_content():
    """A book whose passages recur megabytes apart. Hashes choose them, so that no generator's version matters."""
    passages = [b"passage %d: %s\n" % (n, hashlib.sha256(b"%d" % n).hexdigest()[:8].encode() * 120) for n in range(700)]
    return b"".join(passages[int.from_bytes(hashlib.sha256(b"%d" % n).digest()) % 700] for n in range(4500))


def freeze_long_frames(folder, device):
    """The GPU has one parser for each of those levels."""
    with tempfile.TemporaryDirectory() as scratch:
        source = files.write(Path(scratch), {"book": long_content()}) / "book"
        for level in (3, 9):
            sp.compress(source, folder / f"level-{level}", level=level, device=device)


def freeze_torch_checkpoint(folder, device):
    from tests.frozen.freeze_torch_checkpoint import freeze  # which needs PyTorch

    freeze(folder, device)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", choices=["cpu", "gpu"], required=True)
    parser.add_argument("--codec", default=DEFAULT_CODEC)
    parser.add_argument("--grown", action="store_true", help="write most files by an append, or grow version 1")
    parser.add_argument("--single-files", action="store_true", help="write one of each format instead")
    parser.add_argument("--numbers", action="store_true", help="write typed, filtered and lossy data instead")
    parser.add_argument("--arrays", action="store_true", help="write arrays and their tree instead")
    parser.add_argument("--sparse", action="store_true", help="write 2:4 matrices instead")
    parser.add_argument("--strands", action="store_true", help="write large chunks of ans instead")
    parser.add_argument("--values", action="store_true", help="write every kind of dict and key instead")
    parser.add_argument("--weights", action="store_true", help="write tied arrays and FP4 instead")
    parser.add_argument("--long-frames", action="store_true", help="write zstd frames of megabytes instead")
    parser.add_argument("--torch-checkpoint", action="store_true", help="write a checkpoint of two ranks instead")
    parser.add_argument("--snapshots", action="store_true", help="write snapshots of a tree instead")
    parser.add_argument("--deltas", action="store_true", help="write a series and blobs with bases instead")
    options = parser.parse_args()
    options.folder.mkdir()
    others = {"single_files": freeze_single_files, "numbers": freeze_numbers, "arrays": freeze_arrays}
    others |= {"sparse": freeze_sparse, "strands": freeze_strands, "values": freeze_values, "weights": freeze_weights}
    others |= {"long_frames": freeze_long_frames, "snapshots": partial(freeze_snapshots, is_grown=options.grown)}
    others |= {"deltas": freeze_deltas}
    others |= {"torch_checkpoint": freeze_torch_checkpoint}
    for name, freeze in others.items():
        if getattr(options, name):
            freeze(options.folder, options.device)
            return
    if options.codec == "grid":
        freeze_grid(options.folder, options.device)
        return
    with tempfile.TemporaryDirectory() as scratch:
        contents = {
            "mixed": samples.mixed(30_001),
            "empty": b"",
            "sub/new\nline": b"x",
            os.fsdecode(b"\xff"): b"y" * 33,
        }
        source = files.write(Path(scratch, "data"), contents)
        (source / "hollow").mkdir()
        (source / "link").symlink_to("mixed")
        if options.grown:
            sp.compress(source, options.folder / "dataset", codec=options.codec, exclude="*i*", device=options.device)
        sp.compress(
            source,
            options.folder / "dataset",
            codec=options.codec,
            chunk_size=4096,
            shard_size=16384,
            exclude=["empty", os.fsdecode(b"\xff")] if options.grown else None,
            append=options.grown,
            attrs=ATTRS,
            entry_attrs={"data/mixed": ATTRS},
            device=options.device,
        )
        (options.folder / "expected.json").write_text(json.dumps(describe(source), indent=1) + "\n")
    array = open_gpu().from_host(sample_array()) if options.device == "gpu" else sample_array()
    sp.encode(array, options.codec, chunk_size=4096).tofile(options.folder / "array.blob")


if __name__ == "__main__":
    main()
