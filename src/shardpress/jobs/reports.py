"""What a job says when it ends. The fields are also those of `--json`."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class LostRange:
    """The bytes of an entry from `start` up to, but without, `end`."""

    entry: str
    start: int
    end: int


@dataclass(frozen=True)
class Damage:
    """A damaged file of a dataset, and the entries that cannot be read because of it."""

    file: str
    problem: str
    entries: list[str]
    loses_unlisted_entries: bool
    ranges: list[LostRange] = field(default_factory=list)
    snapshots: list[str] = field(default_factory=list)
    """The other snapshots in which entries cannot be read."""


@dataclass(frozen=True)
class Difference:
    """A source that a dataset does not hold as it is, or an entry that a restore could not write."""

    name: str
    problem: str


@dataclass(frozen=True, kw_only=True)
class Report:
    dataset: str
    entries: int
    size: int
    seconds: float
    devices: list[str]
    warnings: list[str]
    format: str = "dataset"
    lossy: bool = False
    """Whether some of the data is stored within an error bound, and not exactly."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class CompressReport(Report):
    """What a compression stored. After an append that is not the whole dataset."""

    codec: str
    shards: int
    stored_size: int
    ratio: float
    kept_shards: int = 0
    was_done: bool = False
    error_bound: float | None = None
    """The loosest absolute bound of any array or file, also where that came from `range_error`."""
    relative_error: float | None = None
    """The loosest relative one. Each array has only one of the two kinds."""
    private_to: str | None = None
    """Who alone may read the output, "owner" or "group", if it was made more private than the umask asks for."""
    private_like: str | None = None
    """The source, or the file that was replaced, that is as private."""
    snapshot: str | None = None
    unchanged_files: int = 0
    """Those that a snapshot took over from the last one without reading them."""
    skipped: list[Difference] = field(default_factory=list)
    """The sources that vanished, or kept changing."""


@dataclass(frozen=True, kw_only=True)
class PruneReport(Report):
    """What `forget` or `remove` did, or would do. `entries` and `size` count what left the snapshots."""

    dry_run: bool
    snapshots: list[str]
    """Those that were forgotten, or that lost entries."""
    removed: list[str]
    """The names that `remove` took out."""
    shared: list[str]
    """The remaining entries that keep bytes from being erased, by holding them or by being coded against them."""
    deleted_shards: int
    rewritten_shards: int
    freed_size: int
    """Of shards. In a dry run it is an estimate."""


@dataclass(frozen=True, kw_only=True)
class DiffReport(Report):
    """How two snapshots differ.

    `entries` counts the names in its lists, and `size` the bytes of those that were added or changed.
    """

    old: str
    new: str
    added: list[str]
    removed: list[str]
    changed: list[str]
    """Their kind, bytes or target differ."""
    touched: list[str]
    """Only their mode, time, owner or attributes differ."""


@dataclass(frozen=True, kw_only=True)
class RestoreReport(Report):
    """What a restore did. `entries` and `size` count what was restored."""

    out: str
    damage: list[Damage]
    salvaged: list[str] = field(default_factory=list)
    """The files that hold what is left of damaged entries."""
    refused: list[Difference] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class VerifyReport(Report):
    ok: bool
    damage: list[Damage]
    strays: list[str]
    compared: int
    differences: list[Difference]


@dataclass(frozen=True, kw_only=True)
class RepairReport(Report):
    """What a repair did. `damage` lists what could not be repaired."""

    ok: bool
    repaired: list[str]
    damage: list[Damage]


@dataclass(frozen=True, kw_only=True)
class FileReadReport(Report):
    """What `decompress` and `verify` add for a single file."""

    codec: str
    stored_size: int
    streamed_size: int
    """How much of `size` a library decoded as one stream, on the CPU."""
    trailing: str | None = None
    """Why the file may be cut or damaged, although all of its data is valid."""
    damage: list[Damage]


@dataclass(frozen=True, kw_only=True)
class FileRestoreReport(FileReadReport, RestoreReport):
    pass


@dataclass(frozen=True, kw_only=True)
class FileVerifyReport(FileReadReport, VerifyReport):
    pass


@dataclass(frozen=True, kw_only=True)
class ZarrWriteReport(Report):
    """What was written to a Zarr store. `entries` counts the arrays, and `dataset` names the store too."""

    format: str = "zarr"
    store: str
    codec: str
    shards: int
    stored_size: int
    ratio: float
