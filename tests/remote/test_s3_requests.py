"""How many requests jobs make of S3, and how many they keep in flight."""

import random
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs

import numpy as np
import pytest

import shardpress as sp
from shardpress.cuda.device import HOST
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.sizing import DISTANT_LANES
from shardpress.formats.dataset.storage import storage_at
from shardpress.storage import requests
from shardpress.storage.remote.options import StorageOptions
from shardpress.storage.requests import ReadAhead, Wanted
from tests.support import files
from tests.support.pages import shrink_pages
from tests.support.steps import Steps

pytestmark = pytest.mark.long

PIECE_NBYTES = 10_000
NOISE = random.Random(0).randbytes(120_000)
SMALL_FILES = {f"in/{number:02}": NOISE[number:][:100] for number in range(40)}


@pytest.fixture
def options(s3, monkeypatch):
    monkeypatch.setattr(requests, "PIECE_NBYTES", PIECE_NBYTES)
    Path("noise").write_bytes(NOISE)
    return {"storage_options": s3.options, "device": "cpu"}


def upload(s3, data):
    s3.files.pipe({f"{s3.url}/{name}": content for name, content in data.items()})
    s3.reset()


def hold_until(s3, count, method, text):
    """Answer no such request until `count` are in flight. The event says whether they ever were."""
    arrived, were_together, gave_up = [], threading.Event(), threading.Event()

    def interfere(request, proceed):
        if request["REQUEST_METHOD"] == method and text in request["RAW_URI"] and not gave_up.is_set():
            arrived.append(request)
            if len(arrived) >= count:
                were_together.set()
            if not were_together.wait(10):
                gave_up.set()

    s3.reset()
    s3.interfere = interfere
    return were_together


def methods_on(s3, text):
    return Counter(method for method, path, _ in s3.requests if text in path)


def nbytes_fetched(s3, text):
    wanted = [span for method, path, span in s3.requests if method == "GET" and text in path]
    return sum(int(last) + 1 - int(first) for first, last in (span[len("bytes=") :].split("-") for span in wanted))


def test_a_small_object_costs_one_request_and_many_are_in_flight(s3, options):
    upload(s3, SMALL_FILES)
    for job in (
        lambda: sp.compress(f"{s3.url}/in", "ds", **options),
        lambda: sp.verify("ds", against=f"{s3.url}/in", **options),
    ):
        were_together = hold_until(s3, requests.REQUESTS_AT_ONCE, "GET", "/in/")
        job()
        assert were_together.is_set() and methods_on(s3, "/in/") == {"GET": len(SMALL_FILES)}
    assert files.read_all("ds") == SMALL_FILES


def test_objects_are_fetched_beyond_the_batch_that_is_being_filled(s3, options):
    upload(s3, {f"in/{number}": bytes(3 << 20) for number in range(4)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(requests, "PIECE_NBYTES", 4 << 20)
        were_together = hold_until(s3, 4, "GET", "/in/")
        sp.compress(f"{s3.url}/in", "ds", shard_size="64MiB", **options)
    assert were_together.is_set() and methods_on(s3, "/in/") == {"GET": 4}


@pytest.mark.parametrize("more", [{"chunk_size": 1000, "shard_size": 50_000}, {"format": "file"}], ids=str)
def test_a_large_object_is_fetched_once_in_pieces(s3, options, more):
    upload(s3, {"large": NOISE})
    were_together = hold_until(s3, 5, "GET", "/large")
    sp.compress(f"{s3.url}/large", "out.zst", **more, **options)
    assert were_together.is_set() and nbytes_fetched(s3, "/large") == len(NOISE)
    methods = [method for method, path, _ in s3.requests if path.endswith("/large")]
    assert set(methods[methods.index("GET") :]) == {"GET"}
    assert sp.verify("out.zst", against=f"{s3.url}/large", **options).ok


def test_samples_do_not_disturb_the_pieces(s3, options):
    upload(s3, {"large": NOISE})
    sp.compress(f"{s3.url}/large", "ds", codec="auto", **options)
    assert files.read_all("ds") == {"large": NOISE}


def test_a_shard_is_fetched_once_in_pieces(s3, options):
    dataset = sp.compress("noise", f"{s3.url}/ds", **options)
    [shard] = [Path(name).name for name in dataset.info(shards=True)["shard_files"]]
    were_together = hold_until(s3, 12, "GET", shard)
    sp.decompress(f"{s3.url}/ds", "out", **options)
    assert were_together.is_set() and nbytes_fetched(s3, shard) == dataset.report.stored_size
    assert Path("out/noise").read_bytes() == NOISE


@pytest.mark.parametrize("codec", ["zstd", "lz4"])
def test_a_short_shard_is_fetched_with_its_head_and_tail_while_its_size_is_asked_for(s3, options, codec):
    [name] = sp.compress("data/big", f"{s3.url}/ds", codec=codec, **options).info(shards=True)["shard_files"]
    shard, arrived = Path(name).name, threading.Barrier(2, timeout=10)
    s3.reset()
    s3.interfere = lambda request, proceed: arrived.wait() * 0 if shard in request["PATH_INFO"] else None
    assert sp.verify(f"{s3.url}/ds", **options).ok
    assert methods_on(s3, shard) == {"HEAD": 1, "GET": 1} and not arrived.broken

    s3.reset()
    whole = s3.files.cat(url := f"{s3.url}/ds/shards/{shard}")
    for damaged in (b"!" + whole[1:], whole[:-1] + b"!", whole[:-1], whole + b"!", b"", None):
        s3.files.rm_file(url) if damaged is None else s3.files.pipe_file(url, damaged)
        with pytest.raises(sp.DamageError):
            sp.verify(f"{s3.url}/ds", **options)


def test_a_small_job_makes_few_requests(s3, options):
    for source, more, most in [("noise", {}, 37), ("data", {"append": True}, 48)]:
        s3.reset()
        sp.compress(source, f"{s3.url}/ds", **more, **options)
        assert len(s3.requests) <= most


def test_both_copies_of_a_page_go_up_together(s3, options):
    were_together = hold_until(s3, 2, "PUT", "-entries-")
    sp.compress("noise", f"{s3.url}/ds", **options)
    assert were_together.is_set()


def test_a_snapshot_reads_the_leaves_of_its_history_once_and_together(s3, options, monkeypatch):
    shrink_pages(monkeypatch, leaf_rows=1, in_root=16, in_page=16)
    for number in range(5):
        Path("file").write_text(str(number))
        sp.compress("file", f"{s3.url}/ds", snapshot=str(number), **options)
    for kind in ("-snapshots-", "-shards-"):
        leaves = s3.files.glob(f"{s3.url}/ds/pages/*{kind}*.copy.zst")
        were_together = hold_until(s3, len(leaves), "GET", kind)
        sp.compress("file", f"{s3.url}/ds", snapshot=kind, **options)
        assert were_together.is_set() and methods_on(s3, kind)["GET"] == len(leaves) >= 4


def test_more_shards_are_under_way_than_there_are_cores(s3, options, monkeypatch):
    monkeypatch.setattr(EXECUTORS.of(HOST), "lanes", 1)
    for job in (
        lambda: sp.compress("noise", f"{s3.url}/ds", chunk_size=1000, shard_size=10_000, **options),
        lambda: sp.decompress(f"{s3.url}/ds", "out", **options),
        lambda: sp.verify(f"{s3.url}/ds", **options),
    ):
        were_together = hold_until(s3, DISTANT_LANES, "GET", ".idx")
        job()
        assert were_together.is_set()


def test_only_a_large_body_waits_to_be_asked_for(s3, options, monkeypatch):
    monkeypatch.setattr("shardpress.storage.remote.s3.SMALL_BODY_NBYTES", len(NOISE) // 2)
    waiting = []
    s3.interfere = lambda request, proceed: waiting.append(request["PATH_INFO"]) if "HTTP_EXPECT" in request else None
    sp.compress("noise", f"{s3.url}/ds", **options)
    assert [Path(path).suffix for path in waiting] == [".zst"]


@pytest.mark.parametrize("change", [NOISE[::-1], NOISE[:5], b"", None], ids=["other", "shorter", "empty", "gone"])
def test_an_object_that_changes_before_its_last_piece_is_noticed(s3, options, monkeypatch, change):
    monkeypatch.setattr(requests, "AHEAD_PIECES", 1)
    upload(s3, {"large": NOISE})

    def interfere(request, proceed):
        if request.get("HTTP_RANGE", "").endswith(f"-{len(NOISE) - 1}"):
            s3.reset()
            s3.files.rm_file(f"{s3.url}/large") if change is None else upload(s3, {"large": change})

    s3.interfere = interfere
    with pytest.raises(sp.StorageError, match="changed while"):
        sp.compress(f"{s3.url}/large", "ds", **options)


@pytest.mark.parametrize("etag", ["", 'W/"weak"'])
def test_an_answer_without_an_exact_etag_is_checked_by_another_request(s3, options, monkeypatch, etag):
    answer = s3._answer

    def through_gateway(request, start_response):
        def start(status, headers):
            is_get = request["REQUEST_METHOD"] == "GET"
            start_response(status, [(key, etag if is_get and key.lower() == "etag" else text) for key, text in headers])

        return answer(request, start)

    monkeypatch.setattr(s3.server, "app", through_gateway)
    for source in ("noise", "data"):
        assert sp.compress(source, f"{s3.url}/grown", append=True, **options).report.warnings == []
    upload(s3, {"in/a": b"old"})
    assert sp.compress(f"{s3.url}/in", "done", **options).read("in/a") == b"old"
    job = Steps(f"{s3.url}/in", storage_options=s3.options)
    upload(s3, {"in/a": b"new"})
    with pytest.raises(sp.StorageError, match="changed while"):
        job.run()


def test_parts_go_up_together_within_a_bound(s3, options, monkeypatch):
    monkeypatch.setattr("shardpress.storage.remote.s3.UPLOAD_PART_NBYTES", PIECE_NBYTES)
    monkeypatch.setattr("shardpress.storage.remote.s3_upload.SENDING_NBYTES", 4 * PIECE_NBYTES)
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 1)
    were_together, hold, early = hold_until(s3, 4, "PUT", "partNumber"), s3.interfere, []

    def interfere(request, proceed):
        hold(request, proceed)
        if "partNumber=1&" in request["RAW_URI"] + "&":
            early.append(methods_on(s3, "a.zst")["PUT"])

    s3.interfere = interfere
    sp.compress("noise", f"{s3.url}/a.zst", format="file", **options)
    assert were_together.is_set() and early == [4]
    assert sp.verify(f"{s3.url}/a.zst", against="noise", **options).ok


@pytest.mark.parametrize(("bound", "value"), [("AHEAD_NBYTES", 3 * PIECE_NBYTES), ("AHEAD_PIECES", 3)])
def test_what_is_fetched_ahead_is_bounded(monkeypatch, bound, value):
    monkeypatch.setattr(requests, "PIECE_NBYTES", PIECE_NBYTES)
    monkeypatch.setattr(requests, bound, value)
    starts, buffer = range(0, len(NOISE), PIECE_NBYTES), np.empty(7000, np.uint8)
    unasked = (Wanted("file", lambda at, nbytes: NOISE[at:][:nbytes], range(at, at + PIECE_NBYTES)) for at in starts)
    with closing(ReadAhead(unasked)) as ahead:
        assert ahead.read_into("file", buffer, 1) == ahead.read_into("other", buffer, 0) == 0
        for offset in (0, 7000):
            assert ahead.read_into("file", buffer, offset) == 7000 and buffer.tobytes() == NOISE[offset:][:7000]
        assert next(unasked).span.start == 4 * PIECE_NBYTES


def test_a_new_dataset_does_not_list_its_neighbours(s3, options):
    upload(s3, {"neighbour": b"1"})
    prefixes = []

    def note(request, proceed):
        prefixes.extend(parse_qs(request["QUERY_STRING"], keep_blank_values=True).get("prefix", []))

    s3.interfere = note
    sp.compress("noise", f"{s3.url}/ds", **options)
    assert prefixes and all(f"{prefix}/".partition("ds/")[1] for prefix in prefixes), prefixes


def test_a_listing_has_the_names_of_every_page(s3, monkeypatch):
    monkeypatch.setattr("shardpress.storage.remote.s3.KEYS_PER_PAGE", 2)
    names = ["a b", "c+d", "e%41", "ü"]
    upload(
        s3, dict.fromkeys([*(f"in/{name}" for name in names), "in/folder/deep/file", "in/folder/2", "in.other"], b"1")
    )
    storage = storage_at(f"{s3.url}/in", StorageOptions(s3.options))
    assert sorted(storage.names_in()) == sorted([*names, "folder"])
    assert storage.names_in("missing") == storage.names_in("a b") == []
