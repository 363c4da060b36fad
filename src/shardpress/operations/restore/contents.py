"""The files whose bytes are not simply written out: hard links, and files with holes."""

import os
from typing import NamedTuple

import numpy as np

from shardpress.formats.dataset.entries import FILE, HOLE
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.native.steps import Numbers
from shardpress.retry import raise_if_stopped
from shardpress.sources.local.holes import READ_NBYTES, holes_in

SHARED_COLUMNS = ["link", "size", "offset", "seconds", "nanoseconds", "mode", "has_mode", "group", "uid", "gid"]


class Links(NamedTuple):
    rows: Numbers
    """The files that are further names of an earlier one."""
    firsts: Numbers

    @classmethod
    def among(cls, entries: EntryTable) -> "Links":
        """Find the hard links. Entries are one file only if they agree in all that a file has but once."""
        rows = np.flatnonzero((entries.rows["link"] != 0) & entries.are(FILE))
        rows = np.delete(rows, entries[rows].rows_with("array", "tree"))
        details = (own and repr((own.get("extents"), own.get("xattrs"))) for own in entries.details[rows])
        keys, seen = zip(entries.rows[SHARED_COLUMNS][rows].tolist(), details, strict=True), dict[object, int]()
        firsts = np.fromiter(map(seen.setdefault, keys, rows.tolist()), np.int64)
        return cls(rows[rows != firsts], firsts[rows != firsts])

    def agreed(self, values: Numbers, combine: np.ufunc) -> Numbers:
        """Combine the values of all the names of each file, in place."""
        combine.at(values, self.firsts, values[self.rows])
        values[self.rows] = values[self.firsts]
        return values


def sparse_sizes(files: EntryTable, rooms: Numbers) -> Numbers:
    """The whole size of each file that is to have holes, and 0 for the others."""
    are_sparse = (files.rows["is_sparse"] != 0) & (files.sizes > 0)
    for row in files.rows_with("extents"):
        are_sparse[row] |= HOLE in files.details[row]["extents"]
    return np.where(are_sparse, rooms + files.sizes, 0)


def copy_file(path: str, new_path: str) -> None:
    """Copy a file's bytes, and its holes as holes, to a new file."""
    with open(path, "rb", buffering=0) as file, open(new_path, "xb") as copy:
        whole = range(os.fstat(file.fileno()).st_size)
        for part in holes_in(path, whole).gaps_in(whole):
            copy.seek(file.seek(part.start))
            while data := file.read(min(READ_NBYTES, part.stop - file.tell())):
                raise_if_stopped()
                copy.write(data)
        copy.truncate(len(whole))
