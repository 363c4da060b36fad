"""The docs' figures are the benchmarks' own, and the benchmarks that need no GPU still run."""

import json
import shlex

import numpy as np
import pytest

from benchmarks import report
from benchmarks.report import plot, results
from tests.support.files import python

PAGES = {path.name: (path, text) for path, text in report.pages()}
SMALL_RUNS = {
    "jobs.auto": "{sample} --device cpu --mib 1",
    "bounded": "ratios {sample}",
    "frames": "{sample} --devices cpu --dir {folder}",
    "file_system": "{sample} --gib 0.01 --files 2000 --rounds 1 --dir {folder}",
    "kernels.filters": "{sample} --device cpu --mib 1",
    "kernels.numbers_on_cpu": "{sample} --repeats 1",
    "kernels.pieces": "{sample} --device cpu --mib 4",
    "snapshots": "--groups commits index --commits 70 --pieces 100000 --dir {folder}",
    "end_to_end": "{sample} --gib 0.01 --rounds 1 --dir {folder}",
    "jobs.number_jobs": "{sample} --gib 0.01 --rounds 1 --dir {folder}",
    "jobs.single_file": "{sample} --gib 0.01 --rounds 1 --dir {folder}",
    "streams": "--gib 0.005 --files fastq.gzip tar.zstd --dir {folder}",
    "monitoring": "{sample} --gib 0.01 --rounds 2 --dir {folder}",
    "scheduler.history": "{sample} --jobs 300",
    "scheduler.many_jobs": "{sample} --jobs 4 --step 2",
    "scheduler.coordinator": "--case '10 TB' --workers 2 --dir {folder}",
    "distributed_checkpoints": "{sample} --gib 0.01 --rounds 1 --device cpu --dir {folder}",
    "science_data": "{sample} --gib 0.016 --devices cpu --only '1 MiB' --dir {folder}",
    "zarr_stores": "{sample} --gib 0.06 --device cpu --dir {folder}",
}


def test_the_tables_are_those_of_the_results():
    assert [name for name, (path, text) in PAGES.items() if path.read_text() != text] == []


def test_the_plot_is_that_of_the_results():
    assert plot.stamp() in plot.PATH.read_text()


def test_every_table_and_every_result_is_shown():
    regions = [region.group(2, 3) for _, text in PAGES.values() for region in report.REGION.finditer(text)]
    assert sorted(name for kind, name in regions if kind == "table") == sorted(report.TABLES)
    cited = [name for kind, names in regions if kind == "source" for name in names.split()]
    assert sorted(cited) == sorted(path.stem for path in results.FOLDER.iterdir())


def test_a_region_without_an_end_swallows_no_text(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "REPOSITORY", tmp_path)
    (tmp_path / "README.md").write_text("<!-- table: kernels -->\nText.\n<!-- table: losses -->\n<!-- end -->")
    with pytest.raises(ValueError, match="kernels --> has no end"):
        list(report.pages())


def test_a_loss_is_listed(tmp_path, monkeypatch):
    for path in results.FOLDER.iterdir():
        (tmp_path / path.name).write_text(path.read_text())
    monkeypatch.setattr(results, "FOLDER", tmp_path)
    result = results.Result.load("lz-1gib")
    ours, theirs = result.where(file="mixed.bin", codec="lz4")
    ours["decode"] = theirs["decode"] / 4
    (tmp_path / "lz-1gib.json").write_text(json.dumps({**result.facts, "rows": result.rows}))
    assert report.TABLES["losses"]().splitlines()[2] == "| `lz4` | Decode, 1 GiB | mixed.bin | 0.25 |"


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL_RUNS)
def test_it_runs(name, tmp_path):
    sample, out = tmp_path / "walk.f64", tmp_path / "out.json"
    np.random.default_rng(0).normal(size=1 << 17).cumsum().round(2).tofile(sample)
    arguments = [word.format(sample=sample, folder=tmp_path) for word in shlex.split(SMALL_RUNS[name])]
    run = python("-m", f"benchmarks.{name}", *arguments, "--json", out)
    assert run.returncode == 0, run.stderr
    assert json.loads(out.read_text())["rows"]
