"""The README's figures: one job for each task, beside the tool that people use for it."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.report.results import Result, table, times


class Headline(NamedTuple):
    job: str
    peer: str
    seconds: float
    peer_seconds: float
    size: float | None = None
    """Of what we write, as a share of the peer's."""


def _folders() -> Iterator[Headline]:
    result = Result.load("real-work-large")
    for job, name, peer in [
        ("compress a tree", "Compress a folder of 7.6 GB", "tar | zstd -T0"),
        ("restore a tree", "Restore it", "zstd -d | tar -x"),
        ("compress a tree, no GPU", "Compress it with no GPU", "tar | zstd -T0"),
    ]:
        row = result.one(job=job)
        size = row["stored_nbytes"] / row["peer_stored_nbytes"] if "stored_nbytes" in row else None
        yield Headline(name, peer, row["seconds"], row["peer_seconds"], size)


def _snapshots() -> Iterator[Headline]:
    for job, name in {"first snapshot": "Its first snapshot", "night 1": "The next, with 1% changed"}.items():
        row = Result.load("snapshots").one(job=f"a tree: {job}")
        size = row["ours_added_nbytes"] / row["restic_added_nbytes"]
        yield Headline(name, "restic", row["ours_seconds"], row["restic_seconds"], size)


def _streams() -> Iterator[Headline]:
    result = Result.load("streams")
    gigabytes, one, folder = result.facts["gib"] * 2**30 / 1e9, result.one(file="fastq.pigz"), result.one(file="folder")
    seconds = (gigabytes / one[key] for key in ("decompress command", "rapidgzip to a file"))
    yield Headline("Decompress a .gz that holds 2 GiB", "rapidgzip", *seconds)
    seconds = (gigabytes / folder[key] for key in ("unpack command", "pipe"))
    yield Headline("Recompress 16 of those, for each", "rapidgzip | zstd -T0", *seconds)


def _checkpoints() -> Iterator[Headline]:
    result = Result.load("checkpoints")
    for job, name in {"save": "Save 4 GiB of weights from the GPU", "load": "Load them into it"}.items():
        ours, theirs = (result.one(job=job, by=by) for by in ("auto", "safetensors"))
        seconds = (result.facts["nbytes"] / 1e9 / row["gbps"] for row in (ours, theirs))
        yield Headline(name, "safetensors", *seconds, ours["percent"] / 100 if "percent" in ours else None)


def every_headline() -> list[Headline]:
    return [*_folders(), *_snapshots(), *_streams(), *_checkpoints()]


def headlines() -> str:
    def cells(line: Headline) -> list[str]:
        peer, size = line.peer.replace("|", "\\|"), f"{line.size:.0%}" if line.size else ""
        lead = times(line.peer_seconds / line.seconds)
        return [line.job, f"{line.seconds:.2f}", f"`{peer}`", f"{line.peer_seconds:.2f}", lead, size]

    return table(["Job", "Seconds", "Peer", "Its seconds", "Our speed", "Our size"], map(cells, every_headline()))


TABLES = {"headlines": headlines}
