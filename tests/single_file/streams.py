"""Long streams through the kernels, in small steps and in exact allocations. As a program, it damages them:

compute-sanitizer --report-api-errors no python -m tests.single_file.streams gpu --count 3000
"""

import argparse
import gzip
import io
import math
import struct
import zlib
from collections import Counter
from typing import NamedTuple

import lz4.frame
import numpy as np
import zstandard

import shardpress as sp
from shardpress.cuda.device import HOST
from shardpress.engine.lane import Lane
from shardpress.engine.memory import Budget
from shardpress.operations.single_file.decoding import Decoding
from shardpress.operations.single_file.reading import open_reader
from shardpress.storage.files import Input
from tests.support import backends, samples
from tests.support.formats.deflate_writer import random_stream
from tests.support.formats.zstd_random import RandomFrames
from tests.support.mutation import mutate


def stream_everything(patch):
    """Offer frames of any size to the kernels. `patch` takes a dotted name and a value."""
    for name in ("reader.OFFERED_NBYTES", "zstd.LONGEST_RECORD_NBYTES"):
        patch(f"shardpress.formats.single_file.readers.{name}", 0)


def take_small_steps(patch, nbytes=1500, blocks=2):
    patch("shardpress.engine.steps.Steps._fitted", lambda steps, _: steps._least_input)
    for name, value in {
        "gzip.LEAST_INPUT_NBYTES": nbytes,
        "zstd.MOST_BLOCKS": blocks,
        "lz4.MOST_BLOCKS": blocks,
    }.items():
        patch(f"shardpress.formats.single_file.streams.{name}", value)


class _InMemory(Input):
    def __init__(self, stored):
        self.name, self._file = "stored.gz", io.BytesIO(stored)

    def read_into(self, buffer):
        return self._file.readinto(buffer)


class _ExactLane(Lane):
    """Each buffer of a step ends where it is asked to, so that a sanitizer sees a stray access."""

    def on_device(self, name, nbytes):
        if not name.startswith("step "):
            return super().on_device(name, nbytes)
        self.wait()
        vars(self)[name] = backends.in_exact_allocation(self.device, np.full(max(nbytes, 1), 0xCD, np.uint8))
        return vars(self)[name]


class Outcome(NamedTuple):
    content: bytes
    problem: str | None
    """Of damage, or of trailing bytes."""
    by_library: int


def decode(device, stored, batch_nbytes=256 << 10):
    lane = _ExactLane(device, budget := Budget(math.inf), budget)
    lane.batch_nbytes, lane.piece_nbytes = batch_nbytes, batch_nbytes // 2
    lane.claim.begin(None, {budget: 0})
    pieces, decoding = [], None
    try:
        _, reader = open_reader(_InMemory(stored), 1)
        with device.activate(lane.stream):
            for piece in (decoding := Decoding(reader, set())).in_lane(lane, HOST):
                pieces.append(bytes(piece))
        problem = reader.doubt
    except (sp.DamageError, sp.UnsupportedError) as error:
        problem = str(error)
    return Outcome(b"".join(pieces), problem, decoding.streamed_size if decoding else 0)


def member(stream, content):
    return bytes.fromhex("1f8b0800 00000000 00ff") + stream + struct.pack("<II", zlib.crc32(content), len(content))


def deflated(content, level=6, *, strategy=0, memory=8, flush=None, every=1 << 30):
    compressor = zlib.compressobj(level, wbits=31, memLevel=memory, strategy=strategy)
    pieces = (content[at : at + every] for at in range(0, len(content), every))
    stream = b"".join(compressor.compress(piece) + (compressor.flush(flush) if flush else b"") for piece in pieces)
    return stream + compressor.flush()


def in_blocks(content, every, **options):
    """One Zstandard frame."""
    compressor = zstandard.ZstdCompressor(**options).compressobj()
    pieces = (content[at : at + every] for at in range(0, len(content), every))
    blocks = (compressor.compress(piece) + compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) for piece in pieces)
    return b"".join(blocks) + compressor.flush()


def linked(content, every=1 << 30, **options):
    """One LZ4 frame."""
    compressor = lz4.frame.LZ4FrameCompressor(block_linked=True, auto_flush=True, **options)
    head = compressor.begin()
    return (
        head
        + b"".join(compressor.compress(content[at:][:every]) for at in range(0, len(content), every))
        + compressor.flush()
    )


def sound_streams(codec):
    """Without checksums where the format allows, so that damage reaches the kernels' own checks."""
    contents = [*samples.chunks_of([3000]), samples.mixed(9000)]
    if codec == "gzip":
        made = [deflated(content, memory=1) + gzip.compress(content[:99], mtime=0) for content in contents]
        return made + [member(*random_stream(seed)) for seed in range(20)]
    if codec == "zstd":
        return [in_blocks(content, 1000) for content in contents] + [RandomFrames(seed).case()[0] for seed in range(20)]
    return [linked(content, every) for content in contents for every in (500, 5000)]


def run(codec, device, count):
    """Whatever both the kernels and the library take must give the same bytes, and gzip the same verdict."""
    rng, outcomes, streams = np.random.default_rng(count), Counter(), sound_streams(codec)
    for pick in rng.integers(len(streams), size=count).tolist():
        stored = streams[pick][:7] + mutate(rng, streams[pick][7:], streams)
        ours, theirs = decode(device, stored), decode(HOST, stored)
        outcomes["refused" if ours.problem else "decoded"] += 1
        assert ours.problem or theirs.problem or ours.content == theirs.content, stored.hex()
        assert codec != "gzip" or bool(ours.problem) == bool(theirs.problem), stored.hex()
    assert outcomes["refused"] > count // 4 and (outcomes["decoded"] > count // 50 or codec == "gzip"), outcomes
    return outcomes


def main():
    import pytest

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["emulator", "gpu"])
    parser.add_argument("--count", type=int, default=3000)
    options, patch = parser.parse_args(), pytest.MonkeyPatch().setattr
    stream_everything(patch)
    take_small_steps(patch, 4000, 4)
    for codec in ("gzip", "zstd", "lz4"):
        print(codec, dict(run(codec, backends.device_named(options.backend), options.count)))


if __name__ == "__main__":
    main()
