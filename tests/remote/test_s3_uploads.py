"""Uploads in parts, to an S3 server on loopback."""

import random
from pathlib import Path
from urllib.parse import parse_qs

import pytest
import zstandard

import shardpress as sp
from shardpress.sizes import GIB, MIB
from shardpress.storage.remote.s3_upload import part_nbytes
from tests.support.processes import wait_until

PART_NBYTES = 100_000
NOISE = random.Random(0).randbytes(350_000)


@pytest.fixture(autouse=True)
def small_parts(s3, data, monkeypatch):
    monkeypatch.setattr("shardpress.storage.remote.s3.UPLOAD_PART_NBYTES", PART_NBYTES)
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 1)
    Path("noise").write_bytes(NOISE)


def watch_parts(s3, failures_of_second=0):
    """Gives the number and size of each part that arrives."""
    parts = []

    def interfere(request, proceed):
        for number in parse_qs(request["QUERY_STRING"]).get("partNumber", []):
            parts.append(part := (int(number), int(request["CONTENT_LENGTH"])))
            if number == "2" and parts.count(part) <= failures_of_second:
                return 503, "SlowDown"
        return None

    s3.interfere = interfere
    return parts


def unfinished_uploads(s3):
    return s3.files.list_multipart_uploads(s3.url.removeprefix("s3://"))


@pytest.mark.parametrize("format", ["file", "dataset"])
def test_parts_are_of_one_size_and_only_one_that_fails_is_sent_again(s3, quick_retries, monkeypatch, format):
    monkeypatch.setattr("shardpress.storage.remote.s3.CLIENT_RETRIES", {"total_max_attempts": 1})
    parts, url = watch_parts(s3, failures_of_second=3), f"{s3.url}/out.zst"
    result = sp.compress("noise", url, format=format, storage_options=s3.options)
    assert "trying again" in getattr(result, "report", result).warnings[0]
    parts.sort()
    assert parts[:-1] == [(number, PART_NBYTES) for number in (1, 2, 2, 2, 2, 3)] and parts[-1][1] < PART_NBYTES
    assert sp.verify(url, against="noise", storage_options=s3.options).ok


def test_the_size_of_parts_is_an_option(s3):
    parts = watch_parts(s3)
    sp.compress("noise", f"{s3.url}/a.zst", format="file", storage_options=s3.options | {"default_block_size": "200kB"})
    assert min(parts) == (1, 200_000) and len(parts) == 2


def test_the_last_parts_grow_so_that_a_huge_file_fits():
    sizes = [part_nbytes(number, 16 * MIB) for number in range(1, 10_001)]
    assert set(sizes[:9000]) == {16 * MIB} and sizes[9000] == 32 * MIB and sum(sizes) > 1024 * GIB
    assert part_nbytes(10_000, GIB) == 5 * GIB


def test_cancel_ends_the_wait_for_a_part_and_aborts_the_upload(s3, monkeypatch, caplog):
    monkeypatch.setattr("shardpress.retry.DELAYS_SECONDS", [10**6])
    watch_parts(s3, failures_of_second=99)
    job = sp.submit("noise", f"{s3.url}/a.zst", format="file", storage_options=s3.options)
    wait_until(lambda: "trying again" in caplog.text)
    assert unfinished_uploads(s3) and job.cancel()
    wait_until(lambda: not unfinished_uploads(s3))
    assert s3.files.ls(s3.url) == []


@pytest.mark.parametrize("has_completed", [True, False])
def test_an_upload_that_is_gone_counts_only_if_it_was_completed(s3, has_completed):
    def lose_the_upload(request, proceed):
        if request["REQUEST_METHOD"] == "POST" and "uploadId" in request["QUERY_STRING"]:
            if has_completed:
                proceed()
            return 404, "NoSuchUpload"
        return None

    s3.files.pipe_file(url := f"{s3.url}/a.zst", b"old")
    s3.interfere, options = lose_the_upload, {"format": "file", "overwrite": True, "storage_options": s3.options}
    if has_completed:
        sp.compress("noise", url, **options)
        assert zstandard.ZstdDecompressor().stream_reader(s3.files.cat(url), read_across_frames=True).read() == NOISE
    else:
        with pytest.raises(sp.StorageError, match="cannot write"):
            sp.compress("noise", url, **options)
        assert s3.files.cat(url) == b"old"
