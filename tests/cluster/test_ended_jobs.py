import pytest

import shardpress as sp
from shardpress.cluster.scheduler import ended_jobs
from shardpress.jobs.record import JobRecord


@pytest.mark.parametrize("linger_seconds", [-1, 10**6])
def test_a_job_that_left_the_history_lingers_only_for_its_client(monkeypatch, linger_seconds):
    monkeypatch.setattr(ended_jobs, "LINGER_SECONDS", linger_seconds)
    old, new = ((JobRecord(name, "verify", "ds", 0.0), sp.CancelledError()) for name in ("old", "new"))
    ended = ended_jobs.EndedJobs(1)
    ended.add(*old)
    ended.add(*new)
    ended.expire()
    assert ended.records() == [new[0]] and ended.state("new") == ended.awaited_state("new") == new
    assert ended.awaited_state("old") == (old if linger_seconds > 0 else None)
    with pytest.raises(sp.JobNotFoundError, match="remembers the last 1"):
        ended.state("old")
