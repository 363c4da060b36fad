"""Calls in the background, and requests that are made at once."""

import threading

import pytest

from shardpress.storage.requests import all_at_once
from shardpress.threads import Threads, made_ahead, one_behind


def test_calls_give_their_results_and_errors_also_after_the_threads_have_ended():
    threads = Threads(2, "test")
    for _ in range(2):
        assert [future.result() for future in [threads.begin(abs, -number) for number in range(9)]] == [*range(9)]
        with pytest.raises(ValueError, match="invalid literal"):
            threads.begin(int, "x").result()
        threads.close()


def test_closing_drops_the_calls_that_wait_and_lets_the_others_end():
    has_begun, may_end = threading.Event(), threading.Event()
    with Threads(1, "test") as threads:
        first, second = threads.begin(lambda: has_begun.set() or may_end.wait(60)), threads.begin(abs, 1)
        second.add_done_callback(lambda _: may_end.set())
        assert has_begun.wait(60)
    assert first.result(0) and second.cancelled()


def test_items_are_made_only_so_far_ahead_and_an_error_waits_for_its_turn():
    made = []
    ahead = made_ahead((made.append(number) or number for number in range(99)), 2)
    assert [next(ahead), next(ahead)] == [0, 1]
    ahead.close()
    assert len(made) <= 4
    ahead = made_ahead(map(int, "12x"), 3)
    assert [next(ahead), next(ahead)] == [1, 2]
    with pytest.raises(ValueError, match="invalid literal"):
        next(ahead)


def test_a_call_runs_behind_its_caller_and_the_last_one_ends_even_after_an_error():
    may_end, ended = threading.Event(), []
    with pytest.raises(KeyError), one_behind(lambda item: may_end.wait(60) and ended.append(item)) as begin:
        begin(1)
        assert not ended
        may_end.set()
        begin(2)
        raise KeyError
    assert ended == [1, 2]
    with pytest.raises(ValueError, match="invalid literal"), one_behind(int) as begin:
        begin("x")


def test_no_request_begins_or_goes_on_after_ctrl_c_in_the_start_of_the_threads(monkeypatch):
    start, join, is_joined = threading.Thread.start, threading.Thread.join, threading.Event()
    made = []

    def interrupted_start(thread):
        start(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted_start)
    monkeypatch.setattr(threading.Thread, "join", lambda thread: (is_joined.set(), join(thread)))
    with pytest.raises(KeyboardInterrupt):
        all_at_once(lambda item: is_joined.wait(60) and made.append(item), range(9), 3)
    assert made == [1]
