"""Links whose targets a job does not store. People delete those targets too, in the belief that it has."""

import os
import posixpath
import stat
from contextlib import suppress

import numpy as np

from shardpress.display import some_of
from shardpress.engine.context import JobContext
from shardpress.errors import UsageError
from shardpress.formats.dataset.entries import FILE, SYMLINK
from shardpress.sources.files import Source
from shardpress.sources.table import SourceTable


def check_outside_links(sources: SourceTable, context: JobContext, *, refuses_most: bool) -> None:
    """Warn of such links. With `refuses_most`, raise if they lead to more files than the sources hold."""
    if not (are_links := sources.are(SYMLINK)).any():
        return
    links, files = list(sources[are_links]), int(sources.are(FILE).sum())
    targets: dict[str, os.stat_result] = {}
    for link in links:
        with suppress(OSError):
            targets[link.name] = os.stat(link.path)
    stored = _stored_among(sources, {status.st_ino for status in targets.values()})
    unstored = {name for name, status in targets.items() if (status.st_dev, status.st_ino) not in stored}
    to_files = [name for name in unstored if stat.S_ISREG(targets[name].st_mode)]
    if refuses_most and len(to_files) > files:
        raise UsageError(
            f"the sources have more links to files outside them ({len(to_files)}) than regular files "
            f"({files}), such as {min(to_files)!r}; give --links follow to store what the links lead to, "
            "or --links keep to store only the links"
        )
    leaving = {link.name for link in links if _leaves_the_dataset(link)}
    # A few links to nothing are usual. If there is little else, the disk that they lead to may not be mounted.
    if len(leaving - targets.keys()) <= files:
        leaving &= targets.keys()
    if names := sorted(unstored | leaving):
        count = "1 link leads" if len(names) == 1 else f"{len(names):,} links lead"
        context.warn(f"{count} outside the dataset, where only --links follow would go: {some_of(names)}")


def _stored_among(sources: SourceTable, inodes: set[int]) -> set[tuple[int, int]]:
    """Return the device and inode of each source that has one of those inodes."""
    stored = set()
    have_one = np.isin(sources.rows["inode"], np.array(list(inodes), np.uint64))
    for source in sources[have_one & ~sources.are(SYMLINK)]:
        with suppress(OSError):
            stored.add((os.stat(source.path).st_dev, source.stamp[1]))
    return stored


def _leaves_the_dataset(link: Source) -> bool:
    """Tell whether a link leads out of the dataset by its text, which is all that a reader has."""
    path = posixpath.normpath(posixpath.join(posixpath.dirname(link.name), link.target or ""))
    return f"{path}/".startswith(("/", "../"))
