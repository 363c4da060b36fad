"""What is wrong with a dataset's file, and what that costs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from shardpress.retry import warn

_are_reported = ContextVar("are_reported", default=False)


class Fault(NamedTuple):
    file: str
    problem: str
    lost: Sequence[range] = ()
    """The ranges of the stream that cannot be read because of it."""
    loses_entries: bool = False
    """Whether some entries cannot even be listed."""

    def __str__(self) -> str:
        return f"{self.file} is damaged: {self.problem}"


def warn_of_spare(location: str, fault: Fault, spare: str) -> None:
    """Say that a file was read from a spare, unless the caller reports the faults itself."""
    if not _are_reported.get():
        warn(f"in {location!r}, {fault}; using its {spare}; run repair")


@contextmanager
def reporting_faults() -> Iterator[None]:
    """Read without warnings of damaged files, for a job whose report lists them."""
    token = _are_reported.set(True)
    try:
        yield
    finally:
        _are_reported.reset(token)
