"""The examples run as they are. `make demo` runs the demo."""

import pytest

from shardpress.cuda.discovery import gpu_is_present
from tests.support.files import REPOSITORY, python

pytestmark = pytest.mark.long

APART = ("demo", "training_run")
EXAMPLES = {path.stem: path for path in sorted(REPOSITORY.glob("examples/*.py")) if path.stem not in APART}
NEEDS = {
    "checkpoint": ["torch"],
    "column_sum": ["cupy"],
    "lz4_lto": ["cupy"],
    "safetensors_file": ["safetensors"],
    "sparse_layer": ["cupy", "nvmath"] if gpu_is_present() else ["cupy"],
    "zarr_store": ["zarr"],
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_runs_quietly(name, tmp_path):
    for module in NEEDS.get(name, []):
        pytest.importorskip(module)
    run = python(EXAMPLES[name], cwd=tmp_path)
    assert (run.returncode, run.stderr) == (0, "") and run.stdout


def test_a_killed_training_run_reaches_the_same_weights(tmp_path):
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=384, n_embd=64, n_layer=2, n_head=2, bos_token_id=1, eos_token_id=1)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)  # it has dropout, and tied weights
    transformers.ByT5Tokenizer().save_pretrained(tmp_path)
    run = python(REPOSITORY / "examples/training_run.py", "--model", tmp_path, "--every", 1, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert "Resumed from step" in run.stdout and "bit-identical" in run.stdout
