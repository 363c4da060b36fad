"""A column of names or paths, without a Python object for each."""

import os
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shardpress.cuda.device import address_of
from shardpress.native.steps import Numbers, for_each

Rows = slice | NDArray[Any]
"""Some rows of a column: a slice, a mask, or their numbers."""

ROWS_PER_THREAD = 1 << 16
FEW_ROWS = 64  # for so few, a loop in Python is quicker than setting up columns for C
BRIEF_ROWS = 500  # for so few, getting the GIL back from the other lanes takes longer than the work


def picked(rows: Rows, *columns: "NDArray[Any] | Texts") -> list[Any]:
    """Choose rows of each column. NumPy's own indexing would copy them even if all are chosen, and field by field."""
    if isinstance(rows, slice) or len(rows) <= BRIEF_ROWS:  # `take` lets go of the GIL even for one row
        return [column[rows] for column in columns]
    if rows.dtype == np.bool_:
        return picked(slice(None) if rows.all() else rows.nonzero()[0], *columns)
    return [column.take(rows) for column in columns]


@dataclass(frozen=True, eq=False)
class Texts:
    """Byte strings that hold no NUL. They lie anywhere in `data`, so choosing rows copies no text."""

    data: NDArray[np.uint8]
    starts: Numbers
    sizes: Numbers

    @classmethod
    def split(cls, terminated: bytes | NDArray[np.uint8]) -> Self:
        """Take texts that each end in a NUL."""
        data = np.frombuffer(terminated, np.uint8)
        ends = (data == 0).nonzero()[0]
        starts = np.zeros(len(ends), np.int64)
        starts[1:] = ends[:-1] + 1
        return cls(data, starts, ends - starts)

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        """Take names as a dataset spells them: in UTF-8, with surrogates for other bytes."""
        return cls.split("\0".join([*names, ""]).encode("utf-8", "surrogateescape"))

    @classmethod
    def of_paths(cls, paths: Sequence[str]) -> Self:
        """Take paths as the operating system spells them."""
        return cls.split(b"".join([os.fsencode(path) + b"\0" for path in paths]))

    @classmethod
    def concatenated(cls, columns: Sequence["Texts"]) -> Self:
        sizes = np.concatenate([column.sizes for column in columns])
        sources = np.concatenate([address_of(column.data) + column.starts for column in columns])
        return cls._gathered([(sources, sizes)])

    @classmethod
    def joined(cls, *parts: "Texts | bytes") -> Self:
        """Join the parts of each row. Bytes are the same for all rows."""
        count = next(len(part) for part in parts if isinstance(part, Texts))
        columns = [cls.split(part + b"\0")[np.zeros(count, int)] if isinstance(part, bytes) else part for part in parts]
        return cls._gathered([(address_of(column.data) + column.starts, column.sizes) for column in columns])

    @classmethod
    def _gathered(cls, parts: list[tuple[Numbers, Numbers]]) -> Self:
        """Copy each row's parts, which are given by their addresses and sizes, into one text."""
        sizes = reduce(np.add, (own for _, own in parts))
        starts = (sizes + 1).cumsum() - sizes - 1
        data = np.zeros(int(sizes.sum()) + len(sizes), np.uint8)
        targets = address_of(data) + starts
        threads, is_brief = len(sizes) // ROWS_PER_THREAD + 1, len(sizes) <= BRIEF_ROWS
        for sources, own_sizes in parts:
            for_each("copy_chunk", len(sizes), targets, sources, own_sizes, threads=threads, keeps_gil=is_brief)
            targets += own_sizes
        return cls(data, starts, sizes)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Rows) -> "Texts":
        return Texts(self.data, *picked(rows, self.starts, self.sizes))

    take = __getitem__  # as in NumPy

    def __reduce__(self) -> tuple[Any, ...]:
        return Texts.split, (bytes(self.terminated()),)  # without the texts of other rows

    def at(self, row: int) -> bytes:
        return self.data[self.starts[row] :][: self.sizes[row]].tobytes()

    def name(self, row: int) -> str:
        return self.at(row).decode("utf-8", "surrogateescape")

    def tolist(self) -> list[str]:
        """The inverse of `of`."""
        return str(self.terminated(), "utf-8", "surrogateescape").split("\0")[:-1]

    def terminated(self) -> bytes | memoryview:
        """The inverse of `split`."""
        if len(self) > FEW_ROWS:
            ends = self.starts + self.sizes + 1
            lie_so_already = np.array_equal(ends[:-1], self.starts[1:]) and not self.data[ends - 1].any()
            return (self.data[self.starts[0] : ends[-1]] if lie_so_already else Texts.joined(self).data).data
        data, spans = self.data.data, zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        return b"\0".join([*(data[start : start + size] for start, size in spans), b""])

    def addresses(self) -> Numbers:
        """Where C finds each text. Those that `parents` has cut lack their NUL, and must be `joined` first."""
        assert not np.count_nonzero(self.data[self.starts + self.sizes])
        return address_of(self.data) + self.starts

    def parents(self) -> "Texts":
        """Each text up to its last slash, or nothing if it has none."""
        addresses, threads = address_of(self.data) + self.starts, len(self) // ROWS_PER_THREAD + 1
        return Texts(
            self.data, self.starts, for_each("measure_parent", len(self), addresses, self.sizes, threads=threads)
        )

    def repeats(self) -> NDArray[np.bool_]:
        """Which texts equal the one before them."""
        addresses, is_as_long = address_of(self.data) + self.starts, self.sizes[1:] == self.sizes[:-1]
        differ = for_each("compare_chunks", len(is_as_long), addresses[1:], addresses[:-1], self.sizes[1:] * is_as_long)
        return np.append(False, is_as_long & (differ == 0))[: len(self)]

    def where(self, test: Callable[[str], object]) -> NDArray[np.bool_]:
        """Which texts pass a test. In a long column, a run of equal ones is tested once."""
        if len(self) <= FEW_ROWS:
            return np.array([bool(test(text)) for text in self.tolist()], np.bool_)
        is_first = ~self.repeats()
        return np.fromiter(map(bool, map(test, self[is_first].tolist())), np.bool_).take(np.cumsum(is_first) - 1)

    def among(self, names: Container[str]) -> NDArray[np.bool_]:
        return self.where(names.__contains__) if names else np.zeros(len(self), np.bool_)

    def order(self) -> Numbers:
        """The rows in the order in which Python sorts their names."""
        if not self._are_utf8():
            return np.array(sorted(range(len(self)), key=self.tolist().__getitem__), np.int64)
        rows = np.arange(len(self), dtype=np.int64)
        for_each("sort_texts", 1, rows, np.empty(len(self) // 2, np.int64), len(self), self.addresses())
        return rows

    def find(self, texts: "Texts") -> Numbers:
        """The row of each of those texts, or -1."""
        if self.rise():
            threads = len(texts) // ROWS_PER_THREAD + 1
            return for_each("find_text", len(texts), texts.addresses(), len(self), self.addresses(), threads=threads)
        rows = dict(zip(self.tolist(), range(len(self)), strict=True))
        return np.fromiter(map(rows.get, texts.tolist(), repeat(-1)), np.int64)

    def rise(self) -> bool:
        """Whether each text comes after the one before, byte by byte."""
        addresses, sizes = self.addresses(), np.minimum(self.sizes[1:], self.sizes[:-1]) + 1
        return bool((for_each("compare_chunks", len(sizes), addresses[:-1], addresses[1:], sizes) < 0).all())

    def _are_utf8(self) -> bool:
        """If so, their bytes sort as their code points do."""
        with suppress(UnicodeDecodeError):
            return str(self.data.data, "utf-8") is not None
        return False
