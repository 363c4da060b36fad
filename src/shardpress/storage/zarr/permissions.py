"""A local Zarr store whose files stay no more open than those that they replace."""

import os
import secrets
import stat
from contextlib import suppress
from typing import Any

from zarr.storage import LocalStore

from shardpress.storage.access import access_of


class ModeKeepingStore(LocalStore):  # type: ignore[misc]
    """zarr's own store replaces a file, such as a group's consolidated metadata, with one that has the umask's mode."""

    async def set(self, key: str, value: Any) -> None:
        path = os.path.join(self.root, key)
        if not os.path.exists(path):
            await super().set(key, value)
            return
        draft = f"{path}.{secrets.token_hex(16)}.partial"
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(value.to_bytes())
                file.flush()
                os.fsync(file.fileno())
            access_of([path]).narrow(draft, stat.S_IMODE(os.stat(path).st_mode))
            os.replace(draft, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
