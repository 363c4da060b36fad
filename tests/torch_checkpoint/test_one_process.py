"""The writer and the reader, without a process group."""

import gc
import io
import pickle
import threading
from collections import defaultdict
from dataclasses import replace

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict_loader import _load_state_dict_from_keys
from torch.optim import lr_scheduler

import shardpress as sp
from shardpress.integrations.torch_checkpoint import Reader, Writer, checkpoint, host_memory, load
from tests.support import files
from tests.torch_checkpoint.states import Training, described, failing, load_into, save, tensors, values

SCHEDULES = {
    "MultiStepLR": {"milestones": [1, 3, 3]},
    "OneCycleLR": {"max_lr": 1, "total_steps": 9},
    "CyclicLR": {"base_lr": 0.1, "max_lr": 1},
    "LambdaLR": {"lr_lambda": lambda step: 1 / (step + 1)},
    "CosineAnnealingWarmRestarts": {"T_0": 3},
    "ReduceLROnPlateau": {},
}


def test_importing_shardpress_imports_no_torch():
    run = files.python("-c", "import sys, shardpress, shardpress.integrations; sys.exit('torch' in sys.modules)")
    assert run.returncode == 0, run.stderr


def test_values_come_back_as_they_were(dest):
    save({"own": values()}, dest)
    assert described(load(dest, "own")) == described(values())
    blank = {"own": dict.fromkeys(values()) | {"generator": values()["generator"] | {"state": {"state": 0, "inc": 0}}}}
    assert described(load_into(blank, dest)) == described({"own": values()})


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_loads_as_from_pytorchs_own_files(name, dest, tmp_path):
    def state_after(steps):
        optimiser = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.5, momentum=0.9)
        schedule = getattr(lr_scheduler, name)(optimiser, **SCHEDULES[name])
        for _ in range(steps):
            optimiser.step()
            schedule.step(*[1.0] * (name == "ReduceLROnPlateau"))
        return {"schedule": schedule.state_dict(), "optimiser": optimiser.state_dict()}

    save(state_after(2), dest)
    dcp.save(state_after(2), checkpoint_id=tmp_path / "theirs")
    dcp.load(theirs := state_after(0), checkpoint_id=tmp_path / "theirs")
    assert described(load_into(state_after(0), dest)) == described(theirs) != described(state_after(0))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("optimiser", {"optimiser": None}),
        ("model/bias", {"model": {"weight": torch.ones(2)}}),
        ("generators/0", {"generators": [None, torch.ones(4)]}),
        ("token", {"token": None}),
        ("step", {"step": None}),
    ],
)
def test_a_checkpoint_loads_without_what_was_removed(dest, name, change):
    state = {"model": {"weight": torch.ones(2), "bias": torch.zeros(3)}, "optimiser": {"mean": torch.ones(5)}}
    state |= {"generators": [torch.zeros(1), torch.ones(4)], "token": b"secret", "step": 7}
    for snapshot in "ab":
        save(state, dest, snapshot=snapshot)
    sp.remove(dest, name, device="cpu")
    rest = {key: value for key, value in (state | change).items() if value is not None}
    assert described(load(dest, at="a")) == described(load(dest)) == described(rest)
    assert name.replace("/", ".") not in repr(sp.open(dest).load()._metadata)


@pytest.mark.parametrize("reread", [True, False], ids=["reread", "met in a base"])
def test_a_frozen_tensor_is_stored_again_after_damage(dest, reread):
    frozen, trained = torch.randn(2, 5000, generator=torch.Generator().manual_seed(0))
    state = {"frozen": frozen, "trained": trained}
    save(state, dest, snapshot="a")
    for shard in dest.glob("shards/*.num"):
        shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(sp.DamageError):
        load(dest)
    trained[0] += not reread
    save(state, dest, snapshot="b", reread=reread)
    save(state, dest, snapshot="c")
    assert described(load(dest, at="b")) == described(load(dest)) == described(state)
    sp.forget(dest, "a", device="cpu")
    assert sp.verify(dest, device="cpu").strays == []


def test_other_values_are_refused_by_name_and_nothing_is_left(dest):
    (endless := []).append((endless,))
    for value, match in ((print, "'loader/odd/0' is a builtin_function"), (endless, "'loader.odd' is nested more")):
        with failing(sp.UsageError, match):
            save({"weight": torch.ones(3), "loader": {"odd": (value,)}}, dest)
        assert files.contents_of(dest) == {}


def test_no_pickle_is_stored_or_loaded(dest, tmp_path, monkeypatch):
    state = {"run": Training(0).train(1).state_dict(), "own": values()}
    save(state, dest)
    sp.decompress(dest, tmp_path / "out", device="cpu")
    assert {path.suffix for path in (tmp_path / "out").rglob("*") if path.is_file()} == {".npy", ".json"}
    for data in files.contents_of(tmp_path).values():
        assert not any(sign in data for sign in (b"data.pkl", b"torch._utils", b"'|O'", b"checkpoint.metadata"))
    for module, name in ((pickle, "load"), (pickle, "loads"), (pickle, "Unpickler"), (torch, "load")):
        monkeypatch.delattr(module, name)
    assert described(load(dest)) == described(state)


def test_it_loads_without_a_model_and_without_the_reader(dest):
    state = {"model": tensors(), "groups": [{"lr": 0.1, "betas": (0.9, 0.99)}, torch.ones(2)], "step": 5}
    save(state, dest)
    assert described(_load_state_dict_from_keys(storage_reader=Reader(dest))) == described(state)
    assert described(_load_state_dict_from_keys("step", storage_reader=Reader(dest))) == described({"step": 5})
    assert described(loaded := sp.open(dest).load()) == described(state)
    assert (list(loaded), list(loaded["model"])) == (list(state), list(state["model"]))
    with pytest.raises(sp.EntryNotFoundError, match="no key 'steps'"):
        load(dest, "steps")


def test_any_string_is_a_key(dest):
    keys = ["a", "a/b", "a%2Fb", "%a%2Fb", "", "..", "\0", "\ud800", "é", "shardpress-tree.json", "_metadata"]
    state = {key: torch.tensor([place]) for place, key in enumerate(keys)}
    save(state, dest)
    assert described(load(dest)) == described(state)


def test_a_load_is_one_pass_and_autograd_sees_it(dest, monkeypatch):
    def counted(reader, pieces, result):
        passes.append(pieces)
        return original(reader, pieces, result)

    passes, original = [], checkpoint.Load
    monkeypatch.setattr(checkpoint, "Load", counted)
    save(Training(0).train(1).state_dict(), dest)
    training = Training(1).train(1)
    loss = training.model(torch.arange(3)).sum()
    load_into(training.state_dict(), dest)
    assert len(passes) == 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_of_two_tensors_for_tied_weights_the_last_wins(dest):
    save({"a": torch.zeros(999), "b": torch.ones(999)}, dest)
    assert load_into(dict.fromkeys("ab", torch.empty(999)), dest)["a"].tolist() == [1] * 999


def test_lazy_conjugates_are_saved_staged_and_filled(dest):
    numbers = torch.tensor([1 + 2j, 3 - 4j])
    dcp.async_save({"z": numbers.conj()}, storage_writer=Writer(dest)).result()
    assert load_into({"z": torch.zeros_like(numbers).conj()}, dest)["z"].tolist() == [1 - 2j, 3 + 4j]


def test_one_writer_and_one_reader_serve_many_calls(tmp_path):
    writer, reader = Writer(overwrite=True, attrs={"run": 1}), Reader()
    with failing(sp.UsageError, "name the dataset, as the Writer's dest or as the call's checkpoint_id"):
        dcp.save(tensors(), storage_writer=writer)
    for seed, folder in enumerate([tmp_path / "a", None, tmp_path / "b"]):
        dcp.save(tensors(seed), checkpoint_id=folder, storage_writer=writer, use_collectives=bool(seed))
        dcp.load(state := tensors(9), checkpoint_id=folder, storage_reader=reader)
        assert described(state) == described(tensors(seed))
    assert described(load(tmp_path / "a")) == described(tensors(1))
    assert writer.report.dataset == writer.checkpoint_id == str(tmp_path / "b")
    assert sp.open(tmp_path / "b").attrs == {"run": 1}


def test_a_checkpoint_is_not_replaced_by_accident(dest):
    save(tensors(), dest, snapshot="a")
    before = files.contents_of(dest)
    with failing(sp.StorageError, "already holds a dataset"):
        save(tensors(1), dest)
    with failing(sp.StorageError, "already has a snapshot 'a'"):
        save(tensors(1), dest, snapshot="a")
    with failing(sp.StorageError, "holds nothing, so the dataset was not replaced"):
        save({}, dest, overwrite=True)
    assert files.contents_of(dest) == before


def test_wrong_options_raise_at_once(dest):
    for make in (lambda: Writer(dest, codec="none such"), lambda: Writer(dest, snapshot=7), lambda: Reader(dest, at=7)):
        with pytest.raises(sp.UsageError):
            make()


def test_a_failed_load_says_why(dest, tmp_path):
    with failing(sp.StorageError, str(dest)):
        load_into(tensors(), dest)
    sp.compress(tensors(), tmp_path / "plain", device="cpu")
    with failing(sp.UnsupportedError, "a Writer did not save it"):
        load_into(tensors(), tmp_path / "plain")
    save({"weight": torch.rand(99_999)}, dest)
    with failing(sp.ShardpressError, "'none such'"):
        load_into({}, dest, at="none such")
    with failing(sp.UsageError, "memory of its own for each item"):
        load_into({"weight": torch.zeros(1).expand(99_999)}, dest)
    files.flip(*files.shards_of(dest), 5000)
    with failing(sp.DamageError, "cannot read 'weight'"):
        load_into({"weight": torch.zeros(99_999)}, dest)


def test_a_base_that_is_forgotten_during_a_save_is_explained(dest):
    class Overtaken(Writer):
        def finish(self, metadata, results):
            sp.compress({"other": 1}, dest, snapshot="other", device="cpu")
            sp.forget(dest, "a", device="cpu")
            super().finish(metadata, results)

    save(state := {"frozen": torch.rand(1 << 18)}, dest, snapshot="a")
    with failing(sp.StorageError, "was forgotten meanwhile; save it again"):
        dcp.save(state, storage_writer=Overtaken(dest, snapshot="b"))
    save(state, dest, snapshot="b")
    assert sp.verify(dest, device="cpu").strays == [] and described(load(dest)) == described(state)


def test_pairs_of_4_bit_floats_are_staged_and_loaded(dest):
    codes = torch.arange(256, dtype=torch.uint8).reshape(16, 16)
    dcp.async_save({"fp4": codes.view(torch.float4_e2m1fn_x2)}, storage_writer=Writer(dest)).result()
    load_into({"fp4": (loaded := torch.zeros_like(codes)).view(torch.float4_e2m1fn_x2)}, dest)
    assert torch.equal(loaded, codes) and load(dest, "fp4").dtype == torch.float4_e2m1fn_x2


def test_a_planner_may_keep_the_state_nested_and_transform_it(dest):
    class Doubling(dcp.DefaultSavePlanner):
        def transform_object(self, item, value):
            return super().transform_object(item, value * 2 if torch.is_tensor(value) else value)

        def create_global_plan(self, plans):
            plans, metadata = super().create_global_plan(plans)
            return plans, replace(metadata, planner_data={"factor": 2})

    class Halving(dcp.DefaultLoadPlanner):
        """It reads every tensor into one buffer."""

        buffer = torch.empty(3)

        def resolve_tensor(self, item):
            return self.buffer

        def commit_tensor(self, item, tensor):
            super().resolve_tensor(item).copy_(tensor / self.metadata.planner_data["factor"])

    nested = {"flatten_state_dict": False, "flatten_sharded_tensors": False}
    state = {"a": torch.rand(3), "b": torch.rand(3), "own": {1: {"c": b"c"}}}
    dcp.save(state, storage_writer=Writer(dest), planner=Doubling(**nested))
    planner = Halving(**nested)
    dcp.load(loaded := {"a": torch.ones(3), "b": torch.ones(3), "own": 0}, storage_reader=Reader(dest), planner=planner)
    assert described(loaded) == described(state)


def test_a_planners_own_bytes_are_refused(dest):
    class Pickling(dcp.DefaultSavePlanner):
        def transform_object(self, item, value):
            return io.BytesIO(pickle.dumps(value))

    with failing(sp.UsageError, "gives 'step' as bytes that are not from torch.save"):
        dcp.save({"step": 1}, storage_writer=Writer(dest), planner=Pickling())


class Held(Writer):
    """It stands for slow storage."""

    def __init__(self, dest, **options):
        super().__init__(dest, **options)
        self.is_waiting, self.may_write = threading.Event(), threading.Event()

    def write_data(self, plan, planner):
        self.is_waiting.set()
        assert self.may_write.wait(60)
        return super().write_data(plan, planner)


def test_async_saves_return_before_storage_answers_and_commit_in_order(dest):
    state = {"weight": torch.zeros(99), "seen": defaultdict(list), "pair": (torch.zeros(1), set())}
    first, expected, futures = Held(dest, snapshot="0"), [], []
    for writer in (first, Writer(dest, snapshot="1")):
        state["seen"]["files"].append("next")
        expected.append(described(state))
        futures.append(dcp.async_save(state, storage_writer=writer))
        assert first.is_waiting.wait(60)
        state["weight"] += 1
        state["pair"][0].add_(1)
        state["pair"][1].add(len(futures))
    with pytest.raises(TimeoutError):
        futures[1].result(0.3)
    first.may_write.set()
    assert [set(future.result().state_dict_metadata) for future in futures] == [{"weight", "seen.files", "pair"}] * 2
    assert [described(load(dest, at=own["name"])) for own in sp.open(dest).snapshots()] == expected


def test_staging_memory_is_used_again_until_the_writer_is_closed(dest, monkeypatch):
    def pinned(nbytes):
        made.append(nbytes)
        return original(nbytes)

    made, original, planner = [], host_memory.HOST.pinned, dcp.DefaultSavePlanner()
    state, writer = {"weight": torch.ones(1 << 18)}, Writer(dest, overwrite=True)
    gc.collect()
    writer.close()
    monkeypatch.setattr(host_memory.HOST, "pinned", pinned)
    for _ in range(3):
        dcp.async_save(state, storage_writer=writer, planner=planner).result()
    assert made.count(1 << 20) == 1
    writer.close()
    writer.stage(state)
    assert made.count(1 << 20) == 2


def test_pytorchs_own_stager_works_too(dest):
    stager = DefaultStager(StagingOptions(False, False, False, False))
    dcp.async_save(tensors(), storage_writer=Writer(dest), async_stager=stager).result()
    assert described(load(dest)) == described(tensors())
