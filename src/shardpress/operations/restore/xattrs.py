"""The extended attributes of restored entries, with their access control lists."""

import os

from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.names import to_native_path
from shardpress.retry import raise_if_stopped, warn
from shardpress.storage.access import ACL, ACL_HEADER_NBYTES, ACL_RULE, ACL_RULES_UNDER_THE_MASK, rules_of
from shardpress.storage.xattrs import is_kept

Rules = list[tuple[int, int, int]]
OWNER_RULE, GROUP_RULE, MASK_RULE, OTHERS_RULE = 1, 4, 16, 32


def set_xattrs(entries: EntryTable, folder: str) -> None:
    """Set those of the entries below `folder`. A list admits only the owner until the mode is set."""
    for row in entries.rows_with("xattrs"):
        raise_if_stopped()
        path = os.path.join(folder, to_native_path(entries.names.name(row)))
        for name, text in entries.details[row]["xattrs"].items():
            value = bytes.fromhex(text)
            try:
                if is_kept(name):
                    value = _closed(value) if name == ACL else value
                    os.setxattr(path, to_native_path(name), value, follow_symlinks=False)
            except OSError as error:
                warn(f"some extended attributes could not be set: {error.strerror}")


def stored_rules(xattrs: dict[str, str] | None) -> Rules:
    """The rules of an entry's list that its mode does not show."""
    return _under_the_mask(_parsed(bytes.fromhex((xattrs or {}).get(ACL, ""))))


def present_rules(path: str) -> Rules:
    return _under_the_mask(rules_of(path))


def _under_the_mask(rules: Rules) -> Rules:
    return [rule for rule in rules if rule[0] in ACL_RULES_UNDER_THE_MASK]


def _parsed(value: bytes) -> Rules:
    starts = range(ACL_HEADER_NBYTES, len(value) - ACL_RULE.size + 1, ACL_RULE.size)
    return [ACL_RULE.unpack_from(value, start) for start in starts]


def _closed(value: bytes) -> bytes:
    """Return the list with the mode 0700 in its three rules for that, since setting a list also sets the mode."""
    rules = _parsed(value)
    mask = MASK_RULE if any(tag == MASK_RULE for tag, _, _ in rules) else GROUP_RULE
    closed = {OWNER_RULE: 0o7, mask: 0, OTHERS_RULE: 0}
    return value[:ACL_HEADER_NBYTES] + b"".join(
        ACL_RULE.pack(tag, closed.get(tag, bits), who) for tag, bits, who in rules
    )
