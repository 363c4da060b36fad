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
    """Name the draft that a commit renames to the root. While it exists, the copy's root was never committed."""
    return root_copy.replace("/root-", "/draft-").removesuffix(".json")


def revoked_name(draft: str) -> str:
    """Return the name that a rival gives a root's draft, so that it can no longer be committed."""
    return draft.replace("/draft-", "/revoked-")


def marker_name(generation: int, location: str, mark: str) -> str:
    """Name the file which says that a generation's unlisted shards are an unfinished job's."""
    return f"{PAGES}/unfinished-{generation}-{_place_of(location)}-{mark}"


def _place_of(location: str) -> str:
    """Hash a location, to tie a marker to its folder. A copy may keep the marker long after the job has finished."""
    return f"{zlib.crc32(location.encode(errors='surrogateescape')):08x}"


def claim_name(generation: int, turn: int) -> str:
    return f"{PAGES}/claim-{generation}-{turn}"


def work_of(name: str) -> str | None:
    """Return the part that the names of a shard and of its index share, or None for any other file."""
    match = SHARD.fullmatch(name) or INDEX.fullmatch(name)
    return match["stem"] if match else None


def newest_root_copy(names: list[str]) -> str | None:
    """Find the copy of the newest committed root. An older one, left by a crash in clean-up, is another dataset's."""
    drafts = {name: root_draft_name(name) for name in names if ROOT_COPY.fullmatch(name)}
    copies = [name for name, draft in drafts.items() if draft not in names and revoked_name(draft) not in names]
    return max(copies, key=lambda name: generation_of(name) or 0, default=None)


def unfinished_generations(names: list[str], location: str) -> set[int | None]:
    """Find the generations that are marked here and never committed. A commit leaves its claim but takes its draft."""
    markers = filter(None, map(MARKER.fullmatch, names))
    marked = {generation_of(marker[0]) for marker in markers if marker["place"] == _place_of(location)}
    claimed, drafted = (set(map(generation_of, filter(kind.fullmatch, names))) for kind in (CLAIM, DRAFT))
    return marked - (claimed - drafted)


def is_dataset_part(location: str, path: str) -> bool:
    """Tell whether a real path is one of the files of the dataset at a real location."""
    return f"{path}/".startswith((f"{location}/{ROOT}/", f"{location}/{PAGES}/", f"{location}/{SHARDS}/"))


def generation_of(name: str) -> int | None:
    """Return the generation in a file's name, or None if the name is not of our patterns."""
    for pattern in (SHARD, INDEX, PAGE, ROOT_COPY, DRAFT, MARKER, CLAIM):
        if match := pattern.fullmatch(name):
            return int(match["generation"])
    return None
