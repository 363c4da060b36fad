"""HDF5's Fletcher-32, which ends a chunk."""

from pathlib import Path

import numpy as np

from shardpress.codecs.batch import Batch
from shardpress.cuda.device import Kernel
from shardpress.native.steps import codecs_library, for_each

_CHECK = Kernel(Path(__file__).with_suffix(".cu"), "fletcher32_check", threads=256)


def keep_if_fletcher32_holds(chunks: Batch, kept: Batch, dropped_nbytes: int) -> None:
    """Give `kept` each chunk's range less so many bytes at its end, or an empty one if its checksum is wrong."""
    if chunks._device.runs_kernels:
        chunks._device.launch(_CHECK, len(chunks), [*chunks._arguments(), *kept._arguments(), dropped_nbytes])
    else:
        holds = for_each("fletcher32_holds", len(chunks), chunks._addresses(), chunks.sizes, library=codecs_library())
        kept.offsets[:], kept.sizes[:] = chunks.offsets, np.where(holds, chunks.sizes - dropped_nbytes, 0)
