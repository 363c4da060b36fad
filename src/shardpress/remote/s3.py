"""S3, whose conditional writes let several jobs race safely."""

from http import HTTPStatus
from importlib.util import find_spec
from typing import Any

from shardpress.errors import StorageError
from shardpress.remote.failures import status_of
from shardpress.remote.filesystem import Remote

NO_SUCH_VERSION = '"00000000000000000000000000000000"'
# Enough for one part of an upload to survive a hiccup. Longer waits are ours, which can be seen and cancelled.
CLIENT_RETRIES = {"mode": "standard", "total_max_attempts": 2}
REFUSALS = (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.NOT_FOUND)


class S3Remote(Remote):
    @property
    def filesystem(self) -> Any:
        filesystem = super().filesystem
        filesystem.retries = 1
        return filesystem

    def make_folder(self, path: str) -> None:
        """There are none, and s3fs would make a misspelt bucket."""

    def write_if_absent(self, path: str, data: bytes) -> None:
        # Some servers ignore the condition, and others refuse it.
        if self.stat(path) is None and self._put(path, data, IfNoneMatch="*") == HTTPStatus.NOT_IMPLEMENTED:
            self.write(path, data)

    def honours_versions(self, scratch_path: str, data: bytes) -> bool:
        conditions = ({"IfMatch": NO_SUCH_VERSION}, {"IfNoneMatch": "*"})
        return all(self._put(scratch_path, data, **condition) in REFUSALS for condition in conditions)

    def write_if_version(self, path: str, data: bytes, version: str | None) -> bool:
        return not self._put(path, data, **({"IfMatch": version} if version else {"IfNoneMatch": "*"}))

    def _put(self, path: str, data: bytes, **condition: str) -> int | None:
        """One request, since s3fs drops conditions from an upload in parts. Returns the status of a refusal."""

        def put() -> int | None:
            bucket, key, _ = self.filesystem.split_path(path)
            try:
                self.filesystem.call_s3("put_object", Bucket=bucket, Key=key, Body=data, **condition)
            except OSError as error:
                if status_of(error) not in (*REFUSALS, HTTPStatus.NOT_IMPLEMENTED):
                    raise
                return status_of(error)
            return None

        return self.call("write", path, put)

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        return options | {"config_kwargs": {"retries": CLIENT_RETRIES, **options.get("config_kwargs", {})}}

    def _read(self, path: str, offset: int, nbytes: int) -> bytes:
        try:
            return super()._read(path, offset, nbytes)
        except OSError as error:
            if status_of(error) != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
            return b""

    def _connection(self) -> tuple[Any, str]:
        if find_spec("s3fs") is None:
            raise StorageError(f"cannot open {self.shown!r}: s3fs is missing; install shardpress with the s3 extra")
        return super()._connection()
