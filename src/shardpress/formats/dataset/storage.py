"""A dataset's folder on any file system, and the steps of its commit protocol."""

import itertools
from functools import partial

from shardpress.errors import DamageError
from shardpress.formats.dataset import layout
from shardpress.retry import warn
from shardpress.storage.filesystem import MissingFileError
from shardpress.storage.folder import Folder
from shardpress.storage.local import LocalFileSystem
from shardpress.storage.paths import PathLike
from shardpress.storage.remote import filesystem_at
from shardpress.storage.remote.options import StorageOptions


class Storage(Folder):
    """A `DamageError` from opening or reading a file here says what is wrong, but not with which file."""

    @property
    def location(self) -> str:
        return self.filesystem.shown

    def is_folder(self) -> bool | None:
        """Tell whether `location` is a folder, or return None if nothing is there."""
        if not self.filesystem.has_folders:
            return True
        stat = self.filesystem.stat(self.filesystem.root)
        return stat.is_folder if stat else None

    def read_whole(self, name: str, max_nbytes: int) -> bytes:
        """Read one version of the whole file, even while it is replaced."""
        if (data := self.filesystem.read(self.path_of(name), 0, max_nbytes + 1)) is None:
            raise MissingFileError("it is missing")
        if len(data) > max_nbytes:
            raise DamageError(f"it is longer than {max_nbytes} bytes")
        return data

    def peek(self, name: str, max_nbytes: int) -> bytes | None:
        """Read a file. Return None if it is missing, and no bytes if it cannot be what is expected there."""
        try:
            return self.read_whole(name, max_nbytes)
        except DamageError as error:
            return None if isinstance(error, MissingFileError) else b""

    def strict(self) -> "Storage":
        """Return a copy that never takes a failed read for damage, lest a writer replace a file that others rely on."""
        return Storage(self.filesystem.skipping_bad_sectors(False))

    def files_of_batch(self, batch: str) -> list[str]:
        """List a batch's files, but for its rewrites of others' shards, whose names start like the originals'."""
        names = itertools.chain(*self.in_any_order(partial(self.names_in, prefix=batch), layout.FOLDERS))
        return [name for name in names if layout.batch_of(name) == batch]  # not another job's rewrites of them

    def all_files(self) -> list[str]:
        """List the shards before the markers, so that the marker of any unfinished shard that is seen is seen too."""
        shards, pages = self.in_any_order(self.names_in, (layout.SHARDS, layout.PAGES))
        return [*shards, *pages, *self.names_in(layout.COMMITS)]

    def replace(self, name: str, data: bytes, batch: str = "") -> None:
        self.filesystem.write(self.path_of(name), data, self.path_of(layout.new_draft_name(batch)))

    def create(self, name: str, data: bytes) -> None:
        """Write a file whose name nobody else uses, and which nobody reads before this returns."""
        with self.filesystem.create(self.path_of(name)) as write:
            write(data)

    def mark(self, name: str) -> None:
        """Create an empty file, which an earlier attempt may have left. S3 replaces that without being asked."""
        if not self.filesystem.is_distant:
            self.delete(name)
        self.create(name, b"")

    def create_exclusively(self, name: str, data: bytes, batch: str = "") -> None:
        self.filesystem.write_if_absent(self.path_of(name), data, self.path_of(layout.new_draft_name(batch)))

    def claim(self, generation: int, draft: str) -> None:
        """Keep every rival that came earlier from promoting its root. Conditional writes need no such step.

        An exclusive create orders the jobs even where `flock` is local to a node. A job that is not first cannot tell
        whether the earlier ones are dead or slow. So it renames their drafts, and each of them has either committed
        already, which `promote` then sees, or never will.
        """
        if not isinstance(filesystem := self.filesystem, LocalFileSystem):
            return
        for turn in itertools.count():
            if filesystem.create_empty(self.path_of(layout.claim_name(generation, turn))):
                break
        copies = filter(layout.ROOT_COPY.fullmatch, self.names_in(layout.COMMITS) if turn else [])
        for rival in set(map(layout.root_draft_name, copies)) - {draft}:
            filesystem.rename(self.path_of(rival), self.path_of(layout.revoked_name(rival)))

    def promote(self, draft: str, name: str, expected: bytes | None, max_nbytes: int, batch: str = "") -> bool:
        """Give a draft that name, if `peek` still finds what was expected there. Call it while holding the lock."""
        filesystem, path = self.filesystem, self.path_of(name)
        if isinstance(filesystem, LocalFileSystem):  # the rename fails if a rival has revoked the draft
            return self.peek(name, max_nbytes) == expected and filesystem.rename(self.path_of(draft), path)
        if (data := self.peek(draft, max_nbytes)) is None:  # another job has committed, and cleaned up
            return False
        write_if_version = filesystem.conditional_write(self.path_of(draft), data)
        # This comes after the test, which also fails if another job has committed and deleted the draft.
        found, version = filesystem.read_with_version(path, max_nbytes + 1)
        if (b"" if found and len(found) > max_nbytes else found) != expected:  # as `peek` has it
            return False
        if not write_if_version:
            warn(f"{self.location!r} has no conditional writes, so only one job at a time may write it")
            self.replace(name, data, batch)
        else:
            was_accepted = write_if_version(path, data, version)
            # A write that was sent twice is refused the second time.
            if not (was_accepted or self.peek(name, max_nbytes) == data):
                return False
        self.delete(draft)
        return True


def storage_at(location: PathLike, options: StorageOptions | None = None, umask: int | None = None) -> Storage:
    """Open a dataset's folder. A bad sector there is damage like any other, which the checksums find."""
    return Storage(filesystem_at(location, options or StorageOptions(), umask).skipping_bad_sectors())
