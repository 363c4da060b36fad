"""Editing a dataset without spoiling its checksums."""

import hashlib
import json
import struct

from shardpress.formats.dataset.root import seal

ODD_VALUES = [None, -1, 1 << 62, 1 << 200, 1.5, True, "", "../x", "\ud800", [], [[]], {}, {"a": 1}]


class Forgery:
    """The dataset's JSON, to edit and then to store again with fresh checksums."""

    def __init__(self, dest):
        self.dest = dest
        self.root = json.loads((dest / "manifest.json").read_bytes())
        del self.root["sha256"]
        self.pages = {kind: dest / self.root[f"{kind}_pages"][0]["file"] for kind in ("entry", "shard")}
        self.entries, self.shards = (json.loads(path.read_bytes()) for path in self.pages.values())
        self.index_path = dest / self.shards["index_file"][0]
        data = self.index_path.read_bytes()
        header_end = 16 + struct.unpack_from("<I", data, 8)[0]
        self.index, self.table = json.loads(data[16:header_end]), data[header_end:-32]
        self._stale = {self.shards["index_sha256"][0]: "index"}
        self._stale |= {self.root[f"{kind}_pages"][0]["sha256"]: kind for kind in self.pages}

    def store(self):
        digests = {}

        def text_of(value):
            text = json.dumps(value)
            for stale, part in self._stale.items():
                text = text.replace(stale, digests.get(part, stale))
            return text.encode()

        header = text_of(self.index)
        index = b"SHRDPIDX" + struct.pack("<II", len(header), len(self.table) // 16) + header + self.table
        self.index_path.write_bytes(index + hashlib.sha256(index).digest())
        digests["index"] = hashlib.sha256(self.index_path.read_bytes()).hexdigest()
        for (kind, path), page in zip(self.pages.items(), (self.entries, self.shards), strict=True):
            for name in (path, path.with_suffix(".copy.json")):
                name.write_bytes(text_of(page))
            digests[kind] = hashlib.sha256(text_of(page)).hexdigest()
        for path in self.dest.glob("pages/root-*"):
            path.unlink()
        (self.dest / "manifest.json").write_bytes(seal(text_of(self.root)[1:]))
