"""Finding the files that are open for writing. A write through a memory map may change none of a file's times."""

import glob
import os
import re
import stat
from contextlib import suppress

SHARED_WRITABLE_MAP = re.compile(rb"^\S+ .w.s \S+ \S+ ([0-9]+)", re.MULTILINE)


def inodes_open_for_writing() -> set[int]:
    """Look through the processes of this machine that this account may see.

    Devices are not told apart, since /proc may name another one than `stat` does. A false match only costs a read.
    """
    inodes = set[int]()
    for process in glob.glob("/proc/[0-9]*"):
        with suppress(OSError), open(f"{process}/maps", "rb") as maps:
            inodes.update(map(int, SHARED_WRITABLE_MAP.findall(maps.read())))
        with suppress(OSError):
            for descriptor in os.listdir(f"{process}/fd"):
                with suppress(OSError):  # the link's own mode tells how the file was opened
                    if os.lstat(link := f"{process}/fd/{descriptor}").st_mode & stat.S_IWUSR:
                        inodes.add(os.stat(link).st_ino)
    return inodes
