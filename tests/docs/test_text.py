"""The pages link to what exists, name all that is public, and describe only the present release."""

import re

import pytest

import shardpress as sp
from shardpress.cli.flags import COMMANDS
from tests.docs.pages import GUIDES, PAGES, REFERENCE, blocks_of, prose_of
from tests.support.files import REPOSITORY

# Those of the listing's lines are its own notes, or methods that only Python and PyTorch call.
NOT_FOR_READERS = re.compile(r"#|\[|\w+\.__(?!version)|(Reader|Writer)\.(?!close|report|checkpoint_id)")
# The listing's own words for what it describes.
LABELS = {"VALUE", "required", "self", "counter", "gauge", "route", "stages"}
# A version that follows one of these names is not ours.
OTHER_PROGRAMS = {"cuSPARSELt", "rapidgzip", "restic", "safetensors", "ZipNN"}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(PAGES[page])):
        target = PAGES[page].parent / (file or page)
        assert target.exists()
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", prose_of(target))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], file


def test_the_synopsis_has_every_command_and_only_their_own_flags():
    synopsis = "\n" + blocks_of("cli.md", "text")[0].text
    entries = dict(entry.strip().partition(" ")[::2] for entry in synopsis.split("\nshardpress ")[1:])
    assert entries.keys() == COMMANDS.keys()
    for name, entry in entries.items():
        flags = {flag for names, _ in COMMANDS[name].flags for flag in names}
        assert set(re.findall(r"(?<!\w)--?[a-z][a-z-]*", entry)) <= flags, name


def names_in(text):
    return set(re.findall(r"(?:--)?[A-Za-z_][\w-]*\w", text))


def test_the_manual_has_every_public_name():
    """A member counts without its owner's name, and a metric without the prefix that all of them share."""
    lines = (REPOSITORY / "tests/public_interface.txt").read_text().splitlines()
    lines = [re.sub(r"^\w+\.|\bshardpress_", "", line) for line in lines if not NOT_FOR_READERS.match(line)]
    manual = "\n".join(PAGES[page].read_text() for page in GUIDES + REFERENCE)
    missing = names_in("\n".join(lines)) - LABELS - names_in(manual)
    assert not missing


@pytest.mark.parametrize("page", [page for page in PAGES if page == "README.md" or PAGES[page].parent.name == "docs"])
def test_only_the_format_names_an_old_release(page):
    current = tuple(map(int, sp.__version__.split(".")[:2]))
    versions = re.findall(r"(\w*)[^\w.]+v?((0)\.(\d+)\.\d+)", PAGES[page].read_text())
    old = [name for word, name, *parts in versions if tuple(map(int, parts)) < current and word not in OTHER_PROGRAMS]
    assert page.startswith("format") or not old
