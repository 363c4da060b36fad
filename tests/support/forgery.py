"""Editing a dataset without spoiling its checksums."""

import hashlib
import json
import re
import struct

import zstandard

from shardpress.formats.dataset.root import seal
from tests.support.formats.specification import Reader

ODD_VALUES = [None, -1, 1 << 62, 1 << 200, 1.5, True, "", "../x", "\ud800", [], [[]], {}, {"a": 1}]


class Forgery:
    """The dataset's JSON, of either version, to edit and then to store again with fresh checksums.

    `pages` has every page by its file, with a leaf of pieces as its bytes. `entries` is the latest snapshot's first
    leaf, `shards` the first leaf of shards, and `index` the header of the first shard's.
    """

    def __init__(self, dest):
        reader = Reader(dest)
        self.dest, self.root, snapshots = dest, reader.root, reader.snapshots()
        del self.root["sha256"]
        trees = [snapshot["entry_pages"] for snapshot in snapshots]
        trees += [self.root.get(f"{kind}_pages", []) for kind in ("shard", "snapshot", "piece", "garbage")]
        found = [item for tree in trees for item in reader.walk(tree)]
        self.pages = {reference["file"]: page for reference, page in found}  # each comes after those that it names
        self._digests = {reference["file"]: reference["sha256"] for reference, _ in found}
        self.entries, self.shards = (
            self.pages[reader.leaves(tree)[0][0]["file"]]
            for tree in (snapshots[-1]["entry_pages"], self.root["shard_pages"])
        )
        self._index_file, self._index_digest = self.shards["index_file"][0], self.shards["index_sha256"][0]
        data = (dest / self._index_file).read_bytes()
        header_end = 16 + struct.unpack_from("<I", data, 8)[0]
        self.index, self.table = json.loads(data[16:header_end]), data[header_end:-32]

    def store(self):
        def text_of(value):
            return re.sub("[0-9a-f]{64}", lambda match: fresh.get(match[0], match[0]), json.dumps(value)).encode()

        header = json.dumps(self.index).encode()
        index = b"SHRDPIDX" + struct.pack("<II", len(header), len(self.table) // 16) + header + self.table
        (self.dest / self._index_file).write_bytes(index := index + hashlib.sha256(index).digest())
        fresh = {self._index_digest: hashlib.sha256(index).hexdigest()}
        for file, page in self.pages.items():
            path, data = self.dest / file, page if isinstance(page, bytes) else text_of(page)
            data = zstandard.compress(data) if path.suffix == ".zst" else data
            if data != path.read_bytes():
                path.write_bytes(data)
                path.with_suffix(f".copy{path.suffix}").write_bytes(data)
            fresh[self._digests[file]] = hashlib.sha256(data).hexdigest()
        for path in self.dest.glob("*/root-*"):
            path.unlink()
        (self.dest / "manifest.json").write_bytes(seal(text_of(self.root)[1:]))
