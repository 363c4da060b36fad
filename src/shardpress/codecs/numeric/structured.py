"""The contract of a codec for data of one structure, which each small group of items must have."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray

from shardpress.arrays.layout import Layout
from shardpress.arrays.view import Shape, View
from shardpress.codecs.numeric import NumericCodec
from shardpress.codecs.numeric.item_types import ItemType
from shardpress.cuda.device import FillAt
from shardpress.errors import UsageError
from shardpress.sizes import KIB

WINDOW_NBYTES = 256
LEAST_PROBED_NBYTES = 16 * KIB


@dataclass(frozen=True, kw_only=True)
class StructuredCodec(NumericCodec):
    """A codec for arrays whose groups of items have a known structure.

    Its groups lie along an array's last axis. `auto` tries it only on a sample that it recognises.
    """

    strict: bool = True
    """If not, a chunk without the structure is stored as it is, and does not fail. A decoder does not need it."""

    _dtypes: ClassVar[tuple[str, ...]]
    """The names of the item types that it takes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dtype not in (None, *self._dtypes):
            raise UsageError(f"{self.name} takes {', '.join(self._dtypes)}, not {self.dtype}")
        if self.phase:
            raise UsageError(f"{self.name} needs data that starts with a whole item, so its phase must be 0")
        if not isinstance(self.strict, bool):
            raise UsageError(f"strict must be True or False, not {self.strict!r}")

    @classmethod
    @abstractmethod
    def _recognises(cls, windows: bytes, item: ItemType) -> bool:
        """Whether a sample, made of windows of `WINDOW_NBYTES` bytes, has the structure."""

    @abstractmethod
    def _check_array(self, layout: Layout, what: str) -> None:
        """Raise a `UsageError` if no array of that dtype, shape and blocks could have the structure."""

    @abstractmethod
    def _check_statuses(self, statuses: NDArray[Any]) -> None:
        """Raise a `RefusedDataError` if a chunk of a failed batch lacked the structure."""

    @abstractmethod
    def _explain_array(self, view: View, what: str, origin: Shape = ()) -> UsageError | None:
        """Find the first group without the structure. `origin` is the view's place in a larger array."""

    @abstractmethod
    def _explain_bytes(self, part: range, fill_at: FillAt, what: str) -> UsageError | None:
        """Find the first such group in a part of a file. `fill_at` takes offsets in the file."""


def probed_part(nbytes: int) -> range:
    """The two windows that stand for a large tensor. They lie in its middle, since its first rows are often padding."""
    start = nbytes // 2 // WINDOW_NBYTES * WINDOW_NBYTES
    return range(start, start + 2 * WINDOW_NBYTES) if nbytes >= LEAST_PROBED_NBYTES else range(0)
