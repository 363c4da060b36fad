"""The users and groups of restored entries. One that cannot be given is left as it is, without a word.

`made` describes the files, folders or symlinks as they are.
"""

import os
import stat

import numpy as np
from numpy.typing import NDArray

from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.native.steps import Numbers
from shardpress.storage import batches

KEEP = -1  # in the place of a user or group, as in chown


def wanted_users(entries: EntryTable, made: NDArray[np.void]) -> Numbers:
    users = entries.rows["uid"].astype(np.int64)
    return np.where((entries.rows["has_owner"] != 0) & (users != made["user"]) & (os.geteuid() == 0), users, KEEP)


def hand_over(entries: EntryTable, made: NDArray[np.void], base: int, users: Numbers | None = None) -> None:
    """Give the entries to their groups, and to `users`, and bring `made` up to date."""
    users, groups = np.full(len(entries), KEEP) if users is None else users, _wanted_groups(entries, made)
    if (rows := np.flatnonzero((users != KEEP) | (groups != KEEP))).size:
        names, modes = entries.names[rows], made["mode"][rows]
        # A folder that is in use must not pass its old group's rights on to the new one.
        are_open = batches.are_of_type(made, stat.S_IFDIR)[rows] & (modes & 0o077 != 0)
        batches.run("set_mode", names[are_open], modes[are_open] & 0o7700, base=base)
        batches.run("set_owner", names, users[rows], groups[rows], base=base)
        made[rows] = batches.stat(names, base=base)[0]  # some file systems only pretend


def unearned_bits(entries: EntryTable, made: NDArray[np.void]) -> Numbers:
    """The set-ID bits that would grant the rights of another user or group than they did."""
    rows = entries.rows
    earned = stat.S_ISUID * (rows["uid"] == made["user"]) | stat.S_ISGID * (rows["gid"] == made["group"])
    return np.asarray((stat.S_ISUID | stat.S_ISGID) & ~(earned * rows["has_owner"]))


def _wanted_groups(entries: EntryTable, made: NDArray[np.void]) -> Numbers:
    rows = entries.rows
    groups = np.where(rows["has_owner"], rows["gid"], made["group"])
    groups = np.where(rows["group"] >= 0, rows["group"], groups)
    are_allowed = os.geteuid() == 0 or np.isin(groups, [os.getegid(), *os.getgroups()])
    return np.where((groups != made["group"]) & are_allowed, groups, KEEP)
