"""Compiling the C files. It imports nothing of ours, since a wheel's build runs it too."""

import hashlib
import os
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
FLAGS = ("-std=gnu11", "-O2", "-shared", "-fPIC", "-pthread", "-s")


def library_name() -> str:
    """Name the library after its sources, so that one from before an edit is never loaded."""
    sources = b"".join(path.read_bytes() for path in sorted(FOLDER.glob("*.[ch]")))
    return f"steps-{os.uname().machine}-{hashlib.sha256(sources).hexdigest()[:16]}.so"


def has_compiler() -> bool:
    import shutil

    return shutil.which("cc") is not None


def build(folder: Path) -> Path:
    """Compile the library into that folder, with the system's compiler or else with the one of the `ziglang` wheel."""
    import subprocess
    import tempfile

    compiler = ["cc"] if has_compiler() else [sys.executable, "-m", "ziglang", "cc"]
    with tempfile.TemporaryDirectory(dir=folder) as drafts:
        draft = Path(drafts, library_name())
        subprocess.run([*compiler, *FLAGS, *sorted(FOLDER.glob("*.c")), "-o", draft], check=True)
        return draft.replace(folder / draft.name)
