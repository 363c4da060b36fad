"""Comparing lossy data with its source."""

import numpy as np

from shardpress.codecs.bitpack import Bitpack
from shardpress.codecs.numeric.item_types import floats_of
from shardpress.cuda.device import HostBytes

STEP_ITEMS = 1 << 16  # bounds the temporary arrays


def erase_allowed_errors(codec: Bitpack, original: HostBytes, decoded: HostBytes) -> None:
    """Give `original` the decoded bytes wherever the codec may have made that change. Both begin at a chunk's start."""
    item = codec._item
    end = original.size - max(original.size - codec.phase, 0) % item.nbytes
    integers = f"{'>' if item.is_big_endian else '<'}u{item.nbytes}"
    all_before, all_after = (data[codec.phase : end].view(integers) for data in (original, decoded))
    magnitude_mask, fill_values = (1 << 8 * item.nbytes - 1) - 1, np.array(codec._loss.kept, integers)
    for first in range(0, all_before.size, STEP_ITEMS):
        before, after = all_before[first : first + STEP_ITEMS], all_after[first : first + STEP_ITEMS]
        with np.errstate(all="ignore"):
            values, restored = (floats_of(bits, item).astype(np.float64) for bits in (before, after))
            bound = codec.error_bound or np.abs(values) * (codec.relative_error or 0.0)
            is_allowed = np.isfinite(values) & (np.abs(restored - values) <= bound)
            is_allowed &= (restored != codec._loss.avoided) | (restored == values)
        np.copyto(before, after, where=is_allowed & ~np.isin(before & magnitude_mask, fill_values))
