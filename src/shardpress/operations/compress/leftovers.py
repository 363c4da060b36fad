"""Files of ours that the root does not name: which of them are known to be useless, and which may be someone's data."""

from shardpress.formats.dataset import layout
from shardpress.formats.dataset.manifest import Manifest


def unexplained(names: list[str], location: str, committed: int) -> list[str]:
    """List the shards, indexes and committed roots above that generation that are not known to be an unfinished job's.

    They may be all that is left of a dataset whose root was lost, or was replaced by an older one.
    """
    unfinished, newest_root = layout.unfinished_generations(names, location), layout.newest_root_copy(names)
    found = [name for name in names if layout.work_of(name) and layout.generation_of(name) not in unfinished]
    return sorted(name for name in [*found, newest_root] if name and (layout.generation_of(name) or 0) > committed)


def useless(names: list[str], manifest: Manifest, own_generation: int) -> list[str]:
    """List the files that may be deleted, in an order that is safe to stop in."""
    needed, newest = manifest.file_names(), manifest.root.generation
    generations = {name: generation for name in names if (generation := layout.generation_of(name)) is not None}
    marked = {own_generation, *(generations[name] for name in names if layout.MARKER.fullmatch(name))}
    first = layout.generation_of(next(manifest.shards()).file) or 0
    replaced = range(first if first in marked else 0)  # by an overwrite that has not cleaned up yet

    def is_useless(name: str) -> bool:
        generation = generations[name]
        is_known = not layout.work_of(name) or generation in marked or generation in replaced
        return is_known and generation <= newest and name not in needed

    return sorted(filter(is_useless, generations), key=_turn)


def _turn(name: str) -> int:
    """Rank a file for deletion.

    No copy of a root may outlive its draft or its files, no shard its marker, and no marker its claim.
    """
    turns = {0: layout.ROOT_COPY, 2: layout.MARKER, 3: layout.CLAIM}
    return next((turn for turn, pattern in turns.items() if pattern.fullmatch(name)), 1)
