"""Decoding a single file in the caller's thread, as its content is asked for."""

import uuid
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


class Pull:
    """It borrows one lane, which is no job's. So any number of files can be open and idle while jobs run."""

    def __init__(self, place: Place, device: str, allow_trailing: bool) -> None:
        self._device, self._allow_trailing, self._context = device, allow_trailing, JobContext(uuid.uuid4().hex)
        with ExitStack() as opened:
            source = opened.enter_context(open_input(place, self._context.tracker))
            _, self._reader = open_reader(source, usable_cores())
            self._opened = opened.pop_all()
        self.name, self.can_be_repeated = source.name, source.size is not None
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

    def close(self) -> None:
        self._failure = self._failure or UsageError("the file is closed")
        self._opened.close()

    def _gpu(self) -> Executor:
        if self._device == "cpu":
            raise UsageError("the file was opened with device='cpu', so it has no device buffers")
        return self._executor if self._content and self._executor.device is not HOST else EXECUTORS.get("gpu")

    def _next(self, to: Device) -> Array | None:
        """After a failure every call fails, since bytes are missing."""
        if self._failure:
            self.unseen = None
            raise self._failure
        try:
            self._content = self._content or self._start(to)
            with self._executor.pool.activated(self._lane), naming(self.name):
                piece = next(self._content, None)
            if piece is None and (doubt := self._reader.doubt):
                if not self._allow_trailing:
                    raise TrailingBytesError(describe_doubt(self.name, doubt))
                self._context.warn(describe_doubt(self.name, doubt))
        except BaseException as error:
            self._failure = error if isinstance(error, Exception) else CancelledError("an earlier read was interrupted")
            raise
        return piece

    def _start(self, to: Device) -> Content:
        start = HeadStart("gpu" if to is not HOST else self._device, [self._reader.codec], self._context)
        self._executor = start.wait_for_gpu() if start.wants_gpu_for(self._reader.lasts_over) else start.executor
        self._lane = self._opened.enter_context(self._executor.pool.borrowed(self._context.job_id))
        if to is not HOST:
            self._lane.enlarge()
        decoding = self._opened.enter_context(closing(Decoding(self._reader, set())))
        self._opened.callback(self._stop, content := decoding.in_lane(self._lane, to))
        return content

    def _stop(self, content: Content) -> None:
        with self._executor.pool.activated(self._lane):
            content.close()
