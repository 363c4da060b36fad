"""Turning the signals that ask a command to stop into a `KeyboardInterrupt`."""

import math
import signal
import time

ECHO_SECONDS = 1.0

_last_heard = -math.inf


def interrupt_on(number: signal.Signals) -> None:
    """A signal that was ignored at the start, as under nohup, stays so; but SIGTERM always stops us."""
    if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
        signal.signal(number, _interrupt)


def outlast_interrupts() -> None:
    """From now on they do nothing, so that the status can say what became of a job."""
    global _last_heard
    _last_heard = math.inf


def ignore_interrupts_at_exit() -> None:
    """Python gives up its handlers as it exits, and a signal would then replace the status."""
    if _last_heard == math.inf:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)


def _interrupt(*_: object) -> None:
    """Launchers such as `timeout` deliver a signal twice, and the second would break into the stopping."""
    global _last_heard
    if (now := time.monotonic()) - _last_heard >= ECHO_SECONDS:
        _last_heard = now
        raise KeyboardInterrupt
