"""The permission bits of files."""

import os
import stat
from pathlib import Path


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def modes_below(folder):
    return {mode_of(path) for path in (folder, *Path(folder).rglob("*"))}
