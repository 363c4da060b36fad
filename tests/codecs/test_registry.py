"""A codec is one folder and one line in the registry."""

import re
from pathlib import Path

import shardpress as sp

PACKAGE = Path(sp.__file__).parent


def test_few_files_outside_its_folder_know_sparse24():
    words = re.compile("sparse24|NotSparse|NOT_SPARSE|2:4|prune_in_place", re.IGNORECASE)
    knowing = {str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py") if words.search(path.read_text())}
    assert {name for name in knowing if not name.startswith("codecs/sparse24/")} == {
        "codecs/registered.py",
        # The rest are public: the module for pruning, a status, and sparse products.
        "__init__.py",
        "sparse24.py",
        "codecs/batch.py",
        "integrations/cusparselt/__init__.py",
        "integrations/cusparselt/pattern.py",
    }
