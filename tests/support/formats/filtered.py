"""The filters as docs/format-numbers.md describes them, slowly, and with nothing of the product's."""

import numpy as np

ITEMS_PER_GROUP = {"shuffle": 1, "bitshuffle": 8, "delta": 1}


def filtered(chunk, name, dtype="u1", phase=0):
    """`dtype` is NumPy's."""
    dtype = np.dtype(dtype)
    count = max(len(chunk) - phase, 0) // dtype.itemsize // ITEMS_PER_GROUP[name] * ITEMS_PER_GROUP[name]
    end = phase + count * dtype.itemsize
    items = np.frombuffer(chunk[phase:end], np.uint8).reshape(count, dtype.itemsize)
    if name == "shuffle":
        middle = items.T.tobytes()
    elif name == "bitshuffle":
        middle = np.packbits(np.unpackbits(items, axis=1, bitorder="little").T.ravel(), bitorder="little").tobytes()
    else:
        middle = _differences(chunk[phase:end], dtype.itemsize, "big" if dtype.byteorder == ">" else "little")
    return chunk[:phase] + middle + chunk[end:]


def _differences(data, nbytes, order):
    values = [int.from_bytes(data[at : at + nbytes], order) for at in range(0, len(data), nbytes)]
    pairs = zip(values, [0, *values], strict=False)
    return b"".join(((value - before) % 256**nbytes).to_bytes(nbytes, order) for value, before in pairs)
