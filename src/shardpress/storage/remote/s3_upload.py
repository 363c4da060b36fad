"""An upload to S3 whose every request is retried on its own. s3fs's own cannot go on after a part has failed."""

import hashlib
from collections import deque
from concurrent.futures import Future
from typing import Any

from shardpress.sizes import GIB, MIB
from shardpress.storage.failures import code_of
from shardpress.storage.remote.filesystem import Remote
from shardpress.storage.requests import REQUESTS_AT_ONCE, THREAD_NAME
from shardpress.threads import Threads

# R2 takes only parts of one size. S3 takes 10,000 parts at most, so the last thousand grow to fit a huge file.
EQUAL_PARTS = 9000
PARTS_PER_DOUBLING = 125
MAX_PART_NBYTES = 5 * GIB
SENDING_NBYTES = 64 * MIB  # of the parts that one upload has in flight, unless a single part is larger


def request(filesystem: Any, method: str, path: str, **arguments: Any) -> Any:
    """Send one request about an object. s3fs adds the user's `s3_additional_kwargs`."""
    bucket, key, _ = filesystem.split_path(path)
    return filesystem.call_s3(method, Bucket=bucket, Key=key, **arguments)


def part_nbytes(number: int, first_nbytes: int) -> int:
    """Return the size of a full part. Numbers start at 1."""
    doublings = max(0, (number - EQUAL_PARTS - 1) // PARTS_PER_DOUBLING + 1)
    return min(first_nbytes << doublings, MAX_PART_NBYTES)


class Upload:
    """A call appends bytes. Parts are sent while the next ones are written, so `close` must come before `abort`."""

    def __init__(self, remote: Remote, path: str, first_part_nbytes: int) -> None:
        self._remote, self._path, self._first_part_nbytes = remote, path, first_part_nbytes
        self._unsent = bytearray()
        self._started: dict[str, Any] = {}  # the server's answer to the start of an upload in parts
        self._parts: list[dict[str, Any]] = []
        self._sending: deque[Future[dict[str, Any]]] = deque()
        self._threads = Threads(REQUESTS_AT_ONCE, THREAD_NAME)

    def __call__(self, data: Any) -> None:
        self._unsent += memoryview(data)
        while len(self._unsent) > (nbytes := part_nbytes(self._next_number, self._first_part_nbytes)):
            self._send_part(nbytes)

    def wait_for_all_but(self, count: int) -> None:
        while len(self._sending) > count:
            self._parts.append(self._sending.popleft().result())

    def finish(self) -> None:
        if self._started:
            self._send_part(len(self._unsent))
            self.wait_for_all_but(0)
            self._remote.call("write", self._path, self._complete)
        else:
            self._send("put_object", Body=bytes(self._unsent))

    def close(self) -> None:
        """Wait for the parts in flight, since S3 may keep one that arrives after the abort."""
        self._threads.close()

    def abort(self, filesystem: Any) -> None:
        if self._started:
            request(filesystem, "abort_multipart_upload", self._path, UploadId=self._started["UploadId"])

    @property
    def _next_number(self) -> int:
        return len(self._parts) + len(self._sending) + 1

    def _send(self, method: str, **arguments: Any) -> Any:
        return self._remote.call(
            "write", self._path, lambda filesystem: request(filesystem, method, self._path, **arguments)
        )

    def _send_part(self, nbytes: int) -> None:
        self._started = self._started or self._send("create_multipart_upload")
        self.wait_for_all_but(max(SENDING_NBYTES // part_nbytes(self._next_number, self._first_part_nbytes) - 1, 0))
        data = bytes(memoryview(self._unsent)[:nbytes])
        del self._unsent[:nbytes]
        self._sending.append(self._threads.begin(self._upload_part, self._next_number, data))

    def _upload_part(self, number: int, data: bytes) -> dict[str, Any]:
        answer = self._send("upload_part", UploadId=self._started["UploadId"], PartNumber=number, Body=data)
        # An upload that was started with a kind of checksum must repeat each part's when it completes.
        repeated = ("ETag", f"Checksum{self._started.get('ChecksumAlgorithm')}")
        return {"PartNumber": number} | {key: answer[key] for key in repeated if key in answer}

    def _complete(self, filesystem: Any) -> None:
        """Complete the upload. If it is gone, an attempt whose answer was lost may have completed it already."""
        arguments = {"UploadId": self._started["UploadId"], "MultipartUpload": {"Parts": self._parts}}
        try:
            request(filesystem, "complete_multipart_upload", self._path, **arguments)
        except OSError as error:
            if not (code_of(error) == "NoSuchUpload" and self._is_stored()):
                raise

    def _is_stored(self) -> bool:
        """Tell whether the object is this upload. Its ETag is then the MD5 of the parts' ETags, and their number."""
        etags = bytes.fromhex("".join(part["ETag"].strip('"') for part in self._parts))
        expected = f'"{hashlib.md5(etags, usedforsecurity=False).hexdigest()}-{len(self._parts)}"'
        return bool((stat := self._remote.stat(self._path)) and stat.version == expected)
