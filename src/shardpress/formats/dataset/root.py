"""The root: `manifest.json`, which names the pages and carries its own SHA-256."""

import hashlib
from dataclasses import dataclass
from dataclasses import field as default
from functools import lru_cache
from typing import Any, NamedTuple, Self

from shardpress.engine.recipe import Recipe
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.pages import page
from shardpress.formats.dataset.pages.page import Page, count_rows, dump_pages, parse_pages
from shardpress.formats.dataset.pages.snapshots import UNNAMED, Snapshot
from shardpress.formats.index import known_version
from shardpress.sizes import MIB
from shardpress.untrusted import MAX_INT64, count_field, dump_json, field, list_field, parse_object, require
from shardpress.version import __version__

FORMAT_NAME = "shardpress"
MAX_ROOT_NBYTES = MIB - 1
MAX_GENERATION = 10**17
MAX_END = MAX_INT64 // 2

# Every format version starts its root this way, so that damage is told from a newer version.
_OPENING = b'{"sha256":"'
_SEAL_NBYTES = len(_OPENING) + 64 + len(b'",')
_TEXT_KEYS = ("work", "origin", "prefer")
_NUMBER_KEYS = ("replaced", "pruned")
_TREE_KEYS = {
    "snapshot_pages": page.SNAPSHOTS,
    "piece_pages": page.PIECES,
    "garbage_pages": page.GARBAGE,
}


class Total(NamedTuple):
    """The number and sizes of the shards that have one recipe."""

    shards: int = 0
    size: int = 0
    stored_size: int = 0


@dataclass(frozen=True)
class Root:
    generation: int
    latest: Snapshot
    origin: str
    """It is the same for all roots from the one that began the stream."""
    end: int = 0
    """Where the next shard starts in the stream. No offset is ever used twice."""
    stored_size: int = 0
    recipes: list[Recipe] = default(default_factory=list)
    totals: list[Total] | None = default(default_factory=list)
    """For each recipe. Earlier releases wrote none."""
    shard_pages: list[Page] = default(default_factory=list)
    snapshot_pages: list[Page] = default(default_factory=list)
    """The snapshots before the latest."""
    piece_pages: list[Page] = default(default_factory=list)
    garbage: list[str] = default(default_factory=list)
    """The files that its commit has made useless. If they are many, `garbage_pages` lists them."""
    garbage_pages: list[Page] = default(default_factory=list)
    closed: dict[str, str] = default(default_factory=dict)
    """Batches that can commit no more, each with the id of any job that committed it. The last made this root."""
    replaced: int = 0
    """The generation of the last overwrite."""
    pruned: int = 0
    """The generation of the last commit that freed bytes."""
    work: str = ""
    """A digest of the sources and options of the job that wrote it."""
    prefer: str = ""
    """If the job that began the stream used `auto`."""
    by_default: bool = False
    """Whether that job left the codec to the data."""
    version: int = layout.FORMAT_VERSION

    @property
    def lossy(self) -> bool:
        return any(recipe.codec.lossy for recipe in self.recipes)

    @property
    def codecs(self) -> list[str]:
        return [recipe.codec.name for recipe in self.recipes if not recipe.codec._needs_base]

    def to_bytes(self) -> bytes:
        record = {
            "format": FORMAT_NAME,
            "version": layout.FORMAT_VERSION,
            "requires": [],
            "writer": f"shardpress {__version__}",
            **{key: getattr(self, key) for key in ("generation", *_NUMBER_KEYS, *_TEXT_KEYS, "end", "stored_size")},
            **({"by_default": True} if self.by_default else {}),
            "recipes": [recipe.to_dict() for recipe in self.recipes],
            **({"recipe_totals": [total._asdict() for total in self.totals]} if self.totals else {}),
            "latest": self.latest.to_dict(),
            **{key: dump_pages(getattr(self, key)) for key in ("shard_pages", *_TREE_KEYS)},
            "garbage": self.garbage,
            "closed": self.closed,
        }
        return seal(dump_json(record).removeprefix(b"{") + b"\n")

    @classmethod
    @lru_cache(4)  # a commit looks at its root many times
    def from_bytes(cls, data: bytes) -> Self:
        require(data == seal(data[_SEAL_NBYTES:]), "its SHA-256 is wrong")
        record = parse_object(data)
        require(record.get("format") == FORMAT_NAME, "it is not a shardpress manifest")
        version = known_version(record, layout.FORMAT_VERSION)
        facts = _fields_of_version_1(record) if version == 1 else _fields_of(record)
        facts |= {key: record[key] for key in _TEXT_KEYS if isinstance(record.get(key), str)}
        facts.setdefault("origin", digest_of(data))
        shard_pages = parse_pages(record, "shard_pages", page.SHARDS)
        stored_size = count_field(record, "stored_size")
        generation = count_field(record, "generation", MAX_GENERATION)
        require(facts["latest"].generation <= generation, "its latest snapshot is newer than itself")
        return cls(
            **facts,
            generation=generation,
            by_default=record.get("by_default") is True,
            stored_size=stored_size,
            recipes=[Recipe.from_dict(recipe) for recipe in list_field(record, "recipes", dict)],
            totals=_totals(record, Total(count_rows(shard_pages), facts["end"], stored_size)),
            shard_pages=shard_pages,
            version=version,
        )


def _fields_of(record: dict[str, Any]) -> dict[str, Any]:
    closed = field(record, "closed", dict)
    require(
        all(layout.BATCH.fullmatch(batch) and type(job) is str for batch, job in closed.items()), "'closed' is wrong"
    )
    return {
        "latest": Snapshot.from_dict(field(record, "latest", dict)),
        "end": count_field(record, "end", MAX_END),
        "garbage": parse_garbage(record),
        "closed": closed,
        **{key: count_field(record, key, MAX_GENERATION) for key in _NUMBER_KEYS},
        **{key: parse_pages(record, key, kind) for key, kind in _TREE_KEYS.items()},
    }


def _fields_of_version_1(record: dict[str, Any]) -> dict[str, Any]:
    """Translate a root of version 1. Its entries make one snapshot, whose time is not known."""
    size, pages = count_field(record, "size", MAX_END), parse_pages(record, "entry_pages", page.ENTRIES)
    require(pages, "it has no entries")
    latest = Snapshot(UNNAMED, 0, 0, size, count_field(record, "stored_size"), field(record, "attrs", dict), pages)
    return {"latest": latest, "end": size}


def parse_garbage(record: dict[str, Any]) -> list[str]:
    names = list_field(record, "garbage", str)
    require(all(map(layout.is_ours, names)), "its garbage holds a name that is not ours")
    return names


def seal(body: bytes) -> bytes:
    return _OPENING + hashlib.sha256(body).hexdigest().encode() + b'",' + body


def digest_of(root_bytes: bytes) -> str:
    return root_bytes[len(_OPENING) : _SEAL_NBYTES - 2].decode()


def _totals(record: dict[str, Any], whole: Total) -> list[Total] | None:
    if "recipe_totals" not in record:
        return {0: [], 1: [whole]}.get(len(record["recipes"]))
    totals = list_field(record, "recipe_totals", dict, len(record["recipes"]))
    return [Total(*(count_field(total, key) for key in Total._fields)) for total in totals]
