"""Keeping several requests in flight, since each costs a round trip."""

import contextvars
import itertools
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from shardpress.cuda.device import HostBytes
from shardpress.sizes import MIB
from shardpress.threads import Threads

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
R = TypeVar("R")
Fetch = Callable[[int, int], bytes]
"""It takes an offset and a length, and reads what there is of them in one request. Any thread may call it."""

REQUESTS_AT_ONCE = 32
THREAD_NAME = "shardpress-request"
PIECE_NBYTES = 4 * MIB
AHEAD_NBYTES, AHEAD_PIECES = 32 * MIB, 256


def all_at_once(request: Callable[[T], R], items: Sequence[T], threads: int = REQUESTS_AT_ONCE) -> list[R]:
    """Make the requests in several threads, and return the answers in order. The calling thread makes the first.

    After a failure or Ctrl-C no further one begins, and those in flight are waited for.
    """
    if (count := min(len(items), threads)) <= 1:
        return list(map(request, items))
    answers, failures = dict[int, R](), dict[int, BaseException]()
    later_rows = iter(range(count, len(items)))

    def work(first_row: int) -> None:
        for row in itertools.chain([first_row], later_rows):
            try:
                answers[row] = request(items[row])
            except BaseException as error:
                failures[row] = error
            if failures:
                return

    others = [
        threading.Thread(target=contextvars.copy_context().run, args=(work, row), name=THREAD_NAME)
        for row in range(1, count)
    ]
    try:
        for thread in others:
            thread.start()
        work(0)
        for thread in others:
            thread.join()
    except BaseException as error:  # Ctrl-C, or a thread that could not start
        failures[-1] = error
        for thread in filter(threading.Thread.is_alive, others):
            thread.join()
    if failures:
        raise failures.pop(min(failures))
    return [answers[row] for row in range(len(items))]


class Wanted(NamedTuple):
    file: Hashable
    """Whatever the reader knows the file by."""
    fetch: Fetch
    span: range


class ReadAhead:
    """Fetches ranges of files in pieces, ahead of one thread that reads them in order. It fetches nothing else."""

    def __init__(self, wanted: Iterable[Wanted]) -> None:
        self._unasked = (
            Wanted(file, fetch, span[start : start + PIECE_NBYTES])
            for file, fetch, span in wanted
            for start in range(0, len(span), PIECE_NBYTES)
        )
        self._asked: deque[tuple[Wanted, Future[bytes]]] = deque()
        self._asked_nbytes = 0
        self._used_nbytes = 0  # of the first piece
        self._threads = Threads(REQUESTS_AT_ONCE, THREAD_NAME)

    def is_next(self, file: Hashable, offset: int) -> bool:
        """Tell whether `read_into` would go on from there."""
        self.ask()
        piece = self._asked[0][0] if self._asked else None
        return piece is not None and (piece.file, piece.span.start + self._used_nbytes) == (file, offset)

    def read_into(self, file: Hashable, buffer: HostBytes, offset: int) -> int:
        """Fill the buffer for as long as its bytes are the next ones and the file has them. Return their number."""
        filled = 0
        while filled < buffer.size and self.is_next(file, offset + filled):
            piece, answer = self._asked[0]
            if not (data := memoryview(answer.result())[self._used_nbytes :][: buffer.size - filled]):
                break
            buffer.data[filled : filled + len(data)] = data
            filled += len(data)
            self._used_nbytes += len(data)
            if self._used_nbytes == len(piece.span):
                self._asked.popleft()
                self._asked_nbytes, self._used_nbytes = self._asked_nbytes - len(piece.span), 0
        return filled

    def close(self) -> None:
        self._threads.close()
        self._asked.clear()
        self._unasked.close()

    def ask(self) -> None:
        """Begin the requests that there is room for."""
        while self._asked_nbytes + PIECE_NBYTES <= AHEAD_NBYTES and len(self._asked) < AHEAD_PIECES:
            if (piece := next(self._unasked, None)) is None:
                return
            self._asked.append((piece, self._threads.begin(piece.fetch, piece.span.start, len(piece.span))))
            self._asked_nbytes += len(piece.span)
