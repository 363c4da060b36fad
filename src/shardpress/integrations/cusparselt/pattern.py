"""Making sure that a matrix has the zeros that the tensor cores assume. cuSPARSELt would drop other items unasked."""

import numpy as np

from shardpress.arrays.view import View
from shardpress.codecs.sparse24.crowding import crowded_group, matrix_item_of, not_sparse
from shardpress.errors import UsageError

WHAT = "the sparse matrix"


def enforce_pattern(matrix: View, is_transposed: bool) -> None:
    """Check our own copy of the matrix, in C order, and make plain zeros of the negative ones that masking leaves."""
    item = matrix_item_of(matrix.dtype, WHAT)
    way = " along its columns, as its transpose must be" if is_transposed else ""
    if item.name == "float32":
        if pair := crowded_group(matrix, item, is_transposed=is_transposed, group_items=2):
            advice = "the tensor cores take float32 only as 1:2, so convert a 2:4 matrix to float16 or bfloat16"
            raise UsageError(f"{WHAT} is not 1:2 sparse{way}: the pair {pair} has no zero; {advice}")
    elif group := crowded_group(matrix, item, is_transposed=is_transposed):
        raise not_sparse(WHAT, group, way)
    if item.is_float:
        word = np.dtype(f"u{item.nbytes}")  # CuPy cannot compute with every small float
        words = matrix.flat_bytes().view(word)
        words *= words != word.type(1 << 8 * item.nbytes - 1)
