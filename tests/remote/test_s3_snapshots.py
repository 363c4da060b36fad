"""Snapshots in, and of, a real S3 server on loopback."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import shardpress as sp
from tests.support import files
from tests.support.snapshots import KIB, all_snapshots, is_anywhere_in, noise, put, take

OLD, SECRET = noise(90 * KIB), noise(99, 1)


def test_each_command_works_on_a_bucket(s3):
    dest, on_s3 = f"{s3.url}/ds", {"storage_options": s3.options}
    take("monday", {"old": OLD, "kept": b"kept", "secret": SECRET}, dest, **on_s3)
    assert take("tuesday", {"moved": OLD, "secret": SECRET}, dest, **on_s3).stored_size == 0
    expected = put({"kept": b"kept"})
    take("wednesday", dest=dest, **on_s3)
    assert sp.diff(dest, "monday", "tuesday", **on_s3).added == ["work/moved"]
    assert sp.remove(dest, "work/secret", **on_s3).rewritten_shards == 1
    assert sp.forget(dest, keep_last=1, **on_s3).freed_size > 0.9 * len(OLD)
    assert all_snapshots(dest, **on_s3) == {"wednesday": expected} and sp.verify(dest, **on_s3).strays == []
    s3.files.get(dest, "copy", recursive=True)
    assert not is_anywhere_in("copy", SECRET) and is_anywhere_in("copy", b"kept")


def test_appends_that_race_all_land(s3):
    dest, on_s3 = f"{s3.url}/ds", {"storage_options": s3.options}
    files.write(Path(), expected := {str(number): noise(999, number) for number in range(4)})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: sp.compress(name, dest, append=True, **on_s3), expected))
    assert all_snapshots(dest, **on_s3) == {"initial": expected} and sp.verify(dest, **on_s3).strays == []


def test_objects_whose_etags_are_the_same_are_not_read(s3):
    s3.files.pipe({f"{s3.url}/data/same": OLD, f"{s3.url}/data/other": b"old"})
    sp.compress(f"{s3.url}/data", "ds", snapshot="first", storage_options=s3.options)
    s3.files.pipe(f"{s3.url}/data/other", b"new")
    s3.reset()
    dataset = sp.compress(f"{s3.url}/data", "ds", snapshot="second", storage_options=s3.options)
    assert not any(path.endswith("/same") for _, path, _ in s3.requests)
    assert files.read_all("ds") == {"data/same": OLD, "data/other": b"new"} and dataset.report.unchanged_files == 1
