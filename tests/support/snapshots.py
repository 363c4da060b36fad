"""Taking snapshots of given contents, and looking at all that a dataset holds."""

import random
import shutil
from pathlib import Path

import zstandard

import shardpress as sp
from tests.support import files

KIB, MIB = 1 << 10, 1 << 20


def noise(nbytes, seed=0):
    return random.Random(seed).randbytes(nbytes)


def put(contents, folder="work"):
    """Make the folder hold just those files, and leave alone those that it has already."""
    folder = Path(folder)
    old = files.contents_of(folder) if folder.exists() else {}
    for name in old.keys() - contents.keys():
        (folder / name).unlink()
    folder.mkdir(exist_ok=True)
    files.write(folder, {name: data for name, data in contents.items() if old.get(name) != data})
    return {f"{folder.name}/{name}": data for name, data in contents.items()}


def take(name, contents=None, dest="ds", **options):
    if contents is not None:
        put(contents)
    return sp.compress("work", dest, snapshot=name, **{"device": "cpu"} | options).report


def all_snapshots(dest="ds", **options):
    """The files of each snapshot, oldest first."""
    datasets = [sp.open(dest, at=own["name"], **options) for own in sp.open(dest, **options).snapshots()]
    return {dataset.snapshot: {name: dataset.read(name) for name in dataset.names} for dataset in datasets}


def restored(at=None, dest="ds", **options):
    shutil.rmtree("out", ignore_errors=True)
    sp.decompress(dest, "out", at=at, **options)
    return files.contents_of(Path("out"))


def stored_nbytes(dest="ds"):
    return sum(map(len, files.contents_of(Path(dest)).values()))


def is_anywhere_in(dest, secret):
    """Search every file, as it is and as the stock library decodes it, even if it is cut short."""
    for name, data in files.contents_of(Path(dest)).items():
        decoded = b""
        if data.startswith(zstandard.FRAME_HEADER):
            decoded = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress(data)
        if secret in data or secret in decoded or secret in name.encode():
            return True
    return False
