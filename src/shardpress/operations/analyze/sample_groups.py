"""Sorting files into a few groups that are likely to compress alike, and reading a sample of each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardpress.codecs.numeric.item_types import ITEM_TYPES
from shardpress.cuda.device import HostBytes
from shardpress.engine.auto.sampling import gather, segments
from shardpress.engine.auto.screening import WIDEST
from shardpress.formats.extents import Extent, split
from shardpress.sizes import KIB, MIB
from shardpress.sources.contents import Content
from shardpress.sources.files import SourceReader

MAX_GROUPS = 8
LEAST_SHARE = 0.01  # of all the bytes, for a group of its own
SAMPLE_NBYTES = 8 * MIB
SEGMENT_NBYTES = 128 * KIB
OTHER_FILES = "other files"


@dataclass(frozen=True)
class Group:
    name: str
    dtype: str | None
    files: Sequence[Content]

    @property
    def nbytes(self) -> int:
        return sum(content.source.size for content in self.files)

    def read_sample(self, chunk_size: int, least_segments: int = 1) -> HostBytes:
        """Read segments of whole chunks from all over the files. A typed file gives only its items."""
        extents, end = [], 0
        item_nbytes = ITEM_TYPES[self.dtype].nbytes if self.dtype else 1
        for source, _, offset, *_ in self.files:
            items_nbytes = (source.size - offset) // item_nbytes * item_nbytes
            skipped, nbytes = (offset, items_nbytes) if items_nbytes else (0, source.size)
            extents.append(Extent(end, end + nbytes, (source, skipped)))
            end += nbytes

        segment_nbytes = max(SEGMENT_NBYTES // chunk_size, 1) * chunk_size // WIDEST * WIDEST
        parts = segments(end, segment_nbytes, max(SAMPLE_NBYTES // segment_nbytes, least_segments))
        sample = np.empty(sum(map(len, parts)), np.uint8)

        def fill_at(start: int, buffer: HostBytes) -> None:
            reader.read((source, skipped + at, part) for (source, skipped), at, part in split(extents, start, buffer))

        with SourceReader() as reader:
            gather(parts, fill_at, sample)
            reader.finish()
        return sample


def groups_of(files: Sequence[Content]) -> list[Group]:
    """Group files by dtype, or else by suffix. The largest group comes first, and the small ones are joined."""
    alike: dict[tuple[str, str | None], list[Content]] = {}
    for content in files:
        suffix = content.source.suffix
        name = f"{content.dtype} files" if content.dtype else f"*{suffix}" if suffix else "files without a suffix"
        alike.setdefault((name, content.dtype), []).append(content)
    groups = sorted((Group(*key, members) for key, members in alike.items()), key=lambda group: -group.nbytes)
    least_nbytes = LEAST_SHARE * sum(group.nbytes for group in groups)
    kept = max(sum(group.nbytes >= least_nbytes for group in groups[: MAX_GROUPS - 1]), 1)
    if len(groups) <= kept + 1:
        return groups
    return [*groups[:kept], Group(OTHER_FILES, None, [file for group in groups[kept:] for file in group.files])]
