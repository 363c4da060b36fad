"""A dataset as a read-only fsspec file system. fsspec finds it by its entry point, for URLs of `shardpress://`."""

from shardpress.integrations.fsspec.filesystem import DatasetFileSystem

__all__ = ["DatasetFileSystem"]
