"""Folders to compress, and ways to look at what came back."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import shardpress as sp
from tests.support import samples

REPOSITORY = Path(__file__).parent.parent.parent
ODD_NAMES = [
    "with space",
    "star*[a]?",
    "new\nline",
    "-dash",
    "esc\x1b[31m",
    "[bold]x",
    "é日本",
    os.fsdecode(b"\xff\xfe"),
]


def write(folder, contents):
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def awkward_tree(folder):
    contents = {f"tiny/{size:02}": samples.mixed(size, size) for size in range(34)}
    contents |= {name: name.encode(errors="replace") * 50 for name in ODD_NAMES}
    write(folder, {**contents, "deep/er/mixed": samples.mixed(400_003), "empty": b"", "deep.txt": b"beside a folder"})
    (folder / "hollow").mkdir(mode=0o750)
    for link, target in {"link": "deep/er/mixed", "to-folder": "deep", "dangling": os.fsdecode(b"/no/\xff")}.items():
        (folder / link).symlink_to(target)
    (folder / "tiny/07").chmod(0o751)
    (folder / "tiny/08").chmod(0o400)
    os.utime(folder / "tiny/09", ns=(0, -1_234_567_891))
    return folder


def snapshot(folder):
    """Everything about a tree that a dataset promises to keep."""
    found = {}
    for path in [folder, *folder.rglob("*")]:
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        found[str(path.relative_to(folder))] = (stat.filemode(status.st_mode), status.st_mtime_ns, content)
    return found


def contents_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_all(dest):
    dataset = sp.open(dest)
    return {name: dataset.read(name) for name in dataset.names}


def shards_of(dest):
    return [Path(path) for path in sp.open(dest).info(shards=True)["shard_files"]]


def flip(path, offset, bit=0):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    path.write_bytes(data)


def python(*arguments, **options):
    options = {"capture_output": True, "text": True, "cwd": REPOSITORY, **options}
    return subprocess.run([sys.executable, *map(str, arguments)], **options)
