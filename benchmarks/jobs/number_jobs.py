"""Time compressing files of numbers in this process: with zstd, with each codec for numbers, and with `auto`.

A suffix such as .f32 gives the sample's dtype. The method is that of `benchmarks.end_to_end`.
"""

import tempfile
from functools import partial
from pathlib import Path

import shardpress as sp
from benchmarks.common import GIB, item_type_in_name, publish, read_sample
from benchmarks.end_to_end import (
    COPY_ONLY,
    Contenders,
    Plain,
    option_parser,
    race,
    remove,
    source_nbytes,
    write_sources,
)


def main() -> None:
    parser = option_parser(__doc__, room="twice", rounds=3)
    options = parser.parse_args()
    if not (item := item_type_in_name(options.sample)):
        parser.error("the sample's suffix is no dtype")
    nbytes = source_nbytes(options.gib)
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        source, out = Path(folder, "source"), Path(folder, "out")
        files = write_sources(read_sample(options.sample, GIB), source, nbytes)
        compress = partial(sp.compress, source, out, workers=0)
        contenders: Contenders = {
            "zstd": compress,
            **{name: partial(compress, codec=name, dtype=item.name) for name in ("ans", "bitpack", "cascaded", "auto")},
            "auto, no dtype": partial(compress, codec="auto"),
        }
        report = compress(codec="auto", dtype=item.name).report
        contenders[COPY_ONLY] = partial(Plain().copy, files, out, 1 / report.ratio)
        remove(out)
        rows = race("compress", contenders, out, nbytes, options.rounds)
    publish(f"{options.gib} GiB in {options.dir} on {report.devices}", rows, options.json, gib=options.gib)


if __name__ == "__main__":
    main()
