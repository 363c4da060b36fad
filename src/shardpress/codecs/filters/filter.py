"""The contract that every filter keeps, on every back end."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

from shardpress.codecs.batch import Batch
from shardpress.codecs.numeric.item_types import Typed
from shardpress.cuda.device import Array, HostBytes, Kernel, address_of
from shardpress.sizes import KIB, MIB

MAX_CHUNK_NBYTES = 1024 * MIB
THREADS = 256
CPU_STEP_NBYTES = 256 * KIB  # stays in a core's cache, and pays for NumPy's calls


@dataclasses.dataclass(frozen=True, kw_only=True)
class Filter(Typed, ABC):
    """A reversible rearrangement of a chunk, which helps the codec that follows it.

    It keeps each chunk's size, and changes only its whole items. Its fields are its options, as a codec's are.
    """

    name: ClassVar[str]
    format_version: ClassVar[int] = 1
    _items_per_group: ClassVar[int] = 1
    """Items past the last whole group stay as they are."""

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "version": self.format_version, "options": dataclasses.asdict(self)}

    def _apply(self, chunks: Batch, out: Array) -> None:
        """Put each chunk at the same offset of `out`, another buffer. It neither allocates on a GPU nor synchronises.

        A chunk that leaves either buffer, or is past `MAX_CHUNK_NBYTES`, is skipped.
        """
        self._run("apply", self._apply_to_rows, chunks, out)

    def _undo(self, chunks: Batch, out: Array) -> None:
        """The inverse of `_apply`, on the same terms. Any bytes are valid."""
        self._run("undo", self._undo_rows, chunks, out)

    def _run(self, way: str, convert: Callable[[HostBytes, HostBytes], None], chunks: Batch, out: Array) -> None:
        item = self._item
        if chunks._device.runs_kernels:
            kernel = Kernel(Path(__file__).with_name(f"{self.name}.cu"), f"{self.name}_{way}", THREADS)
            items = [item.nbytes, self.phase, item.is_big_endian]
            chunks._device.launch(kernel, len(chunks), [*chunks._arguments(), address_of(out), out.size, *items])
            return
        for offset, count, size in _runs_of_equal_chunks(chunks, min(chunks.data.size, out.size)):
            source, target = (data[offset : offset + count * size].reshape(count, size) for data in (chunks.data, out))
            start = min(self.phase, size)
            end = size - (size - start) % (self._items_per_group * item.nbytes)
            if start < end:
                convert(source[:, start:end], target[:, start:end])
            if end - start < size:
                target[:, :start], target[:, end:] = source[:, :start], source[:, end:]

    @abstractmethod
    def _apply_to_rows(self, source: HostBytes, target: HostBytes) -> None:
        """On the CPU. Each row is the whole groups of one chunk."""

    @abstractmethod
    def _undo_rows(self, source: HostBytes, target: HostBytes) -> None: ...


def _runs_of_equal_chunks(chunks: Batch, nbytes: int) -> Iterator[tuple[int, int, int]]:
    """The offset, number and size of chunks that lie end to end within `nbytes`, a step's worth at a time."""
    first = count = run_size = 0
    for offset, size in zip(chunks.offsets.tolist(), chunks.sizes.tolist(), strict=True):
        if not (0 < size <= MAX_CHUNK_NBYTES and 0 <= offset <= nbytes - size):
            continue
        if size == run_size and offset == first + count * size and (count + 1) * size <= CPU_STEP_NBYTES:
            count += 1
            continue
        if count:
            yield first, count, run_size
        first, count, run_size = offset, 1, size
    if count:
        yield first, count, run_size
