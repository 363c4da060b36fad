"""Naming a process, so that another on the same machine can tell whether it has ended."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

ENDED = "ended"  # stands for no process


def this_process() -> str:
    return f"{_machine()}.{os.getpid()}.{_start_of(os.getpid()) or 0}"


def is_running(process: str) -> bool | None:
    """Return None if that cannot be known here, as for a process of another machine or container."""
    machine, pid, start = (*process.split("."), "", "")[:3]
    if process == ENDED or machine != _machine() or not (pid.isdigit() and len(pid) < 10):
        return False if process == ENDED else None
    if (found := _start_of(int(pid))) is not None:
        return found == start
    with suppress(PermissionError):  # /proc may hide the processes of other accounts
        try:
            os.kill(int(pid), 0)
        except ProcessLookupError:
            return False
    return None


@cache
def _machine() -> str:
    """Return a name that two processes share only if a process id means the same to both."""
    text = os.urandom(16).hex()
    with suppress(OSError):
        text = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _start_of(pid: int) -> str | None:
    """Return when the process began, which tells it from a later one with its id. A zombie has no start."""
    with suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return "" if state in b"ZX" else fields[18].decode()
    return None
