"""From one root to the next: the lists that a commit changes, and the files that it makes useless."""

import itertools
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError
from shardpress.formats.dataset import layout, shards
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.pages import entries, page, pieces, snapshots
from shardpress.formats.dataset.pages.page import Node, Page, holding, is_last
from shardpress.formats.dataset.pages.pieces import Pieces
from shardpress.formats.dataset.pages.reader import PageReader
from shardpress.formats.dataset.pages.snapshots import UNNAMED, Snapshot
from shardpress.formats.dataset.pages.writer import Dump, PageWriter, in_runs
from shardpress.formats.dataset.root import Root, Total
from shardpress.formats.dataset.shard_writer import Written
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.ranges import Ranges
from shardpress.untrusted import dump_json

LEAF_ROWS = {page.ENTRIES: 4096, page.SHARDS: 4096, page.PIECES: 1 << 14, page.SNAPSHOTS: 64, page.GARBAGE: 1 << 16}
# A leaf with fewer rows takes the next ones in. Small commits thus rewrite small leaves, and still share them.
SHORT_LEAF_ROWS = {page.ENTRIES: 128, page.SHARDS: 32, page.PIECES: 4096, page.SNAPSHOTS: 32}
# Python spends milliseconds on a leaf, whatever its length. So a new dataset of very many entries gets longer ones.
MANY_ENTRIES, LONG_LEAF_FACTOR = 1 << 17, 4
MOST_GARBAGE_IN_ROOT = 64


class OutdatedError(Exception):
    """A commit cannot build on the root that it has found, without more work."""


class Change:
    def __init__(self, storage: Storage, batch: str, base: Manifest | None, generation: int) -> None:
        self.storage, self.base, self.generation = storage, base, generation
        self._reader = base.pages if base else PageReader(storage, lambda: None)
        self._pages = PageWriter(storage, batch, self._reader)
        self._added: set[str] = set()
        self._dropped: set[str] = set()
        self._may_drop_shared_pages = False
        if base:
            latest = base.snapshots()[-1] if base.root.version == 1 else base.root.latest
            self.root = replace(base.root, generation=generation, latest=latest, work="", version=layout.FORMAT_VERSION)
            self._dropped = {base.root_copy, *self._reader.files([base.root.garbage_pages], skip_lost=True)}
        else:
            self.root = Root(generation, Snapshot(UNNAMED, generation, time.time_ns(), 0, 0, {}, []), origin=batch)

    def update(self, **fields: Any) -> None:
        self.root = replace(self.root, **fields)

    def add_shards(self, written: Sequence[Written]) -> int:
        """List shards whose offsets rise from 0. Return what that has become in the stream."""
        start = self.root.end
        added = [item.shard._replace(offset=item.shard.offset + self.root.end) for item in written]
        self._added |= shards.files_of(added)
        self._count((item.recipe, 1, item.shard) for item in written)
        load = self.base.load_shards if self.base else None
        self.update(shard_pages=self._extended(self.root.shard_pages, page.SHARDS, added, load, shards.dump))
        self.update(end=added[-1].end if added else start)
        return start

    def replace_shards(self, replacements: Mapping[Shard, Shard | None]) -> None:
        """Put rewritten shards in the place of their originals, or drop those. Their lost pieces are unlisted."""

        def rewrite(leaf: Node) -> list[Page]:
            assert self.base
            old = self.base.load_shards(leaf)
            new = [own for shard in old if (own := replacements.get(shard, shard))]
            return [leaf.page] if new == old else self._leaves(page.SHARDS, new, shards.dump)

        self._added |= shards.files_of(filter(None, replacements.values()))
        self._dropped |= shards.files_of(replacements)
        recipes = {old: self._recipe_of(old) for old in replacements}
        self._count(
            (recipes[old], sign, own) for old, new in replacements.items() for sign, own in ((-1, old), (1, new)) if own
        )
        self.update(shard_pages=self._pages.edited(self.root.shard_pages, bool, rewrite), pruned=self.generation)
        self.drop_pieces(shards.held_by([*replacements]) - shards.held_by([*filter(None, replacements.values())]))

    def add_pieces(self, added: Pieces) -> None:
        load = partial(pieces.load, self._reader)
        self.update(piece_pages=self._extended(self.root.piece_pages, page.PIECES, added, load, pieces.dump))

    def add_entries(self, added: EntryTable, attrs: dict[str, Any]) -> None:
        """Put sorted entries into the latest snapshot, in the place of any that have their names."""

        def rows_in(node: Node) -> slice:
            return slice(*(None if key is None else bisect_left(names, key) for key in (node.low, node.stop)))

        def rewrite(leaf: Node) -> list[Page]:
            assert self.base
            old, new = self.base.load_entries(leaf), added[rows_in(leaf)]
            joined = EntryTable.concatenated([old[new.rows_named(old.names) < 0], new])
            length = min(max(2 * len(new), SHORT_LEAF_ROWS[page.ENTRIES]), LEAF_ROWS[page.ENTRIES])
            return self._pages.leaves(page.ENTRIES, in_runs(joined[joined.names.order()], length), entries.dump)

        latest = self.root.latest
        if latest.entry_pages:
            names = added.names.tolist()
            pages = self._pages.edited(latest.entry_pages, lambda node: len(added[rows_in(node)]) > 0, rewrite)
        else:
            length = LEAF_ROWS[page.ENTRIES] * (LONG_LEAF_FACTOR if len(added) > MANY_ENTRIES else 1)
            pages = self._pages.tree(self._pages.leaves(page.ENTRIES, in_runs(added, length), entries.dump))
        self._pages.replaced = [old for old in self._pages.replaced if not self._is_in_earlier_snapshot(old)]
        size, added_size = latest.size + int(added.sizes.sum()), latest.added_size + self._added_size()
        self.update(
            latest=replace(latest, size=size, added_size=added_size, attrs=latest.attrs | attrs, entry_pages=pages)
        )

    def add_snapshot(
        self, name: str, table: EntryTable, attrs: dict[str, Any], sources: str, parent: Snapshot | None
    ) -> None:
        """Add a snapshot with the entries of `table`.

        Its leaves end where its parent's do, so that those in which nothing has changed are shared.
        """
        leaves = self._pages.share(parent.entry_pages) if parent else []
        parts = [table]
        if leaves and len(leaves) <= 4 * (len(table) // LEAF_ROWS[page.ENTRIES] + 1):  # or else they are too short
            firsts = (bisect_left(range(len(table)), leaf.page.start, key=table.names.name) for leaf in leaves[1:])
            bounds = [0, *firsts, len(table)]
            parts = [table[first:stop] for first, stop in itertools.pairwise(bounds)]
        most = LEAF_ROWS[page.ENTRIES]
        runs = [run for part in parts for run in in_runs(part, most if len(part) > 2 * most else 2 * most)]
        pages = self._pages.tree(self._pages.leaves(page.ENTRIES, runs, entries.dump))
        size, added_size = int(table.sizes.sum()), self._added_size()
        if self.base:
            earlier, load = self.root.snapshot_pages, self.base.load_snapshots
            self.update(
                snapshot_pages=self._extended(earlier, page.SNAPSHOTS, [self.root.latest], load, snapshots.dump)
            )
        self.update(latest=Snapshot(name, self.generation, time.time_ns(), size, added_size, attrs, pages, sources))

    def without_entries(
        self, snapshot: Snapshot, wanted: page.Wanted, rest_of: Callable[[Node], EntryTable | None]
    ) -> list[Page]:
        """Return a snapshot's pages, with each wanted leaf cut down to its rest, unless that is None."""

        def rewrite(leaf: Node) -> list[Page]:
            rest = rest_of(leaf)
            return [leaf.page] if rest is None else self._leaves(page.ENTRIES, rest, entries.dump)

        return self._pages.edited(snapshot.entry_pages, wanted, rewrite)

    def keep_snapshots(self, kept: Sequence[Snapshot]) -> None:
        """Have just those, oldest first."""
        assert self.base
        trees = [self.root.snapshot_pages, *(snapshot.entry_pages for snapshot in self.base.snapshots())]
        self._dropped |= self._reader.files(trees, skip_lost=True).keys()
        self._may_drop_shared_pages = True
        self._pages.share(self.root.snapshot_pages)
        earlier = self._pages.tree(self._leaves(page.SNAPSHOTS, kept[:-1], snapshots.dump))
        self.update(snapshot_pages=earlier, latest=kept[-1], pruned=self.generation)

    def new_files(self) -> set[str]:
        return {*self._added, *self._pages.written}

    def finish(self, closed: dict[str, str], useless: Iterable[str], *, may_be_named: bool) -> Root:
        """Return the root. The `useless` files are its garbage too, unless it names them.

        Finding all that it names means walking every list, so that is done only if they `may_be_named`.
        """
        self.update(closed=closed, garbage=[], garbage_pages=[])
        replaced = {name for old in self._pages.replaced for name in layout.page_copies(old.file)}
        interim = replaced & self.new_files()  # of a list that was edited twice
        garbage = ({*useless, *self._dropped, *replaced} - self.new_files()) | interim
        if self.base and (may_be_named or interim or self._may_drop_shared_pages):
            try:
                garbage -= self.base.with_root(self.root).file_names() - {self.base.root_copy}
            except DamageError:  # a lost page may name any of them
                garbage &= {self.base.root_copy}
        names = sorted(garbage)
        if len(names) <= MOST_GARBAGE_IN_ROOT:
            return replace(self.root, garbage=names)
        leaves = self._leaves(page.GARBAGE, range(len(names)), partial(_dump_garbage, names))
        return replace(self.root, garbage_pages=self._pages.tree(leaves))

    def _is_in_earlier_snapshot(self, old: Page) -> bool:
        if old.kind != page.ENTRIES or not self.root.snapshot_pages:
            return False
        with suppress(DamageError):  # a lost page may name it
            paths = (self._reader.walk(own.entry_pages, holding(old.start)) for own in self._earlier_snapshots)
            return any(node.page == old for path in paths for node in path)
        return True

    @cached_property
    def _earlier_snapshots(self) -> list[Snapshot]:
        return self.base.snapshots()[:-1] if self.base else []

    def _added_size(self) -> int:
        return (
            self.root.stored_size - (self.base.root.stored_size if self.base else 0) + sum(self._pages.written.values())
        )

    def _leaves(self, kind: str, rows: Any, dump: Dump) -> list[Page]:
        return self._pages.leaves(kind, in_runs(rows, LEAF_ROWS[kind]), dump)

    def _extended(
        self, pages: list[Page], kind: str, rows: Any, load: Callable[[Node], Any] | None, dump: Dump
    ) -> list[Page]:
        """Add rows at the end of a list."""

        def rewrite(last: Node) -> list[Page]:
            if last.page.rows >= SHORT_LEAF_ROWS[kind] or not load:
                return [last.page, *self._leaves(kind, rows, dump)]
            old = load(last)
            return self._leaves(kind, np.append(old, rows) if kind == page.PIECES else [*old, *rows], dump)

        if not len(rows):
            return pages
        return (
            self._pages.edited(pages, is_last, rewrite) if pages else self._pages.tree(self._leaves(kind, rows, dump))
        )

    def drop_pieces(self, gone: Ranges) -> None:
        def is_touched(node: Node) -> bool:
            start = node.page.start
            return bool(gone.nbytes_in(np.array([start]), np.array([(node.stop or self.root.end) - start]))[0])

        def rewrite(leaf: Node) -> list[Page]:
            new = pieces.outside(pieces.load(self._reader, leaf), gone)
            return [leaf.page] if len(new) == leaf.page.rows else self._leaves(page.PIECES, new, pieces.dump)

        self.update(piece_pages=self._pages.edited(self.root.piece_pages, is_touched, rewrite))

    def _recipe_of(self, shard: Shard) -> Recipe | None:
        if len(self.root.recipes) == 1:
            return self.root.recipes[0]
        with suppress(DamageError):
            return shard.read_index(self.storage).recipe
        return None

    def _count(self, changes: Iterable[tuple[Recipe | None, int, Shard]]) -> None:
        """Add shards to the totals, or with -1 take them off. A recipe that no shard has any more is dropped."""
        root, stored_size, are_known = self.root, self.root.stored_size, self.root.totals is not None
        totals = dict(zip(root.recipes, root.totals or [Total()] * len(root.recipes), strict=True))
        for recipe, sign, shard in changes:
            stored_size += sign * shard.stored_size
            are_known &= recipe is not None
            if recipe:
                count, size, stored = totals.get(recipe, Total())
                totals[recipe] = Total(count + sign, size + sign * shard.size, stored + sign * shard.stored_size)
        if are_known and any(total.shards for total in totals.values()):
            totals = {recipe: total for recipe, total in totals.items() if total.shards}
        self.update(stored_size=stored_size, recipes=list(totals), totals=list(totals.values()) if are_known else None)


def _dump_garbage(names: list[str], rows: range) -> tuple[bytes, int]:
    return dump_json({"garbage": names[rows.start : rows.stop]}), rows.start
