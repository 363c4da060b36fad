"""A job on files as plain values, under the names of the public options. Any later release can plan it from those."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

from shardpress.errors import UsageError
from shardpress.formats.dataset.storage import Storage, storage_at
from shardpress.jobs.plan import Planner
from shardpress.jobs.record import JobKind, JobRecord
from shardpress.sources.patterns import Patterns
from shardpress.sources.selection import Selection
from shardpress.storage.access import current_umask
from shardpress.storage.paths import PathLike, local_path, protocol_of
from shardpress.storage.remote.options import StorageOptions, without_credentials, without_secrets

IN_OPTIONS, IN_URL = "storage options", "URLs"  # where a job's credentials were


class Planning(NamedTuple):
    planner: Planner
    storage: Storage
    reads: list[str]
    """The job's paths and URLs, which its workers must see."""
    writes: str | None = None


@dataclass(frozen=True, repr=False)
class JobSpec:
    kind: JobKind
    dataset: str
    settings: dict[str, Any]
    sources: dict[str, Any] | None = None
    """What `selection.describe` returns."""
    storage_options: Mapping[str, Any] | None = None
    umask: int = field(default_factory=current_umask)
    lacks: str = ""
    """Where the credentials were, if this copy has lost some."""

    @classmethod
    def of(cls, kind: JobKind, dest: PathLike, storage_options: Any, sources: Any = None, **settings: Any) -> Self:
        return cls(kind, str(dest) if protocol_of(dest) else local_path(dest), settings, sources, storage_options)

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps(vars(self), default=_plain_number)

    def storable(self) -> Self:
        """Return a copy without credentials."""
        urls = [url for url in (self.dataset, *(self.sources or {}).get("urls", ())) if protocol_of(url)]
        options = without_credentials(self.storage_options or {}) if urls else {}
        lacks = IN_OPTIONS if urls and options != (self.storage_options or {}) else ""
        return replace(
            self,
            dataset=_shown(self.dataset),
            sources=self.sources and self.sources | {"urls": list(map(_shown, self.sources["urls"]))},
            storage_options=options,
            lacks=IN_URL if any(url != _shown(url) for url in urls) else lacks,
        )

    def with_credentials(self, storage_options: Mapping[str, Any] | None) -> Self:
        """Return a stored job as it can run again. Any options that are given replace its own."""
        if self.lacks and not storage_options:
            raise UsageError("the job's credentials were not stored; give its --storage-option flags again")
        return replace(self, storage_options=storage_options or self.storage_options, lacks="")

    def storage(self) -> Storage:
        return storage_at(self.dataset, self._for_urls, self.umask)

    def planning(self) -> Planning:
        """Check the settings, and return what plans the job. It touches no storage."""
        storage = self.storage()
        selection = Selection.from_description(self.sources, self._for_urls) if self.sources else None
        planner = _PLANNERS[self.kind](storage, selection, self.umask, **self.settings)
        paths = list(selection.local_paths()) if selection else []
        if self.kind == "compress":
            return Planning(planner, storage, paths, storage.location)
        return Planning(planner, storage, [storage.location, *paths], self.settings.get("out"))

    def new_record(self, location: str) -> JobRecord:
        return JobRecord.new(self.kind, location).about(self._source_names(), self._shown_settings())

    @property
    def _for_urls(self) -> StorageOptions:
        return StorageOptions(self.storage_options, self.dataset)

    def _source_names(self) -> Iterator[str]:
        if self.sources:
            yield from self.sources["paths"]
            yield from (path for path, _ in self.sources["listed"])
            yield from map(_shown, self.sources["urls"])

    def _shown_settings(self) -> dict[str, Any]:
        return self.settings | {name: (self.sources or {}).get(name) for name in ("exclude", "links")}


def _plain_number(number: Any) -> float:
    """The numbers among the settings may be NumPy's."""
    value = number.item() if hasattr(number, "item") else number
    return value if isinstance(value, int) else float(value)


def _shown(location: str) -> str:
    return without_secrets(location) if protocol_of(location) else location


def _compress(storage: Storage, selection: Selection, _: int, codec: Any, **settings: Any) -> Planner:
    from shardpress.codecs.registry import get_codec
    from shardpress.operations.compress.files import plan_compress
    from shardpress.operations.compress.options import CompressOptions

    codec = get_codec(codec["name"], **codec["options"]) if isinstance(codec, dict) else codec
    options = CompressOptions.checked(codec=codec, **settings)
    options.method.bounds.refuse_names("files")
    return partial(plan_compress, selection, storage, options)


def _decompress(
    storage: Storage, _: None, umask: int, at: str | None, out: str, only: list[str], overwrite: bool, salvage: bool
) -> Planner:
    from shardpress.operations.restore.plan import RestorePlan

    return partial(RestorePlan, storage, at, out, Patterns(only), overwrite, salvage, umask)


def _verify(
    storage: Storage, selection: Selection | None, _: int, at: str | None, allow_trailing: bool = False
) -> Planner:
    from shardpress.operations.verify import VerifyPlan

    return partial(VerifyPlan, storage, at, selection, allow_trailing)


def _repair(storage: Storage, *_: object) -> Planner:
    from shardpress.operations.repair import RepairPlan

    return partial(RepairPlan, storage)


def _forget(
    storage: Storage,
    *_: object,
    names: list[str],
    keep_last: int | None,
    erase: bool,
    dry_run: bool,
    across_sources: bool = False,
) -> Planner:
    from shardpress.operations.snapshot.pruning import ForgetPlan

    return partial(ForgetPlan, storage, names, keep_last, across_sources, erase, dry_run)


def _remove(storage: Storage, *_: object, names: list[str], dry_run: bool) -> Planner:
    from shardpress.operations.snapshot.pruning import RemovePlan
    from shardpress.operations.snapshot.removal import Removal

    return partial(RemovePlan, storage, Removal(names), dry_run)


def _diff(storage: Storage, *_: object, old: str, new: str) -> Planner:
    from shardpress.operations.snapshot.diff import DiffPlan

    return partial(DiffPlan, storage, old, new)


_PLANNERS: dict[str, Callable[..., Planner]] = {
    "compress": _compress,
    "decompress": _decompress,
    "verify": _verify,
    "repair": _repair,
    "forget": _forget,
    "remove": _remove,
    "diff": _diff,
}
