"""What a service stores of its jobs, and what a later release makes of it."""

import asyncio
import json
import os
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.api import compressing
from shardpress.api.runner import Runner
from shardpress.cluster.scheduler.job_store import JobStore, find_in_file
from shardpress.cluster.scheduler.restarts import RestartState, after_restart
from shardpress.engine.progress import Progress
from shardpress.jobs.endings import dump_ending, load_ending
from shardpress.jobs.query import Query, parse_time
from shardpress.jobs.record import JobRecord
from shardpress.operations.specs import JobSpec
from tests.support import files

FROZEN = Path(__file__).with_name("jobs-schema-1.sql")


def failed(number, dataset="ds"):
    record = JobRecord(f"job{number}", "compress", dataset, float(number)).failed(sp.StorageError(f"reason {number}"))
    return replace(record, end_time=number + 0.5)


def add_ended(store, records):
    async def add():
        await asyncio.gather(*(store.add(record, {}, "{}", sync=False) for record in records))
        await store.end(*records)

    asyncio.run(add())


def found(store, limit=99, **filters):
    return [record.id for record in asyncio.run(store.search(Query(**filters), limit)).values()]


def test_the_history_is_bounded_by_the_order_of_ending_and_a_job_ends_once():
    with closing(JobStore("jobs", 3)) as store:
        add_ended(store, [failed(number) for number in (1, 2, 3, 4, 0)])
        asyncio.run(store.end(replace(failed(4), error="again")))
        assert found(store) == ["job0", "job4", "job3"] and asyncio.run(store.counts()) == {"failed": 3}
        assert found(store, since=3.2, until=3.9) == ["job3"] and found(store, statuses=("done", "queued")) == []
    with closing(JobStore("jobs", 2)) as store:
        assert found(store) == ["job0", "job4"] and asyncio.run(store.spec_of("job3")) is None
    assert find_in_file(os.path.abspath("jobs"), "job4").error == "reason 4"


@pytest.mark.parametrize("text", ["STRASSE", "e\u0301t\u00e9", "100%_", "a\u3000b", os.fsdecode(b"\xff"), "\\xff"])
def test_a_search_takes_text_as_text(text):
    record = failed(1, "Straße/été/100%_/a\u3000b/" + os.fsdecode(b"\xff"))
    with closing(JobStore(None, 9)) as store:
        add_ended(store, [record, failed(2, "1000x")])
        query = Query.parse([], text, None, None)
        assert found(store, text=query.text) == ["job1"] and query.matches(record)


def test_what_a_job_costs_does_not_grow_with_the_history():
    def steps(history):
        with closing(JobStore(None, history)) as store:
            add_ended(store, list(map(failed, range(history))))
            count = []
            store._writer.database.set_progress_handler(lambda: count.append(1), 1)
            add_ended(store, [failed(-1)])
            for question in (store.unfinished(), store.counts(), store.find(["job7"]), store.search(Query(), 20)):
                asyncio.run(question)
        return len(count)

    assert steps(2000) == steps(50)


def test_times_as_people_type_them():
    for text, seconds in {"90m": 5400, "1.5h": 5400, " 7d ago": 604800}.items():
        assert parse_time(text) == pytest.approx(time.time() - seconds, abs=60)
    assert parse_time("2027-01-01T00:00Z") == 1798761600 and parse_time("2027-01-01") == parse_time("2027-01-01 00:00")
    for text in ("01/02/2027", "7", "1M", "2027-13-01"):
        with pytest.raises(sp.UsageError, match="is no time"):
            parse_time(text)


def test_a_file_that_it_cannot_use_is_refused_and_kept():
    with closing(sqlite3.connect("newer")) as database:
        database.execute("PRAGMA user_version = 99")
    Path("damaged").write_bytes(b"not a database" * 99)
    for name, message in {"newer": "schema version 99", "damaged": "not a database; move the file away"}.items():
        before = Path(name).read_bytes()
        with pytest.raises(sp.ShardpressError, match=message):
            JobStore(name, 9)
        assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    ("dest", "options", "lacks"),
    [
        ("s3://bucket/ds", {"key": "dummy", "secret": "SECRET"}, "storage options"),
        ("s3://bucket/ds", {"s3": {"client_kwargs": {"aws_secret_access_key": "SECRET"}}}, "storage options"),
        ("s3://bucket/ds", {"endpoint_url": "http://me:SECRET@127.0.0.1:9"}, "storage options"),
        ("s3://bucket/ds", {"anon": False, "client_kwargs": {"endpoint_url": "http://127.0.0.1:9"}}, ""),
        ("sftp://me:SECRET@127.0.0.1/ds", None, "URLs"),
        ("sftp://me@127.0.0.1/ds", None, ""),
        ("ds", {"secret": "SECRET"}, ""),
    ],
)
def test_no_credential_is_stored(dest, options, lacks):
    stored = JobSpec.of("repair", dest, options).storable()
    assert stored.lacks == lacks and "SECRET" not in stored.to_json()
    if "://" in dest and not lacks:
        assert stored.with_credentials(None).storage_options == (options or {})


def test_a_stored_job_does_what_its_call_did(monkeypatch):
    def job(runner, spec, **options):
        specs.append(JobSpec.from_json(spec.storable().to_json()))
        return run(runner, spec, **options)

    specs, run = [], Runner.job
    monkeypatch.setattr(Runner, "job", job)
    files.write(Path(), {"in/a": np.arange(999.0).tobytes(), "in/b": b"b" * 8, "list": b"in/a\nin/b\n"})
    choices = [
        {"codec": "lz4", "filters": iter(["delta", "shuffle"]), "dtype": np.float64, "chunk_size": np.int64(512)},
        {"error_bound": np.longdouble(0.5), "fill_value": np.float64(-1), "raw": True, "dtype": np.dtype("f8")},
        {"codec": sp.get_codec("bitpack", dtype="int64"), "entry_attrs": {"in/a": {"k": [1]}}, "snapshot": "s"},
    ]
    for number, options in enumerate(choices):
        first = compressing.compress(None, "ds", files_from="list", exclude=Path("in/b"), device="cpu", **options)
        first = first.info()["recipes"], first.names, first.entry("in/a").attrs, first.read("in/a")
        os.rename("ds", f"ds{number}")
        with monkeypatch.context() as patch:
            patch.chdir("/")
            again = run(Runner.choose("cpu", None, 0), specs[-1])
            again.start(is_awaited=False)
            again.ended.wait()
        again = sp.open(again.record.report().dataset)
        assert (again.info()["recipes"], again.names, again.entry("in/a").attrs, again.read("in/a")) == first
        os.rename("ds", f"again{number}")


def test_an_error_keeps_its_class_and_its_report():
    sp.compress("large", "ds", shard_size="128K")
    next(Path("ds/shards").glob("*.zst")).write_bytes(b"")
    with pytest.raises(sp.DamageError) as raised:
        sp.verify("ds", against="small")
    loaded = load_ending(json.loads(json.dumps(dump_ending(raised.value))))
    assert (type(loaded), str(loaded), loaded.report) == (sp.DamageError, str(raised.value), raised.value.report)
    assert loaded.report.damage[0].ranges and loaded.report.differences


def test_a_compile_error_keeps_its_log():
    error = sp.CompileError("cannot compile encode.cu", "line 1: error\nline 2: error")
    loaded = load_ending(json.loads(json.dumps(dump_ending(error))))
    assert (type(loaded), str(loaded), loaded.log) == (sp.CompileError, str(error), error.log)


def test_a_job_that_comes_farther_is_cleared_of_the_deaths_before():
    state = RestartState(deaths=4, farthest=500)
    assert not state.note_progress(Progress(505, 1000, 0, 1.0)) and state.needs_isolation
    assert state.note_progress(Progress(600, 1000, 0, 1.0)) and not state.needs_isolation


def test_the_frozen_jobs_of_schema_version_1_open_and_run(tmp_path):
    """The sample has one ended job, and a queued one of each kind, in an order in which all can run."""
    with closing(sqlite3.connect("jobs")) as database:
        database.executescript(FROZEN.read_text().replace("/FOLDER", str(tmp_path)))
    kinds = []
    with closing(JobStore("jobs", 9)) as store:
        [ended] = asyncio.run(store.find(found(store)))
        assert ended.status == "done" and ended.report().size == 3000
        for job in asyncio.run(store.unfinished()):
            request, _ = after_restart(job)
            spec = JobSpec.from_json(asyncio.run(store.spec_of(request.record.id)))
            again = Runner.choose(request.device, None, 0).job(spec)
            again.start(is_awaited=False)
            assert again.ended.wait() and again.record.report() and not request.refusal
            kinds.append(spec.kind)
    assert kinds == ["compress", "compress", "diff", "remove", "forget", "repair", "verify", "decompress"]
    assert files.contents_of(Path("out")) == {"large": Path("large").read_bytes()}
