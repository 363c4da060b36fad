"""Copying a state dict to the host, so that training can go on while it is written."""

import copy
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch
from torch.distributed.checkpoint.staging import BlockingAsyncStager
from torch.distributed.tensor import DTensor

from shardpress.cuda.device import HOST
from shardpress.cuda.discovery import open_gpu
from shardpress.integrations.torch_checkpoint.host_memory import Lease
from shardpress.integrations.torch_checkpoint.tensors import is_plain, place_of


def staged(state: Mapping[str, Any]) -> tuple[dict[str, Any], int | None]:
    """Return a copy that shares nothing with the state, and the GPU that the state lies on, if any.

    Tied tensors are copied once, and stay tied.
    """
    sources: dict[Hashable, Any] = {}

    def note(value: Any) -> None:
        if (local := _plain_local(value)) is not None:
            sources[place_of(local)] = local

    def stand_in(value: Any) -> Any:
        if (local := _plain_local(value)) is not None:
            own = copies[place_of(local)]
            # `from_local` would move it back to the mesh's device.
            return DTensor(own, value._spec, requires_grad=False) if isinstance(value, DTensor) else own
        if isinstance(value, torch.Tensor):
            return BlockingAsyncStager().stage({"": value})[""]
        return copy.deepcopy(value)

    with torch.no_grad():
        _mapped(state, note)
        copies = dict(zip(sources, _copied(list(sources.values())), strict=True))
        return _mapped(state, stand_in), next((own.device.index for own in sources.values() if own.is_cuda), None)


def _plain_local(value: object) -> Any:
    local = value._local_tensor if isinstance(value, DTensor) else value
    return local if isinstance(local, torch.Tensor) and is_plain(local) else None


def _mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Copy nested dicts, lists and tuples, with all else converted. A dict keeps its type and its `_metadata`."""
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        return (list if isinstance(value, list) else tuple)([_mapped(member, convert) for member in value])
    if not isinstance(value, Mapping):
        return convert(value)
    mapping = copy.copy(value) if isinstance(value, dict) else {}
    for key, member in value.items():
        mapping[key] = _mapped(member, convert)
    return mapping


def _copied(tensors: list[Any]) -> list[Any]:
    """Copy all the tensors on their devices' current streams, and wait once for each."""
    gpus = {place: open_gpu(place.index) for place in {tensor.device for tensor in tensors if tensor.is_cuda}}
    sizes = [(gpus.get(tensor.device, HOST), tensor.nbytes) for tensor in tensors if tensor.numel()]
    buffers, copies = iter(Lease(sizes).buffers()), []
    try:
        for tensor in tensors:
            if tensor.numel():
                own = torch.from_numpy(next(buffers)).view(tensor.dtype).view(tensor.shape)
                copies.append(own.copy_(tensor, non_blocking=True))
            else:
                copies.append(torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu"))
    finally:
        for place in gpus:
            torch.cuda.current_stream(place).synchronize()
    return copies
