"""The names of a dataset's files. No other name is ever read or deleted."""

import re
import secrets
import zlib

FORMAT_VERSION = 1

ROOT = "manifest.json"
PAGES = "pages"
SHARDS = "shards"

NAMED_DIGEST_LENGTH = 32

_GENERATION = r"(?P<generation>[0-9]{1,18})"
_DIGEST = f"[0-9a-f]{{{NAMED_DIGEST_LENGTH}}}"
_SHARD_STEM = rf"(?P<stem>{SHARDS}/(?P<number>[0-9]{{9}})-{_GENERATION}-{_DIGEST})"

SHARD = re.compile(rf"{_SHARD_STEM}-[0-9a-f]{{12}}\.[a-z0-9]{{1,8}}")
INDEX = re.compile(rf"{_SHARD_STEM}\.idx")
PAGE = re.compile(rf"{PAGES}/(?:entries|shards)-{_GENERATION}-{_DIGEST}(?:\.copy)?\.json")
ROOT_COPY = re.compile(rf"{PAGES}/root-{_GENERATION}-{_DIGEST}\.json")
DRAFT = re.compile(rf"{PAGES}/(?:draft|revoked)-{_GENERATION}-{_DIGEST}")
MARKER = re.compile(rf"{PAGES}/unfinished-{_GENERATION}-(?P<place>[0-9a-f]{{8}})-[0-9a-f]{{16}}")
CLAIM = re.compile(rf"{PAGES}/claim-{_GENERATION}-[0-9]{{1,9}}")


def index_name(number: int, generation: int, work: str) -> str:
    return f"{SHARDS}/{number:09d}-{generation}-{work[:NAMED_DIGEST_LENGTH]}.idx"


def with_work(index: str, work: str) -> str:
    return f"{index.rpartition('-')[0]}-{work[:NAMED_DIGEST_LENGTH]}.idx"


def new_shard_name(index: str, suffix: str) -> str:
    return f"{index.removesuffix('.idx')}-{secrets.token_hex(6)}{suffix}"


def page_name(kind: str, generation: int, sha256: str) -> str:
    return f"{PAGES}/{kind}-{generation}-{sha256[:NAMED_DIGEST_LENGTH]}.json"


def root_copy_name(generation: int, sha256: str) -> str:
    return page_name("root", generation, sha256)


def page_copies(page: str) -> tuple[str, str]:
    return page, page.removesuffix(".json") + ".copy.json"


def new_draft_name(generation: int) -> str:
    return f"{PAGES}/draft-{generation}-{secrets.token_hex(NAMED_DIGEST_LENGTH // 2)}"


def root_draft_name(root_copy: str) -> str:
    """A commit renames this draft to the root. While it exists, the copy is of a root that was never committed."""
    return root_copy.replace("/root-", "/draft-").removesuffix(".json")


def revoked_name(draft: str) -> str:
    """What a rival renames a root's draft to, so that it can no longer be committed."""
    return draft.replace("/draft-", "/revoked-")


def marker_name(generation: int, location: str, mark: str) -> str:
    """It says that the shards of that generation which no root lists are an unfinished job's."""
    return f"{PAGES}/unfinished-{generation}-{_place_of(location)}-{mark}"


def _place_of(location: str) -> str:
    """It ties a marker to its folder, since a copy may keep the marker long after the job has finished."""
    return f"{zlib.crc32(location.encode(errors='surrogateescape')):08x}"


def claim_name(generation: int, turn: int) -> str:
    return f"{PAGES}/claim-{generation}-{turn}"


def work_of(name: str) -> str | None:
    """The part that the names of a shard and of its index share. None for any other file."""
    match = SHARD.fullmatch(name) or INDEX.fullmatch(name)
    return match["stem"] if match else None


def newest_root_copy(names: list[str]) -> str | None:
    """Among those that were committed. An older one, left by a crash during clean-up, is of another dataset."""
    drafts = {name: root_draft_name(name) for name in names if ROOT_COPY.fullmatch(name)}
    copies = [name for name, draft in drafts.items() if draft not in names and revoked_name(draft) not in names]
    return max(copies, key=lambda name: generation_of(name) or 0, default=None)


def unfinished_generations(names: list[str], location: str) -> set[int | None]:
    """Those that are marked here and were never committed. A commit leaves its claim but takes its draft."""
    markers = filter(None, map(MARKER.fullmatch, names))
    marked = {generation_of(marker[0]) for marker in markers if marker["place"] == _place_of(location)}
    claimed, drafted = (set(map(generation_of, filter(kind.fullmatch, names))) for kind in (CLAIM, DRAFT))
    return marked - (claimed - drafted)


def is_dataset_part(location: str, path: str) -> bool:
    """Both are real paths."""
    return f"{path}/".startswith((f"{location}/{ROOT}/", f"{location}/{PAGES}/", f"{location}/{SHARDS}/"))


def generation_of(name: str) -> int | None:
    """None for a name that is not of our patterns."""
    for pattern in (SHARD, INDEX, PAGE, ROOT_COPY, DRAFT, MARKER, CLAIM):
        if match := pattern.fullmatch(name):
            return int(match["generation"])
    return None
