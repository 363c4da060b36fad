"""Compiling the C files. It imports nothing of ours, since a wheel's build runs it too."""

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent
MACHINE = os.uname().machine
FLAGS = ("-std=gnu11", "-O2", "-shared", "-fPIC", "-pthread", "-s")

# A product and a sum are never fused, since every machine must round alike. Nothing reads errno or the flags of floats.
_FOR_CODECS = ("-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")
_AVX2 = ("-mavx2", "-mbmi", "-mbmi2", "-mlzcnt", "-mpopcnt")
_AVX512 = ("-mavx512f", "-mavx512bw", "-mavx512cd", "-mavx512dq", "-mavx512vl")


@dataclass(frozen=True)
class Library:
    name: str
    sources: str
    """A pattern for its C files and headers, from the package's folder."""
    flags: tuple[str, ...] = ()
    is_one_unit: bool = False
    """Whether its C files are compiled as one, so that the headers that they share are compiled once."""

    def files(self) -> list[Path]:
        return sorted({*FOLDER.parent.glob(self.sources), FOLDER / "steps.h"})

    def path(self) -> Path:
        """Return its file. It is named after its sources and flags, so that one from before an edit is not loaded."""
        digest = hashlib.sha256(b"".join([repr(self.flags).encode(), *map(Path.read_bytes, self.files())]))
        return FOLDER / f"{self.name}-{MACHINE}-{digest.hexdigest()[:16]}.so"

    def build(self, path: Path) -> Path:
        """Compile it with the system's compiler, or else with the one of the `ziglang` wheel."""
        import subprocess
        import tempfile

        # Left to itself, Zig would use every instruction of the machine that it runs on.
        compiler = ["cc"] if has_compiler() else [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]
        units = [file for file in self.files() if file.suffix == ".c"]
        inputs = [*(f"-include{unit}" for unit in units[1:]), units[0]] if self.is_one_unit else units
        with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
            draft = Path(drafts, path.name)
            subprocess.run([*compiler, *FLAGS, *self.flags, *map(str, inputs), "-lm", "-o", draft], check=True)
            return draft.replace(path)


STEPS = Library("steps", "native/*.[ch]")

_LEVELS = {"codecs": (), "codecs-avx2": _AVX2, "codecs-avx512": _AVX2 + _AVX512}
CODECS = [
    Library(name, "codecs/**/*.[ch]", _FOR_CODECS + flags, is_one_unit=True)
    for name, flags in _LEVELS.items()
    if MACHINE == "x86_64" or not flags
]
"""The same code for each level of CPU that cpu_level.c tells apart. A wheel holds them all."""


def has_compiler() -> bool:
    import shutil

    return shutil.which("cc") is not None
