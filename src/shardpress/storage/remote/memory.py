"""fsspec's file system in the memory of a process."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

from shardpress.storage.filesystem import Write
from shardpress.storage.remote.filesystem import Remote


class MemoryRemote(Remote):
    @contextmanager
    def create(self, path: str) -> Iterator[Write]:
        """Collect the bytes and then store them, because opening a file there replaces the old one at once."""
        file = BytesIO()
        yield file.write
        self.call("write", path, lambda filesystem: filesystem.pipe_file(path, file.getvalue()))
