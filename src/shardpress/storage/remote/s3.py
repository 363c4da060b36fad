"""S3, whose conditional writes let several jobs race safely."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from http import HTTPStatus
from importlib.util import find_spec
from io import BytesIO
from typing import Any, Literal, cast

from shardpress.errors import StorageError
from shardpress.retry import raise_if_stopped
from shardpress.sizes import MIB, parse_size
from shardpress.storage.failures import code_of, status_of
from shardpress.storage.filesystem import Stat, Write, WriteIfVersion
from shardpress.storage.remote.filesystem import UPLOAD_PART_NBYTES, Remote
from shardpress.storage.remote.s3_upload import Upload, request
from shardpress.storage.requests import Fetch

NO_SUCH_ETAG = "0" * 32
# The standard has quotes around the ETag in If-Match. Ceph matches it only without them.
QUOTES = ('"', "")
# Enough to survive a closed idle connection. Longer waits are ours, which can be seen and cancelled.
CLIENT_RETRIES = {"mode": "standard", "total_max_attempts": 2}
CONNECTIONS = 64  # botocore has 10, which all lanes would share
SMALL_BODY_NBYTES = MIB
KEYS_PER_PAGE = 1000
REFUSALS = (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.NOT_FOUND)

Outcome = Literal["written", "refused", "unsupported"]


class S3Remote(Remote):
    is_distant = True

    def make_folders(self, *paths: str) -> None:
        """Do nothing, since S3 has no folders, and s3fs would create a misspelt bucket."""

    def read(self, path: str, offset: int = 0, nbytes: int | None = None) -> bytes | None:
        """Read in one request. S3 gives a whole object or its end without being asked for the size first."""
        if nbytes is not None and offset >= 0:
            return super().read(path, offset, nbytes)
        return self.unless_missing("read", path, lambda filesystem: self._read(filesystem, path, offset, None))

    def read_with_version(self, path: str, nbytes: int) -> tuple[bytes | None, str | None]:
        """One request gives both, unless the object is empty or a gateway withholds its ETag."""
        if not (answer := self.unless_missing("read", path, lambda filesystem: _get(filesystem, path, 0, nbytes))):
            return None, None
        return answer if answer[1] else super().read_with_version(path, nbytes)

    def fetcher(self, path: str, version: str | None = None) -> Fetch | None:
        """Each answer bears the ETag of the object that its bytes are of, so no further request need check it."""

        def fetch(offset: int, nbytes: int) -> bytes:
            raise_if_stopped()
            answer = self.unless_missing("read", path, lambda filesystem: _get(filesystem, path, offset, nbytes))
            data, found = answer or (b"", None)
            if version and data and not found and (stat := self.stat(path)):  # a gateway withheld the ETag
                found = stat.version
            return data if version in (None, found) else b""

        return fetch if version is None or version.startswith('"') else None

    def names_in(self, folder: str) -> list[str]:
        """List only that prefix. If it is empty, s3fs would also list its parent, however many objects that has."""
        return self.unless_missing("list", folder, lambda filesystem: list(_names_in(filesystem, folder))) or []

    def names_starting(self, folder: str, prefix: str) -> list[str]:
        if not prefix:
            return self.names_in(folder)
        found = self.call("list", folder, lambda filesystem: self._find(filesystem, folder, prefix=prefix))
        return [path.removeprefix(f"{folder}/") for path in found]

    def unlisted_below(self, path: str) -> dict[str, Stat]:
        """Find the keys such as `a//b`, which lie in a folder without a name."""
        return self.call("list", path, lambda filesystem: self._find(filesystem, path, prefix="/"))

    def write_if_absent(self, path: str, data: bytes, draft: str) -> None:
        # Some servers ignore the condition, and others refuse it.
        if not self._has_object(path) and self._put(path, data, IfNoneMatch="*") == "unsupported":
            self.write(path, data, draft)

    def conditional_write(self, scratch_path: str, data: bytes) -> WriteIfVersion | None:
        """Trust conditional writes only if the server refuses each false condition and accepts a true one."""
        if self._put(scratch_path, data, IfNoneMatch="*") != "refused":
            return None
        for quote in QUOTES:
            write = partial(self._write_if_version, quote)
            is_checked = self._put(scratch_path, data, IfMatch=f"{quote}{NO_SUCH_ETAG}{quote}") == "refused"
            if is_checked and (stat := self.stat(scratch_path)) and write(scratch_path, data, stat.version):
                return write
        return None

    @contextmanager
    def create(self, path: str) -> Iterator[Write]:
        asked_nbytes = parse_size(self._options.get("default_block_size") or 0, "default_block_size")
        upload = Upload(self, path, max(asked_nbytes, UPLOAD_PART_NBYTES))
        with self._undone_on_failure(upload.abort), closing(upload):
            yield upload
            upload.finish()

    def flush(self, write: Write) -> None:
        cast(Upload, write).wait_for_all_but(0)

    def _has_object(self, path: str) -> bool:
        """Ask in one request. `stat` makes a second, to see whether the name is a folder's."""
        return bool(self.unless_missing("read", path, lambda filesystem: request(filesystem, "head_object", path)))

    def _write_if_version(self, quote: str, path: str, data: bytes, version: str | None) -> bool:
        condition = {"IfMatch": quote + version.strip('"') + quote} if version else {"IfNoneMatch": "*"}
        return self._put(path, data, **condition) == "written"

    def _put(self, path: str, data: bytes, **condition: str) -> Outcome:
        """Write an object in one request, since s3fs drops conditions from an upload in parts."""

        def put(filesystem: Any) -> Outcome:
            try:
                request(filesystem, "put_object", path, Body=data, **condition)
            except OSError as error:
                if status_of(error) == HTTPStatus.NOT_IMPLEMENTED or code_of(error) == "NotImplemented":
                    return "unsupported"
                if status_of(error) not in REFUSALS:
                    raise
                return "refused"
            return "written"

        return self.call("write", path, put)

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        defaults = {"retries": CLIENT_RETRIES, "max_pool_connections": CONNECTIONS}
        return options | {"config_kwargs": {**defaults, **options.get("config_kwargs", {})}}

    def _read(self, filesystem: Any, path: str, offset: int, nbytes: int | None) -> bytes:
        return _get(filesystem, path, offset, nbytes)[0]

    def _open(self) -> Any:
        filesystem = super()._open()
        filesystem.retries = 1
        if filesystem.session is None:
            from aiobotocore.session import AioSession

            filesystem.session = AioSession(**filesystem.kwargs)
            filesystem.session.get_component("event_emitter").register_last("before-call.s3", _send_small_body_at_once)
        return filesystem

    def _filesystem_class(self) -> Any:
        if find_spec("s3fs") is None:
            raise StorageError(f"cannot open {self.shown!r}: s3fs is missing; install shardpress with the s3 extra")
        return super()._filesystem_class()


def _send_small_body_at_once(params: dict[str, Any], **_: object) -> None:
    """Save the round trip in which botocore would ask whether it may send the body."""
    if isinstance(body := params["body"], BytesIO) and len(body.getvalue()) <= SMALL_BODY_NBYTES:
        params["headers"].pop("Expect", None)


def _names_in(filesystem: Any, folder: str) -> Iterator[str]:
    bucket, key, _ = filesystem.split_path(folder)
    prefix = f"{key.rstrip('/')}/" if key else ""
    arguments = {"Bucket": bucket, "Prefix": prefix, "Delimiter": "/", "MaxKeys": KEYS_PER_PAGE, **filesystem.req_kw}
    while True:
        page = filesystem.call_s3("list_objects_v2", **arguments)
        keys = [own["Prefix"] for own in page.get("CommonPrefixes", [])]
        keys += [own["Key"] for own in page.get("Contents", [])]
        yield from filter(None, (own.removeprefix(prefix).rstrip("/") for own in keys))
        if not page.get("IsTruncated"):
            return
        arguments["ContinuationToken"] = page["NextContinuationToken"]


def _get(filesystem: Any, path: str, offset: int, nbytes: int | None) -> tuple[bytes, str | None]:
    """Return an object's bytes and its version. s3fs's own read drops the ETag, and may first ask for the size."""
    from fsspec.asyn import sync

    bucket, key, version_id = filesystem.split_path(path)
    arguments = {"VersionId": version_id} if version_id else {}
    if offset or nbytes:
        last = offset + nbytes - 1 if nbytes else ""
        arguments["Range"] = f"bytes={offset}" if offset < 0 else f"bytes={offset}-{last}"

    async def get() -> tuple[bytes, str | None]:
        answer = await filesystem._call_s3("get_object", Bucket=bucket, Key=key, **arguments)
        with closing(answer["Body"]) as body:
            etag = answer.get("ETag", "").strip('"')
            is_exact = etag and not etag.startswith("W/")
            return await body.read(), f'"{etag}"' if is_exact else None

    try:
        return cast(tuple[bytes, str | None], sync(filesystem.loop, get))
    except OSError as error:
        if status_of(error) != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        return b"", None
