"""What is wrong with a dataset's file, and what that costs."""

from collections.abc import Sequence
from typing import NamedTuple


class Fault(NamedTuple):
    file: str
    problem: str
    lost: Sequence[range] = ()
    """The ranges of the stream that cannot be read because of it."""
    loses_entries: bool = False
    """Whether some entries cannot even be listed."""

    def __str__(self) -> str:
        return f"{self.file} is damaged: {self.problem}"
