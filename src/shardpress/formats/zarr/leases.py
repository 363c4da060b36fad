"""How the writers of a store without locks take turns.

Each writes an object of its own, and goes on once a listing shows no rival's. Two that begin together therefore cannot
both miss the other. The holder keeps rewriting its object, so one that stays the same is of a writer that was killed.
"""

import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from shardpress.errors import ReplacedError, ShardpressError
from shardpress.formats.zarr.ownership import DRAFT
from shardpress.formats.zarr.turns import is_local
from shardpress.retry import OUTSIDE_JOBS, heard_by, raise_if_stopped, warn
from shardpress.storage.folder import Folder

LEASE = f"{DRAFT}lease-"
SOLE, SHARED = f"{LEASE}sole-", f"{LEASE}shared-"
RENEWAL_SECONDS, EXPIRY_SECONDS, POLL_SECONDS = 5.0, 30.0, 0.5


@contextmanager
def leased(objects: Folder, kind: str) -> Iterator[Callable[[], None]]:
    """Hold a `SOLE` or a `SHARED` lease. The block gets a call which refuses if another writer has taken it away."""
    if is_local(objects):
        yield lambda: None
        return
    name, has_ended = kind + secrets.token_hex(6), threading.Event()

    def renew() -> None:
        while not has_ended.wait(RENEWAL_SECONDS):
            with suppress(ShardpressError):
                if objects.read(name) is None:
                    return
                _write(objects, name)

    def check() -> None:
        if objects.read(name) is None:
            raise ReplacedError(f"another writer has taken {objects.shown()!r} over during this write; run it again")

    renewer = threading.Thread(target=renew, name="shardpress-lease", daemon=True)
    try:
        _acquire(objects, name)
        renewer.start()
        yield check
    finally:
        has_ended.set()
        if renewer.is_alive():
            renewer.join()
        with suppress(ShardpressError), heard_by(OUTSIDE_JOBS):  # also after the job was cancelled
            objects.delete(name)


def _write(objects: Folder, name: str) -> None:
    objects.write(name, secrets.token_hex(6).encode())


def _acquire(objects: Folder, name: str) -> None:
    first_seen: dict[tuple[str, bytes], float] = {}

    def is_held(rival: str) -> bool:
        if (content := objects.read(rival)) is None:
            return False
        if time.monotonic() - first_seen.setdefault((rival, content), time.monotonic()) < EXPIRY_SECONDS:
            return True
        objects.delete(rival)
        warn(f"an earlier writer of {objects.shown()!r} has stopped without finishing, and its turn has expired")
        return False

    is_sole = name.startswith(SOLE)
    while True:
        _write(objects, name)
        listed = objects.names_in(prefix=LEASE if is_sole else SOLE)
        if not (rivals := [rival for rival in listed if rival != name and is_held(rival)]):
            return
        # Of the writers that wait, only the first sole one keeps its object, so none waits for another in a circle.
        if not is_sole or any(rival.startswith(SOLE) and rival < name for rival in rivals):
            objects.delete(name)
        raise_if_stopped()
        time.sleep(random.uniform(0, POLL_SECONDS))
