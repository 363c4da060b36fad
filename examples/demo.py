"""Compress, verify and restore real files with the `shardpress` command: yours, or else the installed NumPy."""

import filecmp
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy


def shardpress(*arguments: object) -> None:
    words = list(map(str, arguments))
    print(f"\n$ shardpress {shlex.join(words)}", flush=True)
    if status := subprocess.run([sys.executable, "-m", "shardpress", *words]).returncode:
        sys.exit(status)


def main() -> None:
    source = Path(os.path.abspath(sys.argv[1])) if len(sys.argv) > 1 else Path(numpy.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        dataset, out = Path(folder, "dataset"), Path(folder, "restored")
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))  # or importing NumPy could add to the source
        shardpress("doctor")
        shardpress("compress", source, "-o", dataset)
        shardpress("info", dataset)
        shardpress("verify", dataset, "--against", source)
        shardpress("decompress", dataset, "-o", out)

        originals = [path for path in (source, *source.rglob("*")) if path.is_file() and not path.is_symlink()]
        for path in originals:
            if not filecmp.cmp(path, out / path.relative_to(source.parent), shallow=False):
                sys.exit(f"{str(path)!r} was not restored as it was")
        print(f"\nAll {len(originals):,} restored files equal their originals.")


if __name__ == "__main__":
    main()
