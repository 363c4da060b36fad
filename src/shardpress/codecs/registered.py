"""The list of codecs. It imports nothing, so the command's help can name them."""

# One line for each codec: its folder, and its class there. In lower case, the class is the codec's name.
_LINES = (
    "zstd:Zstd",
    "lz4:Lz4",
    "deflate:Gzip",
    "deflate:Deflate",
    "deflate:Zlib",
    "snappy:Snappy",
    "ans:Ans",
    "bitpack:Bitpack",
    "grid:Grid",
    "cascaded:Cascaded",
    "sparse24:Sparse24",
)
REGISTERED = {line.partition(":")[2].lower(): line for line in _LINES}
