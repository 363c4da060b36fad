"""Sources and datasets on a real S3 server, on loopback."""

import gzip
import os
import pickle
import random
import re
import sys
import traceback
import urllib.request

import dask.array as da
import pytest

import shardpress as sp
from tests.support import files
from tests.support.arrays import GRID, bits_of
from tests.support.processes import Service
from tests.support.steps import SMALL, Steps


@pytest.fixture
def on_s3(s3):
    return {"storage_options": s3.options}


def upload(s3, data):
    s3.files.pipe({f"{s3.url}/{name}": content for name, content in data.items()})


def is_shard(path):
    return "/shards/" in path and path.endswith(".zst")


def read_all(s3, name="ds"):
    assert sp.verify(f"{s3.url}/{name}", storage_options=s3.options).strays == []
    dataset = sp.open(f"{s3.url}/{name}", storage_options=s3.options)
    return {name: dataset.read(name) for name in dataset.names}


def test_arrays_are_saved_sliced_and_read_lazily(s3, on_s3):
    dataset = sp.compress({"here": GRID, "lazy": da.from_array(GRID, 8)}, f"{s3.url}/ds", **SMALL, **on_s3)
    assert bits_of(dataset["lazy"][3:, 9]) == bits_of(GRID[3:, 9]) and bits_of(dataset.load("here")) == bits_of(GRID)
    assert bits_of(pickle.loads(pickle.dumps(dataset.to_dask("lazy"))).compute()) == bits_of(GRID)


def test_a_dataset_is_written_grown_replaced_and_restored(s3, on_s3, data, tmp_path):
    dest = f"{s3.url}/ds"
    assert sp.compress("data/sub", dest, **SMALL, **on_s3).location == dest
    with pytest.raises(sp.StorageError, match="already holds a dataset"):
        sp.compress("data", dest, **on_s3)
    assert "big" in sp.compress("data/big", dest, append=True, **SMALL, **on_s3)
    assert sp.compress("data", dest, overwrite=True, **SMALL, **on_s3).report.warnings == []
    assert sp.compress("data", dest, **SMALL, **on_s3).report.was_done
    sp.decompress(dest, "out", **on_s3)
    assert files.contents_of(tmp_path / "out") == read_all(s3) == data

    s3.files.get(dest, "copy", recursive=True)  # the same format as on a disk
    assert sp.verify("copy", against="data").strays == []


def test_a_range_read_fetches_only_its_chunk(s3, on_s3, data):
    dataset = pickle.loads(pickle.dumps(sp.compress("data/big", f"{s3.url}/ds", chunk_size=512, **on_s3)))
    s3.reset()
    assert dataset.read("big", 5000, 10) == data["data/big"][5000:5010]
    [wanted] = [wanted for method, path, wanted in s3.requests if method == "GET" and is_shard(path)]
    first, last = map(int, wanted.removeprefix("bytes=").split("-"))
    assert first > 512 and last - first < 520


def test_a_shard_of_several_upload_parts(s3, on_s3, tmp_path):
    files.write(tmp_path, {"noise": random.Random(0).randbytes(40 << 20)})
    sp.compress("noise", f"{s3.url}/ds", device="cpu", **on_s3)
    assert sum(method == "PUT" and is_shard(path) for method, path, _ in s3.requests) > 1
    assert sp.verify(f"{s3.url}/ds", against="noise", **on_s3).ok


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("data/", ["data/big", "data/sub/a b%20[1]?.txt", "data/sub/empty"]),
        ("data/sub/a b%20[1]?.txt", ["a b%20[1]?.txt"]),
        ("data/**/*.txt", ["sub/a b%20[1]?.txt"]),
        ("data/s*", ["sub/a b%20[1]?.txt", "sub/empty"]),
    ],
)
def test_sources_are_named_as_local_ones_are(s3, on_s3, data, source, names):
    upload(s3, data | {"data-beside": b"no part of data/"})
    options = {"exclude": "*.tmp", **on_s3}
    assert sp.compress(f"{s3.url}/{source}", "ds", **SMALL, **options).names == names
    assert sp.compress(source, "local", exclude="*.tmp").names == names
    assert files.read_all("ds") == files.read_all("local")
    assert sp.verify("ds", against=f"{s3.url}/{source}", **options).compared == len(names)


def test_an_object_that_changes_is_noticed(s3, on_s3, data):
    upload(s3, data)
    sp.compress(f"{s3.url}/data/big", "done", **SMALL, **on_s3)
    job = Steps(f"{s3.url}/data/big", **on_s3)
    upload(s3, {"data/big": bytes(9000)})
    with pytest.raises(sp.StorageError, match="changed while"):
        job.run()
    assert os.listdir("ds/shards") == []
    with pytest.raises(sp.StorageError, match="already holds a dataset"):
        sp.compress(f"{s3.url}/data/big", "done", **SMALL, **on_s3)
    with pytest.raises(sp.DamageError, match="does not match"):
        sp.verify("done", against=f"{s3.url}/data/big", **on_s3)


def test_a_rerun_keeps_whole_shards_and_mends_the_rest(s3, on_s3, data):
    Steps("data/big", f"{s3.url}/ds", is_killed=True, **on_s3).run()
    shards = s3.files.glob(f"{s3.url}/ds/shards/*.zst")
    s3.files.rm_file(shards[0])
    s3.files.pipe_file(shards[1], b"")
    assert sp.compress("data/big", f"{s3.url}/ds", **SMALL, **on_s3).report.kept_shards == len(shards) - 2
    assert read_all(s3) == {"big": data["data/big"]}


@pytest.mark.parametrize("had_dataset", [False, True])
def test_a_job_that_is_overtaken_at_the_last_request_loses(s3, on_s3, data, had_dataset):
    if had_dataset:
        sp.compress("data/sub", f"{s3.url}/ds", **on_s3)

    def overtake(request, proceed):
        if request["REQUEST_METHOD"] == "PUT" and request["PATH_INFO"].endswith("manifest.json"):
            s3.reset()
            sp.compress("data/x.tmp", f"{s3.url}/ds", overwrite=True, **on_s3)

    s3.interfere = overtake
    with pytest.raises(sp.StorageError, match="another job wrote"):
        sp.compress("data/big", f"{s3.url}/ds", overwrite=True, **on_s3)
    assert read_all(s3) == {"x.tmp": b"x"}


def test_a_server_that_fails_now_and_then_even_after_it_has_acted(s3, on_s3, data, quick_retries, monkeypatch):
    monkeypatch.setattr("shardpress.storage.remote.s3.CLIENT_RETRIES", {"total_max_attempts": 1})
    upload(s3, data)
    seen = set()

    def fail_once(request, proceed):
        if (key := (request["REQUEST_METHOD"], re.sub("[0-9a-f]{32}.*", "", request["PATH_INFO"]))) not in seen:
            seen.add(key)
            proceed()
            return 503
        return None

    s3.interfere = fail_once
    report = sp.compress(f"{s3.url}/data", f"{s3.url}/ds", **SMALL, **on_s3).report
    assert [warning[:12] for warning in report.warnings] == ["trying again"] and read_all(s3) == data


@pytest.mark.parametrize("habit", [None, 501, (400, "NotImplemented"), 412], ids=str)
def test_a_server_without_conditional_writes_is_called_single_writer(s3, on_s3, data, habit):
    """It ignores them, does not implement them, or refuses every If-Match."""

    def interfere(request, proceed):
        names = ["HTTP_IF_MATCH"] if habit == 412 else ["HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"]
        conditions = [request.pop(name, None) for name in names]
        return habit if any(conditions) else None

    s3.interfere = interfere
    for source in ("data/big", "data"):
        report = sp.compress(source, f"{s3.url}/ds", overwrite=True, **on_s3).report
        assert "only one job at a time" in report.warnings[0]
    assert read_all(s3) == data


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_server_that_matches_only_unquoted_etags_is_safe(s3, on_s3, is_overtaken):
    def like_ceph(request, proceed):
        return 412 if request.get("HTTP_IF_MATCH", "").startswith('"') else None

    def overtake(request, proceed):
        if request["REQUEST_METHOD"] == "PUT" and request["PATH_INFO"].endswith("manifest.json"):
            s3.interfere = like_ceph
            sp.compress("data/x.tmp", f"{s3.url}/ds", append=True, **on_s3)
        return like_ceph(request, proceed)

    sp.compress("data/sub/empty", f"{s3.url}/ds", **on_s3)
    s3.interfere = overtake if is_overtaken else like_ceph
    assert sp.compress("data/big", f"{s3.url}/ds", append=True, **on_s3).report.warnings == []
    assert set(read_all(s3)) == {"empty", "big", *["x.tmp"] * is_overtaken}


def test_folders_made_in_a_console(s3, on_s3, tmp_path):
    for key in ("in/", "in/empty/", "in/sub/", "ds/", "ds/shards/"):
        s3.files.call_s3("put_object", Bucket=s3.url.removeprefix("s3://"), Key=key)
    upload(s3, {"in/sub/a": b"a"})
    for source, names in [("in", ["in/sub/a"]), ("in/", ["in/sub/a"]), ("in/*", ["sub/a"]), ("in/sub/*", ["a"])]:
        assert sp.compress(f"{s3.url}/{source}", "ds", overwrite=True, **on_s3).names == names
    sp.compress(f"{s3.url}/in", f"{s3.url}/ds", **on_s3)
    assert read_all(s3) == {"in/sub/a": b"a"}
    sp.decompress(f"{s3.url}/ds", "out", **on_s3)
    assert (tmp_path / "out/in/empty").is_dir()
    with pytest.raises(sp.StorageError, match="is a folder"):
        sp.compress("data/big", f"{s3.url}/in/empty", format="file", overwrite=True, **on_s3)


def test_odd_objects_give_their_stored_bytes_or_an_error(s3, on_s3):
    odd = {f"odd/{name}": name.encode() for name in ("a+b c", "h#1", "\xe9", "br[1]", "br1", "space ")}
    upload(s3, odd | {"twice/a//b": b"1", "twice/a/c": b"2"})
    s3.files.pipe_file(f"{s3.url}/odd/a.json", packed := gzip.compress(bytes(9000)), ContentEncoding="gzip")
    sp.compress(f"{s3.url}/odd", "ds", **on_s3)
    assert files.read_all("ds") == odd | {"odd/a.json": packed}
    with pytest.raises(sp.UsageError, match="cannot be stored under the name 'twice/a//b'"):
        sp.compress(f"{s3.url}/twice", "twice", **on_s3)


@pytest.mark.parametrize("pattern", ["a/*", "a/*.txt", "*/*.txt", "**/*.txt"])
def test_a_glob_does_not_pass_over_a_key_with_two_slashes(s3, on_s3, pattern):
    upload(s3, {"a//b.txt": b"1", "a/c.txt": b"2"})
    with pytest.raises(sp.UsageError, match=r"a//b\.txt' cannot be stored under the name"):
        sp.compress(f"{s3.url}/{pattern}", "ds", **on_s3)
    sp.compress(f"{s3.url}/{pattern}", "ds", exclude="b.txt", **on_s3)
    sp.compress(f"{s3.url}/a/c*", "other", **on_s3)
    assert list(files.read_all("ds").values()) == list(files.read_all("other").values()) == [b"2"]


def test_private_sources_give_no_warning_where_there_are_no_modes(s3, on_s3, tmp_path):
    (tmp_path / "data/big").chmod(0o600)
    dataset = sp.compress("data/big", f"{s3.url}/ds", **on_s3).report
    for report in (dataset, sp.compress("data/big", f"{s3.url}/file.gz", format="file", **on_s3)):
        assert report.warnings == [] and report.private_to is None
    assert not sp.compress(f"{s3.url}/file.gz", "ds", **on_s3).entry("file.gz").has_mode


def test_mistakes_are_named(s3, on_s3, data, monkeypatch):
    upload(s3, data)
    for source, dest, error, message in [
        (f"{s3.url}/absent", "ds", sp.StorageError, "no file has that name"),
        ("data", f"{s3.url}-misspelt/ds", sp.StorageError, "bucket does not exist"),
        ("data", f"{s3.url}/data", sp.StorageError, "holds other files"),
        ("data", f"{s3.url}/data/big", sp.StorageError, "is not a folder"),
        (s3.url, f"{s3.url}/ds", sp.UsageError, "is inside the source"),
    ]:
        with pytest.raises(error, match=message):
            sp.compress(source, dest, **on_s3)
    with pytest.raises(sp.UsageError, match="give a path on a mounted file system"):
        sp.decompress("ds", s3.url, **on_s3)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(sp.StorageError, match="with the s3 extra"):
        sp.open(s3.url, **on_s3)


def test_options_reach_no_manifest_log_error_or_dashboard(s3, on_s3, tmp_path):
    flags = [f"--storage-option={key}={value}" for key, value in s3.options.items()]
    with Service(tmp_path / "service", DASK_LOGGING__DISTRIBUTED="info") as service:
        done = service.run("compress", "data", "-o", f"{s3.url}/ds", "--detach", *flags).stdout.strip()
        shown = [service.run("jobs", done, "--wait", "--json").stdout]
        with sp.connect(scheduler_file=service.facts["scheduler_file"]) as client:
            assert sp.get_job(done, **on_s3).result().read("data/x.tmp") == b"x"
            s3.interfere = lambda request, proceed: 403 if is_shard(request["PATH_INFO"]) else None
            with pytest.raises(sp.StorageError, match=r"refused for \*\*\*") as failure:
                sp.compress("data", f"{s3.url}/other", **on_s3)
            shown += [
                *traceback.format_exception(failure.value),
                str(client.get_worker_logs()),
                str(client.get_events()),
            ]
        site = service.facts["metrics"].removesuffix("/metrics")
        pages = ("metrics", "info/main/logs.html", "compression", f"compression/jobs/{done}")
        shown += [urllib.request.urlopen(f"{site}/{page}?token={service.token}").read().decode() for page in pages]
        stored = b"".join(path.read_bytes() for path in (tmp_path / "service/state").iterdir())
        assert done.encode() in stored and not any(s3.options[name].encode() in stored for name in ("key", "secret"))
        shown += [service.run("jobs", "--json").stdout, service.log.read_text()]
    s3.reset()
    shown += [
        content.decode("latin-1") for content in s3.files.cat(f"{s3.url}/ds", recursive=True, on_error="omit").values()
    ]
    assert any('"format":"shardpress"' in text for text in shown)
    assert not [(value, text) for value in s3.options.values() for text in shown if value in text]


def test_other_file_systems_of_fsspec_work_as_single_writers(data, tmp_path):
    dest = f"memory://{tmp_path.name}/ds"
    assert "only one job at a time" in sp.compress("data", dest, **SMALL).report.warnings[0]
    assert sp.verify(dest, against=f"file://{tmp_path}/data").strays == [] and files.read_all(dest) == data


def test_no_object_hides_behind_a_folder_of_its_name_or_a_pattern(s3, on_s3):
    upload(s3, {"marked": b"", "marked/a": b"a", "n/k": b"k", "n/k/a": b"a", "r[1]/a.txt": b"1", "r1/b.txt": b"2"})
    assert sp.compress(f"{s3.url}/marked/", "marked", **on_s3).names == ["marked/a"]
    assert sp.compress(f"{s3.url}/r[1]/*.txt", "literal", **on_s3).names == ["a.txt"]
    for source in ("n", "n/*", "n/k"):
        with pytest.raises(sp.UsageError, match="both a file and a folder"):
            sp.compress(f"{s3.url}/{source}", "ds", **on_s3)


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hid/den@bucket/x",
        "htps://127.0.0.1/?hidden",
        " s3://b/hidden",
        "simplecache::s3://b/hidden",
        "s3:/b/hidden",
    ],
)
def test_a_spoilt_url_is_refused_without_being_shown(s3, on_s3, url):
    with pytest.raises(sp.UsageError) as failure:
        sp.submit("data", url, **on_s3)
    assert "hid" not in str(failure.value)


def test_single_files(s3, data):
    options, url = {"storage_options": s3.options}, f"{s3.url}/big.gz"
    assert sp.compress("data/big", url, format="auto", **options).dataset == url
    assert gzip.decompress(s3.files.cat(url)) == data["data/big"]
    assert sp.verify(url, against="data/big", **options).ok
    with pytest.raises(sp.StorageError, match="already exists"):
        sp.compress("data/x.tmp", url, format="file", **options)

    s3.files.pipe({f"{s3.url}/cut.gz": s3.files.cat(url)[:-1], f"{s3.url}/out": b"kept"})
    with pytest.raises(sp.DamageError, match="cut short"):
        sp.decompress(f"{s3.url}/cut.gz", f"{s3.url}/out", overwrite=True, **options)
    assert s3.files.cat(f"{s3.url}/out") == b"kept"
