"""The kernels and the C that cut data into pieces, hash those and copy them. It is no codec; see engine/pieces.py."""

from pathlib import Path

from shardpress.cuda.device import Kernel

# These mirror the kernels.
TILE_NBYTES = 32 << 10
VECTOR_NBYTES = 16
LEAF_NBYTES = 1 << 10
SLICE_NBYTES = 16 << 10

_FOLDER = Path(__file__).parent
FIND_CANDIDATES = Kernel(_FOLDER / "cut.cu", "find_candidates", threads=256, items_per_block=8)
HASH_LEAVES = Kernel(_FOLDER / "hash.cu", "hash_leaves", threads=128, items_per_block=128)
HASH_PARENTS = Kernel(_FOLDER / "hash.cu", "hash_parents", threads=128)
COPY_SLICES = Kernel(_FOLDER / "copy.cu", "copy_slices", threads=128, items_per_block=4)
