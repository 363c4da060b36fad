"""Recognising what a producer that failed leaves in a pipe: nothing, or a tar archive of nothing, compressed or not."""

import bz2
import gzip
import io
import lzma
from contextlib import suppress

import lz4.frame
import zstandard

TAR_BLOCK_NBYTES = 512


def emptiness_of(data: bytes, longest_nbytes: int) -> str | None:
    """The end of a sentence about a whole input, or None if it has content."""
    for opener in (lambda file: file, gzip.open, bz2.open, lzma.open, zstandard.open, lz4.frame.open):
        with suppress(Exception):  # each library refuses the others' formats in its own way
            content = opener(io.BytesIO(data)).read(longest_nbytes + 1)
            blocks, rest = divmod(len(content), TAR_BLOCK_NBYTES)
            if not content:
                return "was empty"
            if blocks >= 2 and not rest and len(content) <= longest_nbytes and not any(content):
                return "was an empty tar archive"
    return None
