"""Compiling, caching, loading and launching kernels. Importing this package does not touch CUDA."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Image", "build", "compile", "load"]

if TYPE_CHECKING:
    from shardpress.cuda.api import build, compile, load
    from shardpress.cuda.images import Image
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{'images' if name == 'Image' else 'api'}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
