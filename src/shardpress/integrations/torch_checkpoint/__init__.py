"""A storage writer and a storage reader for `torch.distributed.checkpoint`. Importing them imports PyTorch."""

from shardpress.integrations.torch_checkpoint.reader import Reader
from shardpress.integrations.torch_checkpoint.whole_state import load
from shardpress.integrations.torch_checkpoint.writer import Writer

__all__ = ["Reader", "Writer", "load"]
