"""Tiles that earlier releases wrote decode to the same bits."""

import json
from pathlib import Path

import pytest

import shardpress as sp
from shardpress.codecs.grid import Grid
from shardpress.codecs.numeric import HEADER_NBYTES
from tests.frozen.freeze_grid import decoded_in, digests_of, freeze_grid
from tests.support import files
from tests.support.formats.grid_reader import GRID_MODE

SAMPLES = sorted(Path(__file__).parent.glob("v*-grid-*"))
HAS_SPECIALS, AVOIDS, INTERPOLATES = 0x0F, 0x10, 0x20


def check_sample(sample, device):
    assert digests_of(decoded_in(sample, device)) == json.loads((sample / "digests.json").read_text())
    assert sp.verify(sample / "dataset", device=device).strays == []


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_tiles_decode_to_the_same_bits(sample, device):
    check_sample(sample, device)


def test_a_new_sample_has_every_kind_of_tile(tmp_path, monkeypatch):
    def noting(self, chunks, out):
        for record in chunks:
            flags = int(record[HEADER_NBYTES])
            own = (self._item.nbytes, bool(flags & INTERPOLATES), bool(flags & HAS_SPECIALS and flags & AVOIDS))
            kinds.add(own if record[1] == GRID_MODE else "bitpack")
        decode(self, chunks, out)

    kinds, decode = set(), Grid._decode
    (sample := tmp_path / "sample").mkdir()
    freeze_grid(sample, "cpu")
    monkeypatch.setattr(Grid, "_decode", noting)
    check_sample(sample, "cpu")
    assert kinds >= {"bitpack", (4, True, True), (4, False, False), (8, True, False), (8, False, True)}
    assert sum(map(len, files.contents_of(sample).values())) < 100_000
    assert [sp.inspect(path.read_bytes()).version for path in sample.glob("*.blob")] == [2, 2, 2]
