"""What a producer that failed leaves in a pipe: nothing, or a tar archive of no files, compressed or not."""

import bz2
import gzip
import io
import lzma
import tarfile
from contextlib import suppress

import lz4.frame
import zstandard


def emptiness_of(data: bytes, longest_nbytes: int) -> str | None:
    """Say how a whole input is empty, in words such as "was empty", or return None if it has content."""
    for opener in (lambda file: file, gzip.open, bz2.open, lzma.open, zstandard.open, lz4.frame.open):
        with suppress(Exception):  # each library refuses the others' formats in its own way
            content = opener(io.BytesIO(data)).read(longest_nbytes + 1)
            if not content:
                return "was empty"
            if len(content) <= longest_nbytes and _is_empty_tar(content):
                return "was an empty tar archive"
    return None


def _is_empty_tar(content: bytes) -> bool:
    """Tell whether it is a tar of at most folders and symlinks, as from an unmounted disk, and then only zeros."""
    if len(content) < 2 * tarfile.BLOCKSIZE or len(content) % tarfile.BLOCKSIZE:
        return False
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        return all(member.isdir() or member.issym() for member in archive) and not any(content[archive.offset :])
