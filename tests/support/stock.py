"""Other people's programs, and streams that they wrote."""

import hashlib
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest


def stock_program(name):
    return shutil.which(name) or pytest.skip(f"the {name} program is not installed")


def through(command, data):
    """What a command such as "gzip -d" makes of the data. It must not even warn."""
    name, *flags = command.split()
    run = subprocess.run([stock_program(name), "-c", *flags], input=data, capture_output=True)
    assert (run.returncode, run.stderr) == (0, b"")
    return run.stdout


class Vector(NamedTuple):
    path: Path
    format: str
    size: int
    sha256: str

    def is_content(self, data):
        return isinstance(data, bytes) and (len(data), hashlib.sha256(data).hexdigest()) == (self.size, self.sha256)


def vectors_of(test_data, *formats):
    rows = [line.split("\t") for line in (test_data / "vectors/EXPECTED.tsv").read_text().splitlines()[1:]]
    found = [Vector(test_data / "vectors" / row[0], row[1], int(row[2]), row[3]) for row in rows if row[1] in formats]
    assert {vector.format for vector in found} == set(formats)
    return found
