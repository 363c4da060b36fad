"""From the compressors that other formats name to our recipes."""

from collections.abc import Sequence

from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.chains import Chains
from shardpress.codecs.containers.container import Container
from shardpress.codecs.deflate import Gzip, Zlib
from shardpress.codecs.filters.foreign import Undoable
from shardpress.codecs.lz4 import Lz4
from shardpress.codecs.primitives.copy_chunks import MAX_CHUNK_NBYTES
from shardpress.codecs.registry import CODECS
from shardpress.codecs.zstd import Zstd
from shardpress.engine.recipe import Recipe
from shardpress.errors import UnsupportedError
from shardpress.sizes import format_size


# These are for more bytes at once than the kernels take, and so run only on the CPU.
class LongGzip(Gzip):
    max_chunk_size = MAX_CHUNK_NBYTES


class LongZlib(Zlib):
    max_chunk_size = MAX_CHUNK_NBYTES


class LongLz4(Lz4):
    max_chunk_size = MAX_CHUNK_NBYTES


class LongZstd(Zstd):
    max_chunk_size = MAX_CHUNK_NBYTES


PLAIN = Chains(has_checksums=False)
_LONG_CODECS: dict[str, type[Codec]] = {kind.name: kind for kind in (LongGzip, LongZlib, LongLz4, LongZstd)}


def need(condition: object, reason: str) -> None:
    """Refuse an array that only its own library can read."""
    if not condition:
        raise UnsupportedError(reason)


def recipe_for(
    codec: str, container: Container, nbytes: int, filters: Sequence[Undoable] = (), block_nbytes: int | None = None
) -> Recipe:
    """The codec gives `nbytes` for each chunk, in blocks of at most `block_nbytes` if the container has such."""
    need(nbytes <= MAX_CHUNK_NBYTES, f"its chunks are over {format_size(MAX_CHUNK_NBYTES)}")
    is_long = min(nbytes, nbytes if block_nbytes is None else block_nbytes) > CODECS[codec].max_chunk_size
    return Recipe((_LONG_CODECS if is_long else CODECS)[codec](), container, nbytes, foreign_filters=tuple(filters))


def why_not_on_gpu(recipe: Recipe) -> str | None:
    if type(recipe.codec) not in _LONG_CODECS.values():
        return None
    return f"its {recipe.codec.name} streams are over {format_size(CODECS[recipe.codec.name].max_chunk_size)}"
