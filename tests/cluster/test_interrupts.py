"""Ctrl-C while a job is on its way to the scheduler."""

import _thread
import threading
from unittest import mock

import pytest

import shardpress as sp
from shardpress.cluster.client.link import Link
from shardpress.jobs.handle import Handle
from tests.support.interrupts import command_here, hearing_ctrl_c
from tests.support.processes import PATIENCE_SECONDS, listed_jobs, wait_until


@pytest.fixture(autouse=True)
def endless_source(folder):
    with open("endless", "wb") as file:
        file.truncate(1 << 40)


@pytest.fixture
def job_ids(client):
    """Of the jobs that the scheduler has been sent since."""

    def known():
        return {record.id for record in listed_jobs(client)}

    before = known()
    yield lambda: known() - before
    for job_id in known() - before:
        sp.get_job(job_id, client=client).cancel()


def interrupt_at(monkeypatch, question, delay=lambda: None):
    """Gives a list, which then holds the thread that asked."""
    ask, threads = Link.ask, []

    def interrupt_and_ask(link, method, *arguments, **options):
        if method == question:
            threads.append(threading.current_thread())
            _thread.interrupt_main()
            delay()
        return ask(link, method, *arguments, **options)

    monkeypatch.setattr(Link, "ask", interrupt_and_ask)
    return threads


def make_call(name, service):
    with hearing_ctrl_c(), pytest.raises(KeyboardInterrupt):
        if name == "--detach":
            command_here("compress", "endless", "-o", "ds", "--detach", *service.where)
        else:
            getattr(sp, name)("endless", "ds")


@pytest.mark.parametrize("name", ["submit", "compress", "--detach"])
def test_a_job_that_was_sent_is_cancelled(service, job_ids, monkeypatch, name):
    interrupt_at(monkeypatch, "submit")
    make_call(name, service)
    assert [sp.get_job(job_id).status for job_id in job_ids()] == ["cancelled"]


def test_a_slow_scheduler_holds_up_nobody_and_is_sent_no_job(service, job_ids, monkeypatch):
    has_answered = threading.Event()
    threads = interrupt_at(monkeypatch, "has_other_view", lambda: has_answered.wait(PATIENCE_SECONDS))
    make_call("compress", service)
    assert threads[0].is_alive()
    has_answered.set()
    threads[0].join()
    assert job_ids() == set()


def test_a_sent_job_is_cancelled_though_a_second_ctrl_c_ended_the_stopping(service, job_ids, monkeypatch):
    stop = mock.Mock(side_effect=KeyboardInterrupt)
    monkeypatch.setattr(Handle, "withdraw", stop)
    threads = interrupt_at(monkeypatch, "submit", lambda: wait_until(lambda: stop.called))
    make_call("compress", service)
    threads[0].join()
    [job] = map(sp.get_job, job_ids())
    assert job.wait(PATIENCE_SECONDS) and job.status == "cancelled"
