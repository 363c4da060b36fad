"""The pages of the documentation, and the blocks of code in them."""

import re
from dataclasses import dataclass

from tests.support.files import REPOSITORY

PAGES = {path.name: path for path in sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])}
GUIDES = ["archive.md", "snapshots.md", "files.md", "checkpoints.md", "science.md", "service.md", "device-api.md"]
REFERENCE = ["cli.md", "python.md", "codecs.md", "limits.md"]
MANUAL = ["README.md", *GUIDES, *REFERENCE]
SHELL = ("console", "sh")
FENCED = re.compile(r"(?ms)^```(\w*)( gpu)?\n(.*?)^```$")


@dataclass(frozen=True)
class Block:
    """It needs a GPU if its fence says so after the language, as in "python gpu"."""

    language: str
    needs_gpu: bool
    text: str

    def commands(self):
        """Return each command with the lines of its output, or with None in an `sh` block, which shows none."""
        text = self.text.replace("\\\n", "")
        if self.language == "sh":
            return [(line, None) for line in text.splitlines() if line and not line.startswith("#")]
        parts = [part.splitlines() for part in re.split(r"(?m)^\$ ", text)[1:]]
        return [(command, output) for command, *output in parts]


def blocks_of(page, *languages):
    """Return the page's blocks in order: those of the given languages, or else all."""
    blocks = [Block(language, bool(gpu), text) for language, gpu, text in FENCED.findall(PAGES[page].read_text())]
    return [block for block in blocks if block.language in languages or not languages]


def prose_of(path):
    return FENCED.sub("", path.read_text())
