"""A folder is small enough to take in at a glance."""

import subprocess
from collections import Counter
from pathlib import PurePath

import pytest

from tests.support.files import REPOSITORY

MOST_PYTHON_FILES = 20


@pytest.mark.skipif(not (REPOSITORY / ".git").exists(), reason="only a checkout says which files are tracked")
def test_no_folder_holds_too_many_python_files():
    tracked = subprocess.check_output(["git", "ls-files", "*.py"], cwd=REPOSITORY, text=True).splitlines()
    counts = Counter(str(PurePath(path).parent) for path in tracked)
    assert {folder: count for folder, count in counts.items() if count > MOST_PYTHON_FILES} == {}
