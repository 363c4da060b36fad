"""The thread that asked for a job, as the job sees it."""

import threading

from shardpress.cuda.discovery import gpu_follower
from shardpress.errors import CancelledError


class Caller:
    """Each side sets its own flag before it reads the other's, so no job starts unseen by a caller who leaves."""

    def __init__(self) -> None:
        self.is_daemon = threading.current_thread().daemon
        self.follow_gpu = gpu_follower()
        self.waits = False
        """Whether it waits for the end, and leaves on Ctrl-C."""
        self.has_left = False
        """Setting it takes no call, so a second Ctrl-C cannot prevent that."""
        self.has_confirmed = False

    def confirm(self) -> None:
        """Before the launch does anything that a caller who leaves would have to see undone."""
        self.has_confirmed = True
        if self.has_left:
            raise CancelledError("the job was cancelled before it started")
