"""What is known about each chunk once it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

COLUMNS = 4


@dataclass(frozen=True, eq=False)
class ChunkTable:
    columns: NDArray[np.int64]  # in the order of the properties below

    @classmethod
    def joined(cls, tables: Sequence["ChunkTable"]) -> Self:
        return cls(np.hstack([np.empty((COLUMNS, 0), np.int64), *(table.columns for table in tables)]))

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.columns[0, :]

    @property
    def stored_sizes(self) -> NDArray[np.int64]:
        return self.columns[1, :]

    @property
    def checksums(self) -> NDArray[np.int64]:
        return self.columns[2, :]

    @property
    def stored_checksums(self) -> NDArray[np.int64]:
        return self.columns[3, :]

    def __len__(self) -> int:
        return int(self.columns.shape[1])

    def __getitem__(self, chunks: range) -> Self:
        return type(self)(self.columns[:, chunks.start : chunks.stop])
