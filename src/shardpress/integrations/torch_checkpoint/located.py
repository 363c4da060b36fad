"""What the writer and the reader have in common: the dataset's location, which a `checkpoint_id` may replace."""

import os
from collections.abc import Mapping
from typing import Any

from torch.futures import Future

from shardpress.errors import UsageError
from shardpress.formats.dataset.storage import Storage, storage_at
from shardpress.storage.paths import PathLike
from shardpress.storage.remote.options import StorageOptions


class Located:
    def __init__(self, dest: PathLike | None, storage_options: Mapping[str, Any] | None) -> None:
        self._given_options = storage_options
        self._found: Storage | None = None
        Located.reset(self, dest)

    @property
    def checkpoint_id(self) -> str | None:
        """The dataset's location, without any password, since PyTorch logs it."""
        return self._found.location if self._found else None

    def reset(self, checkpoint_id: PathLike | None = None) -> None:
        if checkpoint_id is not None:
            self._found = storage_at(checkpoint_id, StorageOptions(self._given_options, checkpoint_id))

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: PathLike) -> bool:
        return isinstance(checkpoint_id, str | os.PathLike) and bool(os.fspath(checkpoint_id))

    def _storage(self) -> Storage:
        if self._found is None:
            raise UsageError(f"name the dataset, as the {type(self).__name__}'s dest or as the call's checkpoint_id")
        return self._found


def done(result: object) -> Future[Any]:
    future = Future()
    future.set_result(result)
    return future
