"""A stored checkpoint that is open, and filling tensors and values from it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from shardpress.api.load import Load
from shardpress.api.stored_array import StoredArray, load_of
from shardpress.arrays.interchange import view_of
from shardpress.arrays.view import Box, shape_of
from shardpress.errors import DamageError, UnsupportedError, UsageError
from shardpress.formats.dataset.entries import layout_of, tree_among
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.dataset.tree.loading import leaves_of
from shardpress.formats.dataset.tree.nodes import rebuild
from shardpress.integrations.torch_checkpoint.contents import Contents, StoredShard
from shardpress.integrations.torch_checkpoint.tensors import is_plain, place_of, torch_dtype
from shardpress.integrations.torch_checkpoint.values import untagged
from shardpress.operations.load import NamedPiece
from shardpress.sizes import MIB

MAX_CONVERTED_NBYTES = 512 * MIB  # that wait beside their targets at one time


class Read(NamedTuple):
    array: StoredArray
    box: Box
    target: Any
    when_filled: Callable[[], object] = lambda: None

    @property
    def is_direct(self) -> bool:
        """Whether the stored bytes can be decoded straight into the target."""
        return is_plain(self.target) and self.target.dtype == torch_dtype(self.array.dtype)


class Checkpoint:
    def __init__(self, storage: Storage, at: str | None, device: str) -> None:
        self._reader = reader = DatasetReader(storage, device, at)
        self._entries = entries = {entry.name: entry for entry in reader.entries()}
        self.identity = reader.manifest.snapshot.name, reader.manifest.snapshot.time_ns
        try:
            self.contents = Contents.parse(tree_among(entries.get), entries)
        except DamageError as error:
            raise DamageError(f"the checkpoint in {storage.location!r} is not valid: {error}") from None

    def dtype_of(self, fqn: str) -> Any:
        return torch_dtype(next(iter(self.contents.tensors[fqn].shards.values())).layout.dtype)

    def array(self, shard: StoredShard) -> StoredArray:
        return StoredArray(shard.entry.name, self._reader, shard.layout, shard.entry, 0)

    def values(self, fqns: Iterable[str]) -> dict[str, Any]:
        """Load items that are no tensors. Arrays within them come to the host."""
        nodes = {fqn: self.contents.values[fqn] for fqn in fqns}
        leaves = [leaf for node in nodes.values() for leaf in leaves_of(node)]
        entries = (self._entries[name] for name, _, _ in leaves)
        wanted = {entry.name: (self.array(StoredShard(entry, layout_of(entry))), None) for entry in entries}
        try:
            load = load_of(self._reader, wanted, "cpu", None, {name for name, is_scalar, _ in leaves if is_scalar})
        except UsageError as error:  # an array's library lacks its dtype
            raise UnsupportedError(str(error)) from None
        arrays = load.run()
        return {fqn: untagged(rebuild(node, arrays.__getitem__), fqn) for fqn, node in nodes.items()}

    def fill(self, reads: Sequence[Read]) -> None:
        """Fill the targets, reading only the chunks that they need. One of another dtype gets converted values."""
        with torch.no_grad():
            for together in _passes(reads):
                self._fill_together(together)

    def _fill_together(self, reads: list[Read]) -> None:
        tensors = [read.target if read.is_direct else _blank_for(read) for read in reads]
        pieces: list[NamedPiece] = []
        for read, tensor in zip(reads, tensors, strict=True):
            view = view_of(tensor, name := f"the tensor for {read.array.name!r}")
            if view.shape != shape_of(read.box):
                raise UsageError(f"{name} has the shape {view.shape}, but the plan reads {shape_of(read.box)}")
            if view.may_overlap_itself:
                raise UsageError(f"{name} must have memory of its own for each item")
            pieces += read.array._pieces(read.box, view)
        Load(self._reader, pieces, lambda: None).run()
        for read, tensor in zip(reads, tensors, strict=True):
            if tensor is read.target:
                torch.autograd.graph.increment_version(tensor)  # as `copy_` does, so that autograd sees the change
            else:
                read.target.copy_(tensor)
            read.when_filled()


def _blank_for(read: Read) -> Any:
    place = read.target.device if read.target.is_cuda else "cpu"
    return torch.empty(read.target.shape, dtype=torch_dtype(read.array.dtype), device=place)


def _passes(reads: Sequence[Read]) -> list[list[Read]]:
    """Group the reads into passes of the executor, of which most loads need one.

    Reads of different bytes into the same memory keep their order, so that the last one wins. A pass takes only so
    many tensors that must be converted.
    """
    passes, last_at, converted, first_with_room = list[list[Read]](), dict[int, tuple[int, object]](), 0, 0
    for read in reads:
        address, source = 0, None
        if is_plain(read.target) and read.target.numel():
            address, source = read.target.data_ptr(), (read.array._tie, read.box, place_of(read.target))
        number, earlier_source = last_at.get(address, (0, source))
        number += earlier_source != source
        if not read.is_direct:
            nbytes = read.target.numel() * read.array.dtype.itemsize
            if number > first_with_room or (converted and converted + nbytes > MAX_CONVERTED_NBYTES):
                first_with_room, converted = max(number, first_with_room + 1), 0
            number, converted = first_with_room, converted + nbytes
        if address:
            last_at[address] = number, source
        passes += [[] for _ in range(len(passes), number + 1)]
        passes[number].append(read)
    return passes
