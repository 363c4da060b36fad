"""Long columns as JSON, without a Python object for each number or name."""

import os
from array import array
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.errors import DamageError
from shardpress.native.steps import Numbers, for_each
from shardpress.native.texts import Texts
from shardpress.untrusted import MAX_INT64, dump_json, list_field, parse_object, require

NUMBER_NBYTES = len(f"{-MAX_INT64},")
LIST = ("key_start", "key_stop", "start", "stop", "has_texts", "first", "count")
MOST_LISTS = 32
STAND_IN = os.urandom(16).hex()  # for a list that C has parsed. No page holds it, so a repeated key is noticed


def dump_numbers(numbers: NDArray[Any]) -> bytes:
    out = np.empty(len(numbers) * NUMBER_NBYTES, np.uint8)
    [nbytes] = for_each("dump_numbers", 1, out, len(numbers), numbers.astype(np.int64))
    return b"[%b]" % out[:nbytes][:-1].tobytes()


def dump_texts(texts: Texts) -> bytes:
    out = np.empty(texts.sizes.sum() + len(texts) * len('"",'), np.uint8)
    [nbytes] = for_each("dump_texts", 1, out, len(texts), texts.data, texts.starts, texts.sizes)
    return dump_json(texts.tolist()) if nbytes < 0 else b"[%b]" % out[:nbytes][:-1].tobytes()


def parse_columns(number_keys: Collection[str], text_keys: Collection[str], data: bytes) -> dict[str, Any]:
    """Parse an object. Those lists of integers come as arrays, and those of texts as `Texts`, if they are plain."""
    numbers, texts = np.empty(len(data) // 2 + 1, np.int64), np.empty(len(data), np.uint8)
    lists = np.empty((MOST_LISTS, len(LIST)), np.int64)
    [count] = for_each("parse_lists", 1, np.frombuffer(data + b"\0", np.uint8), numbers, texts, lists, MOST_LISTS)
    rest, position, found = [], 0, dict[str, Numbers | Texts]()
    for key_start, key_stop, start, stop, has_texts, first, length in lists[:count].tolist():
        if (key := data[key_start + 1 : key_stop - 1].decode("latin-1")) in (text_keys if has_texts else number_keys):
            rest += [data[position:start], b'"%b"' % STAND_IN.encode()]
            position, items = stop, slice(first, first + length)
            found[key] = Texts.split(texts[items].copy()) if has_texts else numbers[items]
    columns = parse_object(b"".join([*rest, data[position:]]))
    return columns | {key: own for key, own in found.items() if columns.get(key) == STAND_IN}


def number_column(columns: dict[str, Any], key: str, count: int) -> Numbers:
    if isinstance(numbers := columns.get(key), np.ndarray):
        require(len(numbers) == count, f"{key!r} has the wrong length")
        return numbers
    try:
        return np.frombuffer(array("q", list_field(columns, key, int, count)), np.int64)
    except OverflowError:
        raise DamageError(f"{key!r} is out of range") from None
