"""The names of a dataset's files. No other name is ever read or deleted.

The files that a job writes are a *batch*, and carry its name. A dataset may also hold files of format version 1.
"""

import re
import secrets
import zlib

FORMAT_VERSION = 2

ROOT = "manifest.json"
FOLDERS = SHARDS, PAGES, COMMITS = "shards", "pages", "commits"

NAMED_DIGEST_LENGTH, TAG_LENGTH = 32, 16

_GENERATION = r"(?P<generation>[0-9]{1,18})"
_DIGEST = f"[0-9a-f]{{{NAMED_DIGEST_LENGTH}}}"
_BATCH = f"g[0-9]{{9,18}}-[0-9a-f]{{{TAG_LENGTH}}}"
_ORDER = f"(?:{_BATCH}-)?[0-9]{{9}}"
_SHARD_STEM = rf"(?P<stem>{SHARDS}/(?P<order>{_ORDER})-(?:{_ORDER}-|[0-9]{{1,18}}-)?{_DIGEST})"

BATCH = re.compile(_BATCH)
SHARD = re.compile(rf"{_SHARD_STEM}-[0-9a-f]{{12}}\.[a-z0-9]{{1,8}}")
INDEX = re.compile(rf"{_SHARD_STEM}\.idx")
PAGE = re.compile(rf"{PAGES}/(?:{_BATCH}-)?(?P<kind>[a-z]+)-(?:[0-9]{{1,18}}-)?{_DIGEST}(?:\.copy)?\.(?:json|zst|bin)")
DRAFT = re.compile(rf"(?:{COMMITS}/{_BATCH}-draft|{PAGES}/draft-[0-9]{{1,18}})-{_DIGEST}")
ROOT_COPY = re.compile(rf"(?:{COMMITS}|{PAGES})/root-{_GENERATION}-{_DIGEST}\.json")
ROOT_DRAFT = re.compile(rf"{COMMITS}/(?:draft|revoked)-{_GENERATION}-{_DIGEST}")
CLAIM = re.compile(rf"{COMMITS}/claim-{_GENERATION}-[0-9]{{1,9}}")
MARKER = re.compile(rf"{COMMITS}/{_BATCH}-job-(?P<place>[0-9a-f]{{8}})-[0-9a-f]{{8}}-(?P<driver>[0-9a-z.]{{1,64}})")
_OURS = (SHARD, INDEX, PAGE, DRAFT, ROOT_COPY, ROOT_DRAFT, CLAIM, MARKER)


def batch_name(generation: int, tag: str = "") -> str:
    """Name a batch, at random if it has no tag. The letter sorts its shards after those of format version 1."""
    return f"g{generation:09d}-{(tag or secrets.token_hex(TAG_LENGTH))[:TAG_LENGTH]}"


def batch_of(name: str) -> str:
    """Return the batch of one of our files, if it has one. A rewritten shard has its original's too, in front."""
    return str(["", *BATCH.findall(name)][-1])


def index_name(batch: str, number: int, work: str = "", *, like: str = "") -> str:
    """Name an index, at random if no digest of its `work` is given. With `like` it sorts in that shard's place."""
    order = f"{match['order']}-" if (match := SHARD.fullmatch(like)) else ""
    work = work or secrets.token_hex(NAMED_DIGEST_LENGTH)
    return f"{SHARDS}/{order}{batch}-{number:09d}-{work[:NAMED_DIGEST_LENGTH]}.idx"


def with_work(index: str, work: str) -> str:
    return f"{index.rpartition('-')[0]}-{work[:NAMED_DIGEST_LENGTH]}.idx"


def new_shard_name(index: str, suffix: str) -> str:
    return f"{index.removesuffix('.idx')}-{secrets.token_hex(6)}{suffix}"


def work_of(name: str) -> str | None:
    """Return the part that the names of a shard and of its index share, or None for any other file."""
    match = SHARD.fullmatch(name) or INDEX.fullmatch(name)
    return match["stem"] if match else None


def page_name(batch: str, kind: str, sha256: str, suffix: str) -> str:
    return f"{PAGES}/{batch}-{kind}-{sha256[:NAMED_DIGEST_LENGTH]}{suffix}"


def page_copies(page: str) -> tuple[str, str]:
    stem, _, suffix = page.replace(".copy.", ".").rpartition(".")
    return f"{stem}.{suffix}", f"{stem}.copy.{suffix}"


def new_draft_name(batch: str = "") -> str:
    """A repair has no batch. Its drafts lie among the pages, since version 1 has no folder of commits."""
    stem = f"{COMMITS}/{batch}-draft" if batch else f"{PAGES}/draft-0"
    return f"{stem}-{secrets.token_hex(NAMED_DIGEST_LENGTH // 2)}"


def receipt_name(batch: str, number: int) -> str:
    return f"{COMMITS}/{batch}-draft-{number:0{NAMED_DIGEST_LENGTH}x}"


def root_copy_name(generation: int, sha256: str, version: int = FORMAT_VERSION) -> str:
    return f"{PAGES if version == 1 else COMMITS}/root-{generation}-{sha256[:NAMED_DIGEST_LENGTH]}.json"


def root_draft_name(root_copy: str) -> str:
    """Name the draft that a commit renames to the root. While it exists, the copy's root was never committed."""
    return root_copy.replace("/root-", "/draft-").removesuffix(".json")


def revoked_name(draft: str) -> str:
    """Return the name that a rival gives a root's draft, so that it can no longer be committed."""
    return draft.replace("/draft-", "/revoked-")


def claim_name(generation: int, turn: int) -> str:
    return f"{COMMITS}/claim-{generation}-{turn}"


def marker_name(batch: str, location: str, job_id: str, driver: str) -> str:
    """Name the file which says that a batch is an unfinished job's, and which process drives that job."""
    return f"{COMMITS}/{batch}-job-{place_of(location)}-{zlib.crc32(job_id.encode()):08x}-{driver}"


def place_of(location: str) -> str:
    """Hash a location, to tie a marker to its folder. A copy may keep the marker long after the job has finished."""
    return f"{zlib.crc32(location.encode(errors='surrogateescape')):08x}"


def newest_root_copy(names: list[str]) -> str | None:
    """Find the copy of the newest committed root. An older one, left by a crash in clean-up, is another dataset's."""
    drafts = {name: root_draft_name(name) for name in names if ROOT_COPY.fullmatch(name)}
    copies = [name for name, draft in drafts.items() if draft not in names and revoked_name(draft) not in names]
    return max(copies, key=generation_of, default=None)


def unfinished_batches(names: list[str], location: str) -> set[str]:
    """Return the batches that are marked in a folder without a root, or none if a commit has taken its draft."""
    if any(map(CLAIM.fullmatch, names)) and not any(map(ROOT_DRAFT.fullmatch, names)):
        return set()
    markers = filter(None, map(MARKER.fullmatch, names))
    return {batch_of(marker[0]) for marker in markers if marker["place"] == place_of(location)}


def is_dataset_part(location: str, path: str) -> bool:
    """Tell whether a real path is one of the files of the dataset at a real location."""
    return f"{path}/".startswith(tuple(f"{location}/{name}/" for name in (ROOT, *FOLDERS)))


def is_ours(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in _OURS)


def generation_of(name: str | None) -> int:
    """Return the generation of a root's copy, draft or claim, and 0 for any other name."""
    matches = (pattern.fullmatch(name or "") for pattern in (ROOT_COPY, ROOT_DRAFT, CLAIM))
    return next((int(match["generation"]) for match in matches if match), 0)
