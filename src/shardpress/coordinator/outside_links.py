"""Links whose targets a job does not store. People delete those targets too, in the belief that it has."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from shardpress.coordinator.effort import Effort
from shardpress.coordinator.sources import Source
from shardpress.coordinator.wording import some_of
from shardpress.dataset.entries import FILE, SYMLINK
from shardpress.errors import UsageError


class OutsideLinks(NamedTuple):
    names: list[str]
    to_files: int
    """How many of them lead to regular files."""

    def refuse_if_most(self, sources: Sequence[Source]) -> None:
        if self.to_files > (files := sum(source.kind == FILE for source in sources)):
            raise UsageError(
                f"the sources have more links to files outside them ({self.to_files}) than regular files ({files}), "
                f"such as {self.names[0]!r}; give --links follow to store what the links lead to, "
                "or --links keep to store only the links"
            )

    def warn(self, effort: Effort) -> None:
        if self.names:
            count = "1 link leads" if len(self.names) == 1 else f"{len(self.names):,} links lead"
            effort.warn(f"{count} outside the sources, to what only --links follow would store: {some_of(self.names)}")


def outside_links(sources: Sequence[Source]) -> OutsideLinks:
    """A link that leads nowhere is not among them, since nothing is left out with it."""
    targets: list[tuple[Source, os.stat_result]] = []
    for source in sources:
        if source.kind == SYMLINK:
            with suppress(OSError):
                targets.append((source, os.stat(source.path)))
    inodes, stored = {status.st_ino for _, status in targets}, set()
    for source in sources if targets else []:
        if source.inode in inodes and source.kind != SYMLINK:
            with suppress(OSError):
                stored.add((os.stat(source.path).st_dev, source.inode))
    outside = [(link, status) for link, status in targets if (status.st_dev, status.st_ino) not in stored]
    return OutsideLinks([link.name for link, _ in outside], sum(stat.S_ISREG(status.st_mode) for _, status in outside))
