"""Following the symlinks of a dataset, as the file system would once it is restored."""

from shardpress.errors import UsageError
from shardpress.formats.dataset.entries import FOLDER, SYMLINK, Entry
from shardpress.formats.dataset.names import is_safe_name
from shardpress.formats.dataset.reader import DatasetReader

MAX_LINKS = 40  # as on Linux


def resolve(reader: DatasetReader, name: str) -> Entry:
    """Find the entry that a name leads to, through the links in any of its parts. No link may leave the dataset."""
    if (entry := reader.find(name)) and entry.kind != SYMLINK:
        return entry
    if not is_safe_name(name):
        return reader.entry(name)  # which says that there is none
    real_name, links = follow(reader, name)
    if real_name and (found := reader.find(real_name)):
        return found
    if links and links[0].name == name:
        raise _unreadable(links[0], "to nothing that the dataset holds")
    return reader.entry(name)


def follow(reader: DatasetReader, name: str) -> tuple[str | None, list[Entry]]:
    """Return the name that a name stands for, or None if nothing can have it, and the links on the way."""
    reached: list[str] = []
    waiting, links = name.split("/")[::-1], list[Entry]()
    while waiting:
        if (part := waiting.pop()) == "..":
            if not (reached or links):
                return None, links
            if not reached:
                raise _unreadable(links[0], "outside the dataset")
            reached.pop()
        elif part not in ("", "."):
            found = reader.find("/".join([*reached, part]))
            if found and found.kind == SYMLINK and found.target:
                links.append(found)
                if found.target.startswith("/") or len(links) > MAX_LINKS:
                    raise _unreadable(links[0], "in a circle" if len(links) > MAX_LINKS else "outside the dataset")
                waiting += found.target.split("/")[::-1]
            elif found and found.kind != FOLDER and waiting:
                return None, links
            else:
                reached.append(part)
    return "/".join(reached), links


def _unreadable(link: Entry, where: str) -> UsageError:
    return UsageError(f"{link.name!r} is a symlink to {link.target!r}, which leads {where}")
