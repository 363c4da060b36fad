"""A shell command whose output is the source. Its status tells a failure from the end of the data."""

import os
import signal
import subprocess
from contextlib import suppress
from typing import NamedTuple, Self

from shardpress.cuda.device import HostBytes
from shardpress.engine.progress import Tracker
from shardpress.errors import StorageError, UsageError, storage_errors
from shardpress.sources.pipe import WAKE_MILLISECONDS, Pipe


class Command(NamedTuple):
    text: str
    """It is never shown, since it may hold a password."""
    folder: str

    @classmethod
    def checked(cls, text: object) -> Self:
        if not isinstance(text, str) or not text.strip() or "\0" in text:
            raise UsageError("--from-command takes one shell command, as text")
        return cls(text, os.getcwd())


class CommandPipe(Pipe):
    """A command's output. The command starts at the first read, so a job that is refused does not run it."""

    def __init__(self, command: Command, tracker: Tracker) -> None:
        reading, writing = os.pipe()
        super().__init__(open(reading, "rb"), "the command's output", tracker)  # noqa: SIM115
        self._command, self._writing_end = command, open(writing, "wb")  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None

    def read_into(self, buffer: HostBytes) -> int:
        if self._process is None:
            arguments = ["bash", "-o", "pipefail", "-c", self._command.text]
            with self._writing_end, storage_errors("run", arguments[0]):
                self._process = subprocess.Popen(arguments, stdout=self._writing_end, cwd=self._command.folder)
        if (nbytes := super().read_into(buffer)) < buffer.size:
            self._require_success(self._process)
        return nbytes

    def close(self) -> None:
        """End a command that still runs. It shares our process group, so that it can ask for a password."""
        if self._process and self._process.poll() is None:
            import psutil

            with suppress(psutil.Error):
                for process in [shell := psutil.Process(self._process.pid), *shell.children(recursive=True)]:
                    with suppress(psutil.Error):
                        process.terminate()
        self._writing_end.close()
        self.file.close()

    def _require_success(self, process: subprocess.Popen[bytes]) -> None:
        while process.returncode is None:
            self._tracker.raise_if_stopped()
            with suppress(subprocess.TimeoutExpired):
                process.wait(WAKE_MILLISECONDS / 1000)
        if status := process.returncode:
            self._tracker.let_caller_stop()  # Ctrl-C ends the command too
            how = f"exited with status {status}" if status > 0 else f"was killed ({signal.strsignal(-status)})"
            raise StorageError(f"the command {how}, so nothing was committed")


def open_pipe(command: Command | None, tracker: Tracker) -> Pipe:
    """Open a command's output, or standard input if there is no command."""
    return CommandPipe(command, tracker) if command else Pipe.standard_input(tracker)
