"""Ctrl-C in the process that runs the tests."""

import gc
import inspect
import itertools
import signal
import sys
import traceback
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import shardpress
from shardpress import cli

PACKAGE = str(Path(shardpress.__file__).parent)


@contextmanager
def hearing_ctrl_c():
    """Even if whatever started the tests does not; and a command's last resort must not end them."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with mock.patch("shardpress.cli.running.exit_soon"):
            yield
    finally:
        signal.signal(signal.SIGINT, before)


def command_here(*arguments):
    cli.run(arguments)


def _is_step(frame, event, within):
    """Python raises where a function starts or a call returns. Steps are the calls made `within` some paths."""
    if event != "c_return":
        if event not in ("call", "return") or frame.f_code.co_flags & inspect.CO_GENERATOR:
            return False
        frame = frame.f_back
    return frame.f_code.co_filename.startswith(within)


@contextmanager
def interrupted_at(step, within=PACKAGE):
    """It gives a list, which then names the functions that were running.

    Python drops what a finaliser raises, so the collector is off and generators, which may be closing, are left out.
    """
    steps, functions = itertools.count(), []

    def profile(frame, event, _):
        if _is_step(frame, event, within) and next(steps) == step:
            functions.extend(caller.f_code.co_qualname for caller, _ in traceback.walk_stack(frame))
            raise KeyboardInterrupt

    gc.disable()
    sys.setprofile(profile)
    try:
        yield functions
    finally:
        sys.setprofile(None)
        gc.enable()
