"""Checkpoints of several processes."""

import pytest
import torch

import shardpress as sp
from shardpress.integrations.torch_checkpoint import load
from tests.remote.conftest import s3, s3_server  # noqa: F401
from tests.torch_checkpoint import on_ranks
from tests.torch_checkpoint.ranks import Ranks
from tests.torch_checkpoint.states import Training, described, load_into, tensors

pytestmark = pytest.mark.long


def shard_files(dest):
    return set((dest / "shards").iterdir())


def snapshots_in(dest):
    assert sp.verify(dest, device="cpu").strays == []
    return [snapshot["name"] for snapshot in sp.open(dest).snapshots()]


@pytest.mark.parametrize("is_async", [False, True])
def test_fsdp_resumes_to_the_same_bits(two, dest, is_async):
    states = two.run(on_ranks.train_and_save, dest, is_async=is_async)
    assert two.run(on_ranks.resume, dest) == states
    assert states[0][0] != states[0][1]


def test_fsdp_goes_from_two_ranks_to_four_and_to_one(two, four, dest, tmp_path):
    [(saved, _), _] = two.run(on_ranks.train_and_save, dest)
    assert [loaded for loaded, _ in four.run(on_ranks.resume, dest, save_to=tmp_path / "four")] == [saved] * 4
    alone = load_into({"run": Training(2).train(1)}, tmp_path / "four")["run"]
    assert described(alone.state_dict()) == saved
    model = load(tmp_path / "four")["run"]["model"]
    assert described(model) == saved["model"] and model["0.weight"] is model["4.weight"]


@pytest.mark.parametrize("saved_axes", [(0,), (1,), (0, 1), (None, 0), (0, 0)], ids=str)
def test_any_sharding_loads_as_any_other(two, four, dest, saved_axes):
    four.run(on_ranks.save_tensors, dest, saved_axes)
    assert described(load(dest)) == described(load_into(tensors(1), dest)) == described(tensors())
    for ranks, axes in ((two, (0,)), (two, (1,)), (two, (None,)), (four, (1, 0))):
        ranks.run(on_ranks.check_tensors, dest, axes)


def test_a_rank_reads_only_its_own_chunks(two, four, dest):
    two.run(on_ranks.save_large, dest)
    quarter = sp.open(dest).info()["stored_size"] / 4
    for nbytes in four.run(on_ranks.count_bytes_of_load, dest):
        assert 0.9 * quarter < nbytes < 1.1 * quarter


def test_the_shards_are_ordinary_arrays_under_stable_names(two, dest, tmp_path):
    for step in range(3):
        two.run(on_ranks.save_tensors, dest, seed=step, snapshot=f"step-{step}")
    assert sp.open(dest, at="step-0").names == sp.open(dest).names
    sp.forget(dest, "step-0", device="cpu")
    assert snapshots_in(dest) == ["step-1", "step-2"]
    two.run(on_ranks.check_tensors, dest, seed=1, at="step-1")
    whole = tensors(2)["matrix"]
    assert described(sp.open(dest).load("matrix")) == described({"0,0": whole[:7], "7,0": whole[7:]})
    sp.decompress(dest, tmp_path / "out", device="cpu")
    assert (tmp_path / "out/matrix/7,0.npy").read_bytes().endswith(whole[7:].numpy().tobytes())


@pytest.mark.parametrize("is_async", [False, True])
def test_cached_plans_write_to_the_new_snapshot(two, dest, is_async):
    two.run(on_ranks.save_series_with_cached_plans, dest, is_async)
    for step, name in enumerate(snapshots_in(dest)):
        late = {"late": torch.tensor(step)} if step >= 2 else {}
        assert described(load(dest, at=name)) == described(tensors(step) | late)
    assert step == 3


def test_ranks_write_to_s3_and_read_from_it(two, s3):  # noqa: F811
    dest, options = f"{s3.url}/run.sp", {"storage_options": s3.options}
    for step in range(2):
        two.run(on_ranks.save_tensors, dest, seed=step, snapshot=f"step-{step}", **options)
    two.run(on_ranks.check_tensors, dest, (1,), at="step-0", **options)
    assert described(load(dest, **options)) == described(tensors(1))


def test_each_rank_may_have_values_of_its_own(four, dest):
    four.run(on_ranks.save_own_and_shared_values, dest)
    loaders = {f"rank {rank}": {"seen": bytes([rank]), "at": rank} for rank in range(4)}
    assert described(load(dest)) == described({"loader": loaders, "step": 7, "bias": torch.ones(3)})


def test_a_sharded_tensor_may_have_several_shards_on_a_rank(two, dest):
    two.run(on_ranks.round_trip_sharded_tensor, dest)
    assert torch.equal(load(dest, "matrix", at="cut"), tensors()["matrix"])


@pytest.mark.parametrize("checkpointer", ["thread", "process"])
def test_the_state_may_change_once_async_save_has_returned(two, dest, checkpointer):
    two.run(on_ranks.save_tensors_and_change_them, dest, checkpointer=checkpointer)
    assert described(load(dest)) == described(tensors())


@pytest.mark.parametrize(
    ("rank", "is_async", "options"), [(0, False, {"overwrite": True}), (1, False, {}), (1, True, {})]
)
def test_a_failed_rank_leaves_the_last_checkpoint_and_the_next_save_cleans_up(two, dest, rank, is_async, options):
    two.run(on_ranks.save_tensors, dest, snapshot="a")
    shards = shard_files(dest)
    two.run(on_ranks.save_with_a_fault, dest, rank, is_async, snapshot="b", **options)
    assert (failed := shard_files(dest) - shards)
    assert described(load(dest)) == described(tensors())
    two.run(on_ranks.save_tensors, dest, seed=2, snapshot="b")
    assert snapshots_in(dest) == ["a", "b"] and failed.isdisjoint(shard_files(dest))
    assert described(load(dest)) == described(tensors(2))


@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_rank_leaves_the_last_checkpoint_and_the_next_run_cleans_up(two, dest, tmp_path, rank):
    two.run(on_ranks.save_tensors, dest, snapshot="a")
    shards = shard_files(dest)
    with Ranks(2, tmp_path) as doomed:
        endings = doomed.run(on_ranks.save_and_die, dest, rank, snapshot="b")
    assert (endings[rank], endings[1 - rank]) == (None, "lost its peer")
    assert (failed := shard_files(dest) - shards)
    two.run(on_ranks.check_tensors, dest)
    two.run(on_ranks.save_tensors, dest, seed=2, snapshot="b")
    assert snapshots_in(dest) == ["a", "b"] and failed.isdisjoint(shard_files(dest))


def test_what_could_not_be_one_whole_checkpoint_is_refused(two, dest):
    two.run(on_ranks.check_refusals, dest)
    assert snapshots_in(dest) == ["a", "b"]
