"""A reader of datasets that follows docs/format.md, and uses no code of ours."""

import gzip
import hashlib
import json
import struct
import zlib
from pathlib import Path

import cramjam
import numpy as np
import zstandard

STOCK_DECODERS = {
    "bgzf": gzip.decompress,
    "snappy-frames": cramjam.snappy.decompress,
    "lz4-frame": cramjam.lz4.decompress,
    "zstd-frames": lambda shard: zstandard.ZstdDecompressor().stream_reader(shard, read_across_frames=True).read(),
}
LEAST_PIECE, LARGEST_PIECE = 32 << 10, 2 << 20


class Reader:
    def __init__(self, dest):
        self.dest = Path(dest)
        text = (self.dest / "manifest.json").read_bytes()
        self.root = json.loads(text)
        assert hashlib.sha256(text[77:]).hexdigest() == self.root["sha256"]

    def checked(self, name, sha256):
        data = (self.dest / name).read_bytes()
        assert hashlib.sha256(data).hexdigest() == sha256
        return data

    def page(self, reference):
        data, suffix = self.checked(reference["file"], reference["sha256"]), Path(reference["file"]).suffix
        return data if suffix == ".bin" else json.loads(zstandard.decompress(data) if suffix == ".zst" else data)

    def walk(self, references):
        """Yields each reference of a tree with its page, after those below it."""
        for reference in references:
            page = self.page(reference)
            if reference.get("depth"):
                yield from self.walk(page["pages"])
            yield reference, page

    def leaves(self, references):
        return [(reference, page) for reference, page in self.walk(references) if not reference.get("depth")]

    def snapshots(self):
        if self.root["version"] == 1:
            return [{"name": "initial", "entry_pages": self.root["entry_pages"]}]
        earlier = [row for _, page in self.leaves(self.root["snapshot_pages"]) for row in page["snapshots"]]
        return [*earlier, self.root["latest"]]

    def shards(self):
        for reference, page in self.leaves(self.root["shard_pages"]):
            for row in range(reference["rows"]):
                shard = {key: column[row] for key, column in page.items()}
                if reference["file"].endswith(".json"):
                    shard |= {"offset": reference["start"] + sum(page["size"][:row]), "erased": []}
                yield shard

    def decoded(self, shard):
        index, stored = (
            self.checked(shard["index_file"], shard["index_sha256"]),
            (self.dest / shard["file"]).read_bytes(),
        )
        magic, header_nbytes, count = struct.unpack_from("<8sII", index)
        assert (magic, index[-32:]) == (b"SHRDPIDX", hashlib.sha256(index[:-32]).digest())
        header = json.loads(index[16 : 16 + header_nbytes])
        table = np.frombuffer(index[16 + header_nbytes : -32], "<u4").reshape(4, count)
        rest = data = bytes(STOCK_DECODERS[header["recipe"]["container"]](stored))
        at = len(bytes.fromhex(header["head"]))
        for size, stored_size, checksum, stored_checksum in table.T.tolist():
            assert (zlib.crc32(rest[:size]), zlib.crc32(stored[at:][:stored_size])) == (checksum, stored_checksum)
            rest, at = rest[size:], at + stored_size
        assert (rest, stored[at:], len(data)) == (b"", bytes.fromhex(header["tail"]), shard["size"])
        return data

    def stream(self):
        """Returns a function that reads a range of the stream, all of which must be held."""
        end = self.root["size" if self.root["version"] == 1 else "end"]
        data, is_held = np.zeros(end, np.uint8), np.zeros(end, bool)
        for shard in self.shards():
            own = slice(shard["offset"], shard["offset"] + shard["size"])
            data[own], is_held[own] = np.frombuffer(self.decoded(shard), np.uint8), True
            for start, stop in pairs(shard["erased"]):
                is_held[own][start:stop] = False
        assert not data[~is_held].any()

        def read(size, offset):
            assert offset >= 0 and is_held[offset : offset + size].sum() == size
            return data[offset : offset + size].tobytes()

        return read

    def extents(self, snapshot):
        """Yields the name of each file, with the size and the offset of each of its extents."""
        for reference, page in self.leaves(snapshot["entry_pages"]):
            end = 0
            for row, (name, size) in enumerate(zip(page["name"], page["size"], strict=True)):
                extents = pairs(page.get("extents", {}).get(name) or [])
                if size and not extents:
                    offset = page["offset"][row] if reference["file"].endswith(".json") else end + page["gap"][row]
                    extents, end = [(size, offset)], offset + size
                if page["kind"][row] == "file":
                    yield name, extents

    def contents(self):
        """Returns the bytes of each file of each snapshot."""
        read = self.stream()
        return {
            snapshot["name"]: {
                name: b"".join(bytes(size) if offset == -1 else read(size, offset) for size, offset in extents)
                for name, extents in self.extents(snapshot)
            }
            for snapshot in self.snapshots()
        }

    def pieces(self):
        """Yields the hash, the size and the offset of each piece."""
        for reference, page in self.leaves(self.root["piece_pages"]):
            rows = reference["rows"]
            assert len(page) == 44 * rows
            for row in range(rows):
                digest = page[8 * row :][:8] + page[8 * rows + 24 * row :][:24]
                [offset] = struct.unpack_from("<q", page, 32 * rows + 8 * row)
                [size] = struct.unpack_from("<I", page, 40 * rows + 4 * row)
                yield digest, size, offset


def pairs(numbers):
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def cut(data):
    """Returns the pieces of the bytes between two edges."""
    gear = np.arange(1, 257, dtype=np.uint32)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        gear = (gear ^ gear >> shift) * np.uint32(factor)
    values, count = gear[np.frombuffer(data, np.uint8)], max(len(data) - 31, 0)
    hashes = sum(values[31 - k :][:count] << k for k in range(32))
    candidates = np.flatnonzero(hashes < 1 << 14) + 32
    cuts = candidates[(np.diff(candidates, prepend=0) >= LEAST_PIECE) & (candidates >= LEAST_PIECE + 32)].tolist()
    stretches = [data[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(data)], strict=True)]
    return [own[at : at + LARGEST_PIECE] for own in stretches for at in range(0, len(own), LARGEST_PIECE)]
