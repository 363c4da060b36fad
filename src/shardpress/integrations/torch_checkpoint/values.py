"""Values that training states hold and a tree lacks, such as bytes and sets. Each is stored as `{"!tag": content}`."""

import copy
import io
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import PosixPath
from typing import Any, NamedTuple

import numpy as np
import torch

from shardpress.errors import DamageError, UnsupportedError, UsageError
from shardpress.formats.dataset.tree.nodes import MAX_DEPTH

MARK = "!"
OWN_DICT = "!dict"  # around the keys and values of a user's dict that looks like a tagged value


class Form(NamedTuple):
    """How the values of one type are stored."""

    tag: str
    content_type: type
    content_of: Callable[[Any], Any]
    restore: Callable[[Any], Any]


def _byte_array(data: bytes | bytearray) -> Any:
    return np.frombuffer(bytes(data), np.uint8)


def _in_order(members: set[Any]) -> list[Any]:
    return sorted(members, key=repr)


def _queue_of(parts: list[Any]) -> deque[Any]:
    members, most = parts
    return deque(list.copy(members), most)  # a forged range in the list's place would fill the memory


def _dtype_named(name: str) -> Any:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise UnsupportedError(f"this release of PyTorch has no dtype {name[:80]!r}")
    return dtype


FORMS: dict[type, Form] = {
    bytes: Form("!bytes", np.ndarray, _byte_array, np.ndarray.tobytes),
    bytearray: Form("!bytearray", np.ndarray, _byte_array, lambda array: bytearray(array.tobytes())),
    io.BytesIO: Form(
        "!BytesIO", np.ndarray, lambda file: _byte_array(file.getvalue()), lambda array: io.BytesIO(array.tobytes())
    ),
    set: Form("!set", list, _in_order, set),
    frozenset: Form("!frozenset", list, _in_order, frozenset),
    deque: Form("!deque", list, lambda queue: [list(queue), queue.maxlen], _queue_of),
    range: Form("!range", list, lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
    complex: Form("!complex", list, lambda number: [number.real, number.imag], lambda parts: complex(*parts)),
    PosixPath: Form("!path", str, str, PosixPath),
    torch.Size: Form("!torch.Size", list, list, torch.Size),
    torch.dtype: Form("!torch.dtype", str, lambda dtype: str(dtype).removeprefix("torch."), _dtype_named),
    torch.device: Form("!torch.device", str, str, torch.device),
}
_BY_TAG = {form.tag: form for form in (*FORMS.values(), Form(OWN_DICT, list, list, lambda pair: dict([pair])))}


def tagged(value: Any, name: str, depth: int = 0) -> Any:
    """Return the value with tagged dicts in the place of the types in `FORMS`. The tree refuses any other odd type."""
    if depth > MAX_DEPTH:
        raise UsageError(f"{name!r} is nested more than {MAX_DEPTH} deep, or contains itself")
    if form := FORMS.get(type(value)):
        return {form.tag: tagged(form.content_of(value), name, depth + 1)}
    if _tag_of(value):
        return {OWN_DICT: tagged(list(*value.items()), name, depth + 1)}
    return _with_members(value, lambda member: tagged(member, name, depth + 1))


def untagged(value: Any, name: str) -> Any:
    """Undo `tagged` for a value that was stored."""
    if not (tag := _tag_of(value)):
        return _with_members(value, lambda member: untagged(member, name))
    if (form := _BY_TAG.get(tag)) is None:
        raise UnsupportedError(f"values of kind {tag[:80]!r} are unknown to this release of shardpress")
    content = untagged(value[tag], name)
    try:
        if isinstance(content, form.content_type):
            return form.restore(content)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        pass
    raise DamageError(f"the checkpoint is not valid: {name[:200]!r} holds a malformed {tag.removeprefix(MARK)}")


def _tag_of(value: object) -> str | None:
    key = next(iter(value)) if isinstance(value, Mapping) and len(value) == 1 else None
    return key if isinstance(key, str) and key.startswith(MARK) else None


def _with_members(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Copy a dict, list or tuple with its members converted. A dict keeps its type and its `_metadata`."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(convert, value))
    if isinstance(value, dict):
        value = copy.copy(value)
        for key, member in list(value.items()):
            value[key] = convert(member)
    return value
