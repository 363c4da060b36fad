"""A sample of all that format version 2 has added, in a new dataset or in a copy of one of version 1."""

import hashlib
import json
import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

import shardpress as sp
from tests.support import files
from tests.support.pages import shrink_pages

HOLE_NBYTES = 2 << 20
CUT = b"f833c9e698561cc13fb5991d37cc5f77"  # the hash after it makes a cut
FIRST_VERSION = Path(__file__).parent / "v1-lz4-cpu-grown/dataset"


def describe_tree(folder):
    """The mode, time, content and attributes of all below a folder, with the first name of each file."""
    found, firsts = {}, {}
    for name, (mode, mtime_ns, content) in sorted(files.snapshot(folder).items())[1:]:
        path, status = folder / name, (folder / name).lstat()
        keys = [] if stat.S_ISLNK(status.st_mode) else sorted(key for key in os.listxattr(path) if key[:5] == "user.")
        found[name] = {
            "mode": mode,
            "mtime_ns": mtime_ns,
            "content": hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else content,
            "xattrs": {key: os.getxattr(path, key).hex() for key in keys},
            "first_name": firsts.setdefault(status.st_ino, name),
            "has_hole": stat.S_ISREG(status.st_mode) and status.st_blocks * 512 <= status.st_size - HOLE_NBYTES // 2,
        }
    return found


def book():
    """Each of its chapters is a piece."""
    return b"".join(b"a line of chapter %d\n" % number * 2000 + CUT for number in range(5))


def write_first_night(work):
    files.write(work, {f"notes/{number}": b"note %d\n" % number * 9 for number in range(6)})
    files.write(work, {"book": book(), "copy": book(), "secret": b"a secret " * 99, "passing": b"soon gone " * 99})
    with open(work / "sparse", "wb") as file:
        file.write(b"before" * 99)
        file.seek(4096 + HOLE_NBYTES)
        file.write(b"after" * 99)
    os.link(work / "notes/0", work / "twin")
    (work / "link").symlink_to("book")
    for path in (work / "book", work / "notes"):
        os.setxattr(path, "user.colour", b"\0\xffred")


def freeze_snapshots(folder, device, is_grown=False):
    """What is expected comes from the sources, and for the snapshot of version 1 from that sample."""
    dest, expected, options = folder.absolute() / "dataset", {}, {"device": device, "level": 3, "codec": "zstd"}
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        shrink_pages(patch, leaf_rows=4, in_root=2, in_page=4)
        for name in ("RECENT_NS", "RECENT_NS_IF_COARSE"):  # so that the ctimes and inodes of new files are stored
            patch.setattr(f"shardpress.operations.snapshot.unchanged.{name}", 0)
        top = Path(scratch, "top")
        work = top / "work"

        def take(name):
            sp.compress(work, dest, snapshot=name, attrs={"night": name}, **options)
            expected[name] = describe_tree(top)

        if is_grown:
            shutil.copytree(FIRST_VERSION, dest)
            sp.decompress(dest, Path(scratch, "old"), device=device)
            expected["initial"] = describe_tree(Path(scratch, "old"))
        write_first_night(work)
        take("sunday")
        (work / "passing").unlink()
        take("monday")
        (work / "book").write_bytes(book()[:100_000] + b"an insertion" + book()[100_000:])
        take("tuesday")
        (work / "notes/5").unlink()
        take("wednesday")
        sp.compress(files.write(top, {"appended": b"appended " * 99}) / "appended", dest, append=True, **options)
        expected["wednesday"] = describe_tree(top)
        sp.forget(dest, "sunday", device=device)
        sp.remove(dest, "work/secret", device=device)
    del expected["sunday"]
    for tree in expected.values():
        tree.pop("work/secret", None)
    (folder / "snapshots.json").write_text(json.dumps(expected, indent=1) + "\n")
