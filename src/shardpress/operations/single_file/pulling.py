"""Decoding a single file in the caller's thread, as its content is asked for."""

import ctypes
import os
import threading
import uuid
import weakref
from contextlib import ExitStack, closing

import numpy as np

from shardpress.cuda.device import HOST, Array, Device
from shardpress.engine.context import JobContext
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.executor import Executor
from shardpress.engine.head_start import HeadStart
from shardpress.engine.sizing import usable_cores
from shardpress.engine.steps import Content
from shardpress.errors import CancelledError, DamageError, TrailingBytesError, UsageError
from shardpress.operations.single_file.decoding import Decoding
from shardpress.operations.single_file.reading import describe_doubt, naming, open_reader
from shardpress.sources.inputs import open_input
from shardpress.sources.places import Place

THREADED_FILES = 2  # of those that are open; each holds what its threads have decoded ahead

_open: "weakref.WeakSet[Pull]" = weakref.WeakSet()


class Pull:
    """The decoding of one open file. It keeps one lane from its first piece to its last, and is no job."""

    def __init__(self, place: Place, device: str, allow_trailing: bool) -> None:
        self._device, self._allow_trailing, self._context = device, allow_trailing, JobContext(uuid.uuid4().hex)
        with ExitStack() as opened:
            source = opened.enter_context(open_input(place, self._context.tracker))
            _, self._reader = open_reader(source, usable_cores() if len(_open) < THREADED_FILES else 1)
            self._opened = opened.pop_all()
        _open.add(self)
        self.name, self.can_be_repeated, self._lock = source.name, source.size is not None, threading.RLock()
        self.identity = source.size, source.status and (source.status.st_ino, source.status.st_mtime_ns)
        self._has_ended = False
        self._content: Content | None = None
        self._failure: BaseException | None = None
        self.unseen: DamageError | None = None
        """Damage that the caller has not been told of yet."""

    def next_on_host(self) -> memoryview:
        """Return bytes that are valid until the next call, or none at the end."""
        if (piece := self._next(HOST)) is None or isinstance(piece, memoryview):
            return piece or memoryview(b"")
        with self._executor.device.activate():
            return self._executor.device.to_host(piece).data

    def next_on_gpu(self) -> Array | None:
        piece = self._next(self._gpu().device)
        return None if piece is None else self.upload(piece)

    def upload(self, piece: Array) -> Array:
        """Copy a piece to the GPU. That takes the caller's stream, whose pool the array goes back to."""
        source = np.frombuffer(piece, np.uint8) if isinstance(piece, memoryview) else piece
        with (gpu := self._gpu().device).activate():
            gpu.copy(array := gpu.empty(source.size), source)
            gpu.wait_awake()
        return array

    def put_off(self, error: DamageError, has_bytes: bool) -> None:
        """Raise the error, unless the caller has bytes to get first. The next call raises it anew."""
        if not has_bytes:
            raise error
        self.unseen = error

    @property
    def is_under_way(self) -> bool:
        return bool(self._content) and not (self._has_ended or self._failure)

    def close(self) -> None:
        """Stop decoding and give back the lane. Another thread may be reading, as at exit."""
        self._context.tracker.stop()
        with self._lock:
            self._failure = self._failure or UsageError("the file is closed")
            self._release()

    def _release(self) -> None:
        _open.discard(self)
        self._opened.close()

    def _disown(self) -> None:
        """Abandon the decoding in a forked child.

        That lacks a library's threads and the GPU, and even freeing their objects could hang.
        """
        if self._content:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._opened.pop_all()))
            self._lock = threading.RLock()
            self._failure = UsageError(f"{self.name!r} was being read before a fork; open it again")

    def _gpu(self) -> Executor:
        if self._device == "cpu":
            raise UsageError("the file was opened with device='cpu', so it has no device buffers")
        return self._executor if self._content and self._executor.device is not HOST else EXECUTORS.get("gpu")

    def _next(self, to: Device) -> Array | None:
        """Return the next piece, or None at the end. After a failure every call fails, since bytes are missing."""
        with self._lock:
            if self._failure:
                self.unseen = None
                raise self._failure
            try:
                return None if self._has_ended else self._decode(to)
            except BaseException as error:
                self._failure = error if isinstance(error, Exception) else CancelledError("a read was interrupted")
                self._release()
                raise

    def _decode(self, to: Device) -> Array | None:
        self._content = self._content or self._start(to)
        with self._executor.pool.activated(self._lane), naming(self.name):
            if (piece := next(self._content, None)) is not None:
                return piece
        self._has_ended = True
        self._release()
        if (doubt := self._reader.doubt) and not self._allow_trailing:
            raise TrailingBytesError(describe_doubt(self.name, doubt))
        if doubt:
            self._context.warn(describe_doubt(self.name, doubt))
        return None

    def _start(self, to: Device) -> Content:
        start = HeadStart("gpu" if to is not HOST else self._device, [self._reader.codec], self._context)
        self._executor = start.wait_for_gpu() if start.wants_gpu_for(self._reader.lasts_over) else start.executor
        self._lane = self._opened.enter_context(self._executor.pool.kept(self._context.job_id))
        if to is not HOST:
            self._lane.enlarge()
        decoding = self._opened.enter_context(closing(Decoding(self._reader, set())))
        self._opened.callback(self._stop, content := decoding.in_lane(self._lane, to))
        return content

    def _stop(self, content: Content) -> None:
        with self._executor.pool.activated(self._lane):
            content.close()


def _disown_all() -> None:
    for pull in _open:
        pull._disown()


os.register_at_fork(after_in_child=_disown_all)
