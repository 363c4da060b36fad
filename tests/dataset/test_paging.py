import pytest

from shardpress.formats.dataset import paging
from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.root import Root
from shardpress.formats.dataset.storage import storage_at
from shardpress.sizes import MIB


@pytest.mark.parametrize(
    ("count", "prefix", "min_page_rows"),
    [(3000, "é" * 1000, 1), (20_000, "d", 4096), pytest.param(1_000_000, "d", 4096, marks=pytest.mark.slow)],
    ids=["long names", "some pages", "a million"],
)
def test_the_root_stays_small_and_a_lookup_reads_one_page(tmp_path, monkeypatch, count, prefix, min_page_rows):
    monkeypatch.setattr(paging, "MIN_PAGE_ROWS", min_page_rows)
    storage = storage_at(tmp_path)
    (tmp_path / "pages").mkdir()
    entries = [Entry(f"{prefix}/{number:07}", "file", 0, 0o644, number) for number in range(count)]
    pages = paging.write_entry_pages(storage, 1, EntryTable.of(entries))
    root = Root(1, {}, 0, 0, [], pages, []).to_bytes()
    assert len(root) < MIB / 2 and len(pages) > 1

    (tmp_path / "manifest.json").write_bytes(root)
    for path in tmp_path.glob("pages/*"):
        if path != tmp_path / pages[1].file:
            path.unlink()
    wanted = entries[pages[0].rows]
    assert Manifest(storage).find(wanted.name) == wanted
