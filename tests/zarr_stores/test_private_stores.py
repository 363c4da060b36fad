"""A local store is never more open than the one that it replaces."""

import os
import stat
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr

import shardpress as sp
from tests.zarr_stores.stores import GRID, load

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
OVERWRITE = {"shards": (20, 50), "overwrite": True, "device": "cpu"}


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0o002)
    sp.to_zarr(GRID, "a", **OVERWRITE)
    yield
    os.umask(before)


@pytest.fixture
def other_group():
    groups = set(os.getgroups() if os.geteuid() else [12345]) - {os.getegid()}
    return groups.pop() if groups else pytest.skip("this account has only one group")


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode) & 0o777


def modes():
    """Of the folders in the store, and of its files."""
    paths = list(Path("a").rglob("*"))
    return tuple({mode_of(path) for path in paths if is_kind(path)} for is_kind in (Path.is_dir, Path.is_file))


def set_modes(folders, files, group=-1):
    for path in Path("a").rglob("*"):
        os.chown(path, -1, group)
        path.chmod(folders if path.is_dir() else files)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((0o700, 0o600), (0o700, 0o600)),
        ((0o755, 0o600), (0o700, 0o600)),
        ((0o744, 0o644), (0o700, 0o600)),
        ((0o750, 0o640), (0o750, 0o640)),
        ((0o755, 0o444), (0o755, 0o644)),
        ((0o777, 0o666), (0o775, 0o664)),
    ],
)
def test_an_overwrite_allows_no_more_than_the_old_store_and_the_umask(old, new):
    set_modes(*old)
    report = sp.to_zarr(GRID + 1, "a", **OVERWRITE)
    assert modes() == ({new[0]}, {new[1]}) and np.array_equal(load("a"), GRID + 1)
    assert any("private" in warning for warning in report.warnings) == (new != (0o775, 0o664))


def test_the_most_private_file_decides_and_the_folder_keeps_its_mode():
    Path("a").chmod(0o711)
    Path("a/c/1/0").chmod(0o600)
    sp.to_zarr(GRID, "a", **OVERWRITE)
    assert modes() == ({0o700}, {0o600}) and mode_of("a") == 0o711


@pytest.mark.parametrize(("old", "new"), [(0o660, 0o600), (0o604, 0o600), (0o664, 0o644)])
def test_the_rights_of_one_group_do_not_pass_to_another(other_group, old, new):
    set_modes(0o775, old, other_group)
    sp.to_zarr(GRID, "a", **OVERWRITE)
    assert modes()[1] == {new}


def test_a_store_in_a_teams_folder_follows_the_umask():
    os.umask(0o022)
    os.mkdir("team")
    os.chmod("team", 0o2775)
    sp.to_zarr(GRID, "team/a", **OVERWRITE)
    assert {mode_of(path) for path in Path("team").rglob("*")} == {0o755, 0o644}


def test_the_draft_is_closed_while_it_is_written():
    def look(block):
        seen.extend(map(mode_of, Path("a").glob(".shardpress-draft-*")))
        return block

    seen = []
    set_modes(0o700, 0o600)
    sp.to_zarr(da.from_array(GRID).map_blocks(look, meta=GRID[:0]), "a", **OVERWRITE)
    assert seen == [0o700]


def test_what_a_killed_overwrite_has_set_aside_counts_too():
    set_modes(0o700, 0o600)
    members, old = list(Path("a").iterdir()), Path("a/.shardpress-draft-0/old")
    old.mkdir(parents=True)
    for member in members:
        member.rename(old / member.name)
    sp.to_zarr(GRID, "a", **OVERWRITE)
    assert modes() == ({0o700}, {0o600})


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_renewed_consolidated_metadata_keeps_its_mode(mode):
    sp.to_zarr(GRID, "b", path="x", device="cpu")
    zarr.consolidate_metadata("b")
    Path("b/zarr.json").chmod(mode)
    sp.to_zarr(GRID, "b", path="y", device="cpu")
    assert mode_of("b/zarr.json") == mode and sorted(zarr.open_consolidated("b")) == ["x", "y"]
