"""Trees of pages that are deep though they list little."""

from shardpress.formats.dataset.pages import page, writer
from shardpress.operations.commit import change


def shrink_pages(monkeypatch, *, leaf_rows, in_root, in_page):
    """Leaves of garbage stay longer, since each is garbage in its turn."""
    monkeypatch.setattr(change, "LEAF_ROWS", dict.fromkeys(change.LEAF_ROWS, leaf_rows) | {page.GARBAGE: 16})
    monkeypatch.setattr(change, "SHORT_LEAF_ROWS", dict.fromkeys(change.LEAF_ROWS, leaf_rows))
    monkeypatch.setattr(change, "MOST_GARBAGE_IN_ROOT", leaf_rows)
    monkeypatch.setattr(writer, "MOST_IN_ROOT", in_root)
    monkeypatch.setattr(writer, "MOST_IN_PAGE", in_page)
