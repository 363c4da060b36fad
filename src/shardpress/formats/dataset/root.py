"""The root: `manifest.json`, which names the pages and carries its own SHA-256."""

import hashlib
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from shardpress.engine.recipe import Recipe
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.index import refuse_unknown_format
from shardpress.sizes import MIB
from shardpress.untrusted import MAX_INT64, count_field, dump_json, field, list_field, parse_object, require
from shardpress.version import __version__

FORMAT_NAME = "shardpress"
MAX_ROOT_NBYTES = MIB - 1
MAX_PAGE_NBYTES = 256 * MIB
PAGES_AT_ONCE = 4  # are read or written, so that storage works on some while Python has another
MAX_GENERATION = 10**17

# Every format version starts its root this way, so that damage is told from a newer version.
_OPENING = b'{"sha256":"'
_SEAL_NBYTES = len(_OPENING) + 64 + len(b'",')
_HISTORY_KEYS = ("job", "work", "origin", "prefer")


class Page(NamedTuple):
    file: str
    sha256: str
    rows: int
    start: Any
    """For entries, a text above all earlier names and not above its own; for shards, an offset in the stream."""


class Total(NamedTuple):
    """The number and sizes of the shards that have one recipe."""

    shards: int = 0
    size: int = 0
    stored_size: int = 0


@dataclass(frozen=True)
class Root:
    generation: int
    attrs: dict[str, Any]
    size: int
    stored_size: int
    recipes: list[Recipe]
    entry_pages: list[Page]
    shard_pages: list[Page]
    job: str = ""
    """The id of the job that wrote it."""
    work: str = ""
    """A digest of that job's sources and options."""
    origin: str = ""
    """After an append, the digest of the root that began the stream."""
    prefer: str = ""
    """If the job that began the stream used `auto`."""
    totals: list[Total] | None = None
    """For each recipe. Earlier releases wrote none."""

    @property
    def lossy(self) -> bool:
        return any(recipe.codec.lossy for recipe in self.recipes)

    @property
    def codecs(self) -> list[str]:
        return [recipe.codec.name for recipe in self.recipes]

    def page_files(self) -> dict[str, str]:
        """Return the names of both copies of every page, with their SHA-256."""
        pages = self.entry_pages + self.shard_pages
        return {name: page.sha256 for page in pages for name in layout.page_copies(page.file)}

    def to_bytes(self) -> bytes:
        record = {
            "format": FORMAT_NAME,
            "version": layout.FORMAT_VERSION,
            "requires": [],
            "writer": f"shardpress {__version__}",
            "generation": self.generation,
            **{key: getattr(self, key) for key in _HISTORY_KEYS if getattr(self, key)},
            "attrs": self.attrs,
            "size": self.size,
            "stored_size": self.stored_size,
            "recipes": [recipe.to_dict() for recipe in self.recipes],
            **({"recipe_totals": [total._asdict() for total in self.totals]} if self.totals else {}),
            "entry_pages": [page._asdict() for page in self.entry_pages],
            "shard_pages": [page._asdict() for page in self.shard_pages],
        }
        return seal(dump_json(record).removeprefix(b"{") + b"\n")

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        require(data == seal(data[_SEAL_NBYTES:]), "its SHA-256 is wrong")
        record = parse_object(data)
        require(record.get("format") == FORMAT_NAME, "it is not a shardpress manifest")
        refuse_unknown_format(record)
        root = cls(
            generation=count_field(record, "generation", MAX_GENERATION),
            attrs=field(record, "attrs", dict),
            size=count_field(record, "size", MAX_INT64 // 2),
            stored_size=count_field(record, "stored_size"),
            recipes=[Recipe.from_dict(recipe) for recipe in list_field(record, "recipes", dict)],
            entry_pages=[_page(page, str) for page in list_field(record, "entry_pages", dict)],
            shard_pages=[_page(page, int) for page in list_field(record, "shard_pages", dict)],
            totals=_totals(record),
            **{key: record[key] for key in _HISTORY_KEYS if isinstance(record.get(key), str)},
        )
        keys = [page.start for page in root.entry_pages]
        require(keys and all(a < b for a, b in itertools.pairwise(keys)), "its entry pages are absent or out of order")
        offsets = [*(page.start for page in root.shard_pages), root.size]
        require(offsets[0] == 0 and offsets == sorted(offsets), "its shard pages do not cover the stream")
        return root


def seal(body: bytes) -> bytes:
    return _OPENING + hashlib.sha256(body).hexdigest().encode() + b'",' + body


def digest_of(root_bytes: bytes) -> str:
    return root_bytes[len(_OPENING) : _SEAL_NBYTES - 2].decode()


def _totals(record: dict[str, Any]) -> list[Total] | None:
    if "recipe_totals" in record:
        totals = list_field(record, "recipe_totals", dict, len(record["recipes"]))
    elif len(record["recipes"]) == 1:
        totals = [record | {"shards": sum(page["rows"] for page in record["shard_pages"])}]
    else:
        return None
    return [Total(*(count_field(total, key) for key in Total._fields)) for total in totals]


def _page(record: dict[str, Any], start_type: type) -> Page:
    file = field(record, "file", str)
    require(layout.PAGE.fullmatch(file), f"{file[:200]!r} is not a name for a page")
    rows = count_field(record, "rows", MAX_PAGE_NBYTES)
    require(rows, "a page has no rows")
    return Page(file, field(record, "sha256", str), rows, field(record, "start", start_type))
