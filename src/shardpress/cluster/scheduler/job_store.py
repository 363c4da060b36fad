"""A cluster's jobs in SQLite: in a file for a service, and in memory on any other cluster.

Values are JSON and never pickles, so that a later release reads them. Threads do the work, since a sync or a search
would hold up the scheduler.
"""

import asyncio
import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from shardpress.errors import StorageError, UnsupportedError, storage_errors
from shardpress.jobs.endings import dump_ending
from shardpress.jobs.query import Query, text_of
from shardpress.jobs.record import ENDED, JobRecord
from shardpress.storage.paths import sync_folder

T = TypeVar("T")

SCHEMA_VERSION = 1
# A search scans `ended`, so that table is narrow. Its numbers are the order in which the jobs have ended.
SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (id TEXT PRIMARY KEY, record TEXT NOT NULL, state TEXT, ending TEXT);
CREATE INDEX unfinished ON jobs (id) WHERE state IS NOT NULL;
CREATE TABLE specs (id TEXT PRIMARY KEY, spec TEXT NOT NULL);
CREATE TABLE checkpoints (id TEXT PRIMARY KEY, checkpoint TEXT NOT NULL);
CREATE TABLE ended (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, status TEXT NOT NULL, submitted REAL, end_time REAL, text TEXT
);
CREATE TABLE counts (status TEXT PRIMARY KEY, count INTEGER NOT NULL);
CREATE TRIGGER remembered AFTER INSERT ON ended BEGIN
    INSERT INTO counts VALUES (new.status, 1) ON CONFLICT (status) DO UPDATE SET count = count + 1;
    DELETE FROM checkpoints WHERE id = new.id;
    DELETE FROM specs WHERE id = new.id AND new.status = 'done';
END;
CREATE TRIGGER forgotten AFTER DELETE ON ended BEGIN
    UPDATE counts SET count = count - 1 WHERE status = old.status;
    DELETE FROM jobs WHERE id = old.id;
    DELETE FROM specs WHERE id = old.id;
END;
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
SEARCH = """
SELECT number, record FROM ended CROSS JOIN jobs USING (id)
WHERE number < ? AND status IN (?, ?, ?) AND end_time >= ? AND submitted <= ? AND instr(text, ?)
ORDER BY number DESC LIMIT ?
"""
NO_LIMIT = (1 << 63) - 1
CHECKED_JOBS = 100


Statement = tuple[str, Sequence[object]]


class Unfinished(NamedTuple):
    record: JobRecord
    state: dict[str, Any]
    checkpoint: dict[str, Any]


class JobStore:
    def __init__(self, path: str | None, history: int) -> None:
        """It remembers the last `history` jobs that have ended."""
        self.path, self.history = path, history
        self._writer = _Connection(path)
        with _explained(path), self._writer.database as database:
            if not _version_of(database, path):
                database.executescript(SCHEMA)
            database.execute(*self._trim())
        self._reader = _Connection(path) if path else self._writer

    def close(self) -> None:
        for connection in (self._reader, self._writer):
            connection.close()

    async def unfinished(self) -> list[Unfinished]:
        """Return the jobs that have not ended, in the order of their submission."""
        columns = "jobs.rowid, record, state, coalesce(checkpoint, '{}')"
        sql = f"SELECT {columns} FROM jobs LEFT JOIN checkpoints USING (id) WHERE state IS NOT NULL"
        rows = sorted(await self._reader.run(lambda database: database.execute(sql).fetchall()))
        return [Unfinished(_loaded(record), json.loads(state), json.loads(facts)) for _, record, state, facts in rows]

    async def add(self, record: JobRecord, state: dict[str, Any], spec: str | None, *, sync: bool) -> None:
        statements: list[Statement] = [
            ("INSERT INTO jobs VALUES (?, ?, ?, NULL)", [record.id, *_dumped(record, state)])
        ]
        if spec:
            statements.append(("INSERT INTO specs VALUES (?, ?)", [record.id, spec]))
        await self._write(lambda: statements, sync=sync)

    async def update(self, jobs: list[tuple[JobRecord, dict[str, Any]]], *, sync: bool) -> None:
        """Without `sync` the change outlasts the process, but perhaps not a power cut."""
        sql = "UPDATE jobs SET record = ?, state = ? WHERE id = ? AND state IS NOT NULL"
        await self._write(lambda: [(sql, [*_dumped(*job), job[0].id]) for job in jobs], sync=sync)

    async def save_checkpoint(self, job_id: str, checkpoint: dict[str, Any]) -> None:
        sql = "INSERT OR REPLACE INTO checkpoints SELECT id, ? FROM jobs WHERE id = ? AND state IS NOT NULL"
        await self._write(lambda: [(sql, [json.dumps(checkpoint), job_id])], sync=True)

    async def end(self, *records: JobRecord) -> None:
        """Move jobs into the history. One that is there already stays as it is."""

        def statements() -> Iterator[Statement]:
            for job in records:
                assert job.ending
                row = [job.status, job.submitted, job.end_time, text_of(job), job.id]
                yield "INSERT INTO ended SELECT NULL, id, ?, ?, ?, ? FROM jobs WHERE id = ? AND state IS NOT NULL", row
                row = [*_dumped(job, dump_ending(job.ending)), job.id]
                yield "UPDATE jobs SET record = ?, ending = ?, state = NULL WHERE id = ? AND state IS NOT NULL", row
            yield self._trim()

        await self._write(statements, sync=True)

    async def find(self, job_ids: list[str]) -> list[JobRecord]:
        """Return those of the jobs that it has, with their reports."""
        return await self._reader.run(lambda database: [job for each in job_ids if (job := _find(database, each))])

    async def spec_of(self, job_id: str) -> str | None:
        sql = "SELECT max(spec) FROM specs WHERE id = ?"
        spec: str | None = await self._reader.run(lambda database: database.execute(sql, [job_id]).fetchone()[0])
        return spec

    async def has_spec(self, job_id: str) -> bool:
        sql = "SELECT 1 FROM specs WHERE id = ?"
        return bool(await self._reader.run(lambda database: database.execute(sql, [job_id]).fetchall()))

    async def search(self, query: Query, limit: int, before: int = NO_LIMIT) -> dict[int, JobRecord]:
        """Return the ended jobs that match, newest first and without reports. A key can be the next `before`."""
        statuses = [status if status in query.statuses else None for status in ENDED]
        values = [min(before, NO_LIMIT), *statuses, query.since, query.until, query.text, min(limit, NO_LIMIT)]
        if not any(statuses):
            return {}
        return await self._reader.run(
            lambda database: {number: _loaded(record) for number, record in database.execute(SEARCH, values)}
        )

    async def counts(self) -> dict[str, int]:
        """Return how many jobs of each status the history has."""
        return await self._reader.run(lambda database: dict(database.execute("SELECT status, count FROM counts")))

    def _trim(self) -> Statement:
        return "DELETE FROM ended WHERE number <= (SELECT max(number) FROM ended) - ?", [self.history]

    async def _write(self, statements: Callable[[], Any], *, sync: bool) -> None:
        """Writes land in the order of the calls, also if their callers are cancelled."""

        def write(database: sqlite3.Connection) -> None:
            database.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            with database:
                for statement in statements():
                    database.execute(*statement)

        await self._writer.run(write)


class _Connection:
    """A connection, and the one thread that uses it."""

    def __init__(self, path: str | None) -> None:
        self._path, self._thread = path, ThreadPoolExecutor(1, "shardpress-job-store")
        if path:
            with storage_errors("write", path):
                _create_privately(path)
        with _explained(path):
            self.database = sqlite3.connect(path or ":memory:", check_same_thread=False)
            _version_of(self.database, path)
            self.database.execute("PRAGMA journal_mode = WAL")

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with _explained(self._path):
            return await asyncio.shield(asyncio.wrap_future(self._thread.submit(work, self.database)))

    def close(self) -> None:
        self._thread.shutdown()
        self.database.close()


def check_file(path: str, history: int) -> None:
    """Raise if a service could not start with the file."""
    with closing(JobStore(path, history)) as store:
        asyncio.run(store.unfinished())
        asyncio.run(store.search(Query(), CHECKED_JOBS))


def find_in_file(path: str, job_id: str) -> JobRecord | None:
    """Look a job up while its service is down."""
    if not os.path.exists(path):
        return None
    with _explained(path), closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True)) as file:
        return _find(file, job_id) if _version_of(file, path) else None


def _create_privately(path: str) -> None:
    """SQLite gives its other files the mode of this one. Closing the file here would drop SQLite's locks on it."""
    if not os.path.exists(path):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        sync_folder(os.path.dirname(os.path.abspath(path)))
    for name in filter(os.path.exists, (path, f"{path}-wal", f"{path}-shm")):
        os.chmod(name, 0o600)


def _version_of(database: sqlite3.Connection, path: str | None) -> int:
    [version] = database.execute("PRAGMA user_version").fetchone()
    if version > SCHEMA_VERSION:
        known = f"has schema version {version}, and this release knows {SCHEMA_VERSION}"
        raise UnsupportedError(f"{path!r} {known}; upgrade shardpress, or move the file away to start without its jobs")
    return int(version)


def _find(database: sqlite3.Connection, job_id: str) -> JobRecord | None:
    sql = "SELECT record, ending FROM jobs WHERE id = ?"
    row = database.execute(sql, [job_id]).fetchone() if job_id.isascii() else None
    return _loaded(*row) if row else None


def _dumped(record: JobRecord, more: object) -> list[str]:
    return [json.dumps(record.to_dict()), json.dumps(more)]


def _loaded(record: str, ending: str | None = None) -> JobRecord:
    return JobRecord.load(json.loads(record) | {"ending": ending and json.loads(ending)})


@contextmanager
def _explained(path: str | None) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        is_damage = type(error) is sqlite3.DatabaseError
        hint = "; move the file away to start without its jobs" if is_damage else ""
        raise StorageError(f"cannot use the list of jobs {path or 'in memory'!r}: {error}{hint}") from None
