"""The formats for numbers in Numba, written from their format page and not from the kernels.

Items and latents are `uint64` whatever their width, so that one compilation serves all. Numba takes a plain integer for
signed, and compares it with a `uint64` as floats: hence `u64(...)` around constants.
"""
