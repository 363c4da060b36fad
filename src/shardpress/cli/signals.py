"""Turning the signals that ask a command to stop into a `KeyboardInterrupt`."""

import math
import signal
import time

ECHO_SECONDS = 1.0

_last_heard = -math.inf


def interrupt_on(number: signal.Signals) -> None:
    """Make a signal interrupt us. One that was ignored at the start, as under nohup, stays so, except SIGTERM."""
    if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
        signal.signal(number, _interrupt)


def outlast_interrupts() -> None:
    """Ignore interrupts from now on, so that the status can say what became of a job."""
    global _last_heard
    _last_heard = math.inf


def ignore_interrupts_at_exit() -> None:
    """Keep ignoring them while Python exits. It gives up its handlers then, and a signal would replace the status."""
    if _last_heard == math.inf:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)


def _interrupt(*_: object) -> None:
    """Raise, unless the signal is an echo: `timeout` and the like send two, and the second would break the stopping."""
    global _last_heard
    if (now := time.monotonic()) - _last_heard >= ECHO_SECONDS:
        _last_heard = now
        raise KeyboardInterrupt
