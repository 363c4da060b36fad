"""Finding a classic netCDF file that was cut short. netCDF's library reads the missing bytes as zeros."""

import math
import os
from typing import BinaryIO

from shardpress.errors import DamageError

ITEM_NBYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))  # by the number of the type


def require_whole(path: str) -> None:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            needed = _Header(file).end_of_data()
        except (EOFError, LookupError, OSError, OverflowError, ValueError):
            raise DamageError(f"the netCDF header of {path!r} is cut short or damaged") from None
    if size < needed:
        raise DamageError(f"{path!r} is cut short: it has {size:,} of the {needed:,} bytes that its header declares")


class _Header:
    """Reads versions 1, 2 and 5, which differ in the widths of counts and offsets."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._count_nbytes, self._offset_nbytes = {1: (4, 4), 2: (4, 8), 5: (8, 8)}[self._number(4) & 0xFF]

    def end_of_data(self) -> int:
        records, lengths = self._count(), []
        for _ in self._list():
            self._skip_items(1)
            lengths.append(self._count())
        self._skip_attributes()
        ends, in_records = [0], []
        for _ in self._list():
            self._skip_items(1)
            shape = [lengths[self._count()] for _ in range(self._count())]
            self._skip_attributes()
            nbytes = ITEM_NBYTES[self._number(4)] * math.prod(filter(None, shape))  # the unlimited length is 0
            self._count()  # the size again, which overflows for a large variable
            end = self._number(self._offset_nbytes) + nbytes
            if 0 in shape:
                in_records.append((end, nbytes))
            else:
                ends.append(end)
        if 0 < records < (1 << 8 * self._count_nbytes) - 1:  # a stream declares no number of records
            step = sum(_padded(nbytes) if len(in_records) > 1 else nbytes for _, nbytes in in_records)
            ends += [end + (records - 1) * step for end, _ in in_records]
        return max(ends)

    def _skip_attributes(self) -> None:
        for _ in self._list():
            self._skip_items(1)
            self._skip_items(ITEM_NBYTES[self._number(4)])

    def _skip_items(self, item_nbytes: int) -> None:
        """Skip a name or an attribute's values."""
        self._file.seek(_padded(self._count() * item_nbytes), os.SEEK_CUR)

    def _list(self) -> range:
        self._number(4)  # the tag, which says what the list holds
        return range(self._count())

    def _count(self) -> int:
        return self._number(self._count_nbytes)

    def _number(self, nbytes: int) -> int:
        if len(data := self._file.read(nbytes)) < nbytes:
            raise EOFError
        return int.from_bytes(data)


def _padded(nbytes: int) -> int:
    return nbytes + -nbytes % 4
