"""Replacing several files of a folder in one step.

A rename replaces one file, but each array of a dataset has its shape in a file of its own. So each file first becomes a
symlink to its old content, by way of one shared symlink. Renaming that one turns them all to the new content, and they
then become plain files again. A process that dies leaves links which all lead to one side, for the next to make plain.
"""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress

from shardpress.errors import DamageError, unless_unsupported
from shardpress.formats.zarr.ownership import DRAFT
from shardpress.retry import warn
from shardpress.storage.access import Access, access_of
from shardpress.storage.paths import is_within, sync_folder

SWITCH = f"{DRAFT}switch"
BEFORE, AFTER, CURRENT, FILES, SPARE = "before", "after", "current", "files", "spare"


def has_symlinks(folder: str) -> bool:
    """Try one out in a folder that is ours alone."""
    with unless_unsupported():
        os.symlink(CURRENT, link := os.path.join(folder, SPARE))
        os.unlink(link)
        return True
    return False


def switch(top: str, sources: Mapping[str, str], access: Access) -> None:
    """Give each path below `top` the content of its source, which is durable. The caller holds the lock of `top`."""
    make_plain(top)
    home = os.path.join(os.path.realpath(top), SWITCH)
    folders = {os.path.dirname(path) for path in sources}
    try:
        _prepare(home, top, sources, access)
        for number, path in enumerate(sources):
            _link(home, _link_text(home, path, number), path)
        _sync(folders)
        _link(home, AFTER, os.path.join(home, CURRENT))
    except BaseException:
        with suppress(OSError):
            make_plain(top)
        raise
    try:
        sync_folder(home)
        make_plain(top)
    except OSError as error:
        warn(f"the append is complete, but its metadata lies in {home!r} until the next one: {error.strerror}")


def make_plain(top: str) -> None:
    """Make plain files of any links that a switch has left, with the content to which they lead."""
    if not os.path.isdir(home := os.path.join(os.path.realpath(top), SWITCH)):
        return
    paths = []
    if os.path.islink(os.path.join(home, CURRENT)):
        with open(os.path.join(home, FILES), "rb") as listing:
            paths = [os.path.normpath(os.path.join(top, os.fsdecode(name))) for name in listing.read().split(b"\0")]
    if not all(is_within(path, os.path.normpath(top)) for path in paths):
        raise DamageError(f"{home!r} is damaged: it names files outside the store")
    for number, path in enumerate(paths):
        if os.path.islink(path) and os.readlink(path) == _link_text(home, path, number):
            if os.path.exists(path):
                _duplicate(path, spare := _spare(home))
                os.replace(spare, path)
            else:
                os.unlink(path)
    _sync(filter(os.path.isdir, set(map(os.path.dirname, paths))))
    if paths:  # in a copy that followed the links, it is a folder and there is nothing to do
        os.unlink(os.path.join(home, CURRENT))  # first, since it says that the rest is whole
    shutil.rmtree(home)


def _prepare(home: str, top: str, sources: Mapping[str, str], access: Access) -> None:
    os.mkdir(home)
    access.narrow(home)
    for side in (BEFORE, AFTER):
        os.mkdir(os.path.join(home, side))
    for number, (path, source) in enumerate(sources.items()):
        if os.path.exists(path):
            _duplicate(path, os.path.join(home, BEFORE, str(number)))
            access_of([path]).narrow(source, os.stat(path).st_mode & 0o777)
        _duplicate(source, os.path.join(home, AFTER, str(number)))
        os.makedirs(os.path.dirname(path), access.limit(0o777), exist_ok=True)
    with open(os.path.join(home, FILES), "wb") as listing:
        listing.write(b"\0".join(os.fsencode(os.path.relpath(path, top)) for path in sources))
        listing.flush()
        os.fsync(listing.fileno())
    os.symlink(BEFORE, os.path.join(home, CURRENT))
    _sync([os.path.join(home, BEFORE), os.path.join(home, AFTER), home, top])


def _link_text(home: str, path: str, number: int) -> str:
    """Return the target of a document's link. It is relative, so that the store can be moved."""
    return os.path.relpath(os.path.join(home, CURRENT, str(number)), os.path.realpath(os.path.dirname(path)))


def _link(home: str, text: str, path: str) -> None:
    os.symlink(text, spare := _spare(home))
    os.replace(spare, path)


def _spare(home: str) -> str:
    with suppress(FileNotFoundError):
        os.unlink(os.path.join(home, SPARE))
    return os.path.join(home, SPARE)


def _duplicate(path: str, new_path: str) -> None:
    try:
        os.link(os.path.realpath(path), new_path)
    except OSError:  # there are no hard links, or none to another account's file
        shutil.copy(path, new_path)
        with open(new_path, "rb") as copy:
            os.fsync(copy.fileno())


def _sync(folders: Iterable[str]) -> None:
    for folder in folders:
        sync_folder(folder)
