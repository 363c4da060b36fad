"""The thread that asked for a job, as the job sees it."""

import threading

from shardpress.cuda.discovery import gpu_follower
from shardpress.errors import CancelledError


class Caller:
    """Flags by which a caller and its job's launch agree on whether the job starts.

    Each side sets its own flag before it reads the other's, so no job starts unseen by a caller who leaves.
    """

    def __init__(self) -> None:
        self.is_daemon = threading.current_thread().daemon
        self.follow_gpu = gpu_follower()
        self.waits = False
        """Whether it waits for the end, and leaves on Ctrl-C."""
        self.has_left = False
        """Whether it has stopped waiting. Setting it takes no call, so a second Ctrl-C cannot prevent that."""
        self.has_confirmed = False

    def confirm(self) -> None:
        """Raise if the caller has left. The launch calls it before it does anything that would have to be undone."""
        self.has_confirmed = True
        if self.has_left:
            raise CancelledError("the job was cancelled before it started")
