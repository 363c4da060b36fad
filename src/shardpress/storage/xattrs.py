"""The extended attributes of local files, as a dataset spells them."""

import os
from contextlib import suppress
from functools import lru_cache

from shardpress.native.texts import Texts
from shardpress.storage import batches
from shardpress.storage.access import ACL

DEFAULT_ACL, CAPABILITY = "system.posix_acl_default", "security.capability"
ONLY_FOR_ROOT = "trusted."  # no other account can read the attributes whose names begin so


@lru_cache(1024)
def is_kept(name: str) -> bool:
    """Tell whether an attribute belongs to its file, and not to the file system or the machine's policy."""
    return bool(batches.run("keeps_xattr", Texts.of([name]))[0])


def xattrs_of(path: str, *, follows: bool) -> dict[str, str]:
    """Return those that are kept and can be read, in order, with their values in hexadecimal."""
    found = {}
    with suppress(OSError):
        for native in sorted(map(os.fsencode, os.listxattr(path, follow_symlinks=follows))):
            if is_kept(name := native.decode("utf-8", "surrogateescape")):
                with suppress(OSError):
                    found[name] = os.getxattr(path, native, follow_symlinks=follows).hex()
    return found


def drop_lists(folder: str) -> None:
    """Take from a new folder the access control lists that it has inherited, and would pass on."""
    for name in (ACL, DEFAULT_ACL):
        with suppress(OSError):
            os.removexattr(folder, name)
