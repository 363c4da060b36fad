"""Snapshots of arrays, and of safetensors files, that are coded against earlier ones."""

import itertools
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import shardpress as sp
from shardpress.engine.devices import EXECUTORS
from shardpress.formats.dataset.bases import base_from
from shardpress.integrations import safetensors
from shardpress.operations.commit.transaction import Transaction
from shardpress.operations.series import lineage
from shardpress.operations.series.encoder import DeltaEncoder
from tests.deltas.support import bits_of, drifting, loaded, shards_of, states
from tests.snapshots.test_races import before_next_call
from tests.support import files
from tests.support.forgery import ODD_VALUES, Forgery
from tests.support.lanes import use_executor

SIZES = {"embedding": 400_001, "norm": 77, "layer": 150_000}
CPU = {"device": "cpu"}


class Arrays:
    @staticmethod
    def save(state, name, **options):
        return sp.compress(state, "run", snapshot=name, **CPU | options).report

    load = staticmethod(loaded)


class Files:
    """Each step has a folder of its own, as with most trainers."""

    @staticmethod
    def save(state, name, **options):
        Path(name).mkdir()
        save_file(state, f"{name}/model.safetensors", {"step": name})
        Path(name, "config.json").write_text('{"layers": 1}')
        return sp.compress(name, "run", snapshot=name, **CPU | options).report

    @staticmethod
    def load(at=None, **options):
        return bits_of(safetensors.load(sp.open("run", at=at, **options)))


@pytest.fixture(params=[Arrays, Files], ids=["arrays", "files"])
def kind(request):
    return request.param


def take(kind, count, run=None, **options):
    """Return the bits of each step by its name, and the bytes that it added."""
    steps = {f"step-{number}": state for number, state in zip(range(count), run or states(SIZES), strict=False)}
    sizes = [kind.save(state, name, **options).stored_size for name, state in steps.items()]
    return {name: bits_of(state) for name, state in steps.items()}, sizes


def assert_whole(kind, steps, **options):
    assert [own["name"] for own in sp.open("run").snapshots()] == list(steps)
    assert {name: kind.load(name, **options) for name in steps} == steps
    assert sp.verify("run", **CPU | options).strays == []


def flip_a_bit(shard, share=0.5):
    data = bytearray(Path("run", shard["file"]).read_bytes())
    data[int(len(data) * share)] ^= 1
    Path("run", shard["file"]).write_bytes(data)


def test_later_steps_are_small_deltas_against_a_plain_base(kind, device):
    steps, sizes = take(kind, 3, device=device)
    assert max(sizes[1:]) < sizes[0] / 5
    plain, deltas = shards_of()
    for offset in (offset for delta in deltas for offset in delta["base"][1::2] if offset >= 0):
        assert any(0 <= offset - shard["offset"] < shard["size"] for shard in plain)
    assert_whole(kind, steps, device=device)
    assert_whole(kind, steps)


def test_slices_restores_and_diffs_see_through_deltas():
    run = states(SIZES)
    steps, _ = take(Arrays, 2, run)
    last = np.frombuffer(steps["step-1"]["embedding"], "u2")
    assert sp.open("run")["embedding"][262_000:263_000:7].tobytes() == last[262_000:263_000:7].tobytes()
    assert sp.open("run").read("embedding", 524_280, 16) == last.tobytes()[524_280:][:16]
    sp.decompress("run", "out", **CPU)
    assert np.load("out/embedding.npy").tobytes() == last.tobytes()
    assert sp.diff("run", "step-0", "step-1", **CPU).changed == sorted(SIZES)


def test_files_restore_byte_for_byte_though_their_tensors_move_between_them():
    first, second = itertools.islice(states(SIZES), 2)
    Files.save(first, "a")
    Path("b").mkdir()
    save_file({"layer": second["layer"], "new": np.arange(999.0)}, "b/model-1.safetensors", {"a": "longer header"})
    save_file({"embedding": second["embedding"]}, "b/model-2.safetensors")
    report = sp.compress("b", "run", snapshot="b", **CPU).report
    assert report.stored_size < report.size / 6
    sp.decompress("run", "out", **CPU)
    assert files.contents_of(Path("out/b")) == files.contents_of(Path("b"))
    assert sp.verify("run", against="b", **CPU).ok


def test_the_blobs_of_a_hub_cache_are_coded_against_those_of_another():
    for name, state in zip(("base", "tuned"), states(SIZES), strict=False):
        for folder in ("blobs", "snapshots/main"):
            Path(name, folder).mkdir(parents=True)
        save_file(state, f"{name}/blobs/hash-of-{name}")
        Path(name, "snapshots/main/model.safetensors").symlink_to(f"../../blobs/hash-of-{name}")
        report = sp.compress(name, "run", snapshot=name, **CPU).report
    assert report.stored_size < report.size / 6 and Files.load() == bits_of(state)


def test_frozen_arrays_are_stored_once_also_after_they_were_trained(device):
    first, second = itertools.islice(states(SIZES), 2)
    steps = {"a": first, "b": first | {"layer": second["layer"]}, "c": first | {"layer": second["layer"].copy()}}
    sizes = [Arrays.save(state, name, device=device).stored_size for name, state in steps.items()]
    assert sizes[1] < second["layer"].nbytes / 8 and sizes[2] == 0
    sp.forget("run", keep_last=1, erase=True, **CPU)
    assert_whole(Arrays, {"c": bits_of(steps["c"])})


def test_one_changed_bit_anywhere_unfreezes_an_array(monkeypatch):
    use_executor(monkeypatch, EXECUTORS.get("cpu").device, lanes=2, batch_nbytes=1 << 19)
    monkeypatch.setattr("shardpress.operations.series.arrays.CPU_TASK_NBYTES", 1 << 20)
    state = {"a": np.zeros(5, "u1"), "b": np.zeros((1500, 1001), "u1")[:, 1:], "c": np.zeros(1 << 18, "u1")}
    Arrays.save(state, "first")
    for number, (name, place) in enumerate([("b", (0, 0)), ("b", (1048, 576)), ("b", (-1, -1)), ("c", -1), ("a", 4)]):
        state[name][place] ^= 1
        Arrays.save(state, str(number))
        assert loaded() == bits_of(state)


def test_tied_arrays_stay_tied_and_equal_ones_stay_apart():
    old, new = itertools.islice(drifting(200_000, 1e-4), 2)
    Arrays.save({"in": old, "out": old}, "a")
    assert Arrays.save({"in": new, "out": new}, "b").stored_size < new.nbytes / 8
    Arrays.save({"in": new, "out": new.copy()}, "c")
    tied, apart = (sp.open("run", at=name).load() for name in "bc")
    assert np.shares_memory(*tied.values()) and not np.shares_memory(*apart.values())
    assert bits_of(tied) == bits_of(apart) == bits_of({"in": new, "out": new})


def test_a_new_base_is_stored_once_deltas_have_grown(kind):
    steps, sizes = take(kind, 16, states({"w": 100_000}, rate=4e-3))
    bases = [number for number, size in enumerate(sizes) if size > 0.95 * sizes[0]]
    assert 2 <= len(bases) <= 4 and sizes[bases[1] + 1] < sizes[bases[1] - 1]
    assert_whole(kind, steps)


def test_forgetting_does_not_put_off_the_new_base():
    _, sizes = take(Arrays, 12, states({"w": 100_000}, rate=4e-3))
    shutil.rmtree("run")
    for number, (state, size) in enumerate(zip(states({"w": 100_000}, rate=4e-3), sizes, strict=False)):
        assert Arrays.save(state, str(number)).stored_size == size
        sp.forget("run", keep_last=1, **CPU)


@pytest.mark.parametrize("change", ["noise", "rounded", "shape", "dtype"])
def test_what_gains_nothing_is_stored_plainly(change):
    old, near = itertools.islice(drifting(200_000, 1e-5, "f4"), 2)
    changed = {"noise": old[::-1], "rounded": near.round(1), "shape": near.reshape(2, -1), "dtype": near.view("i4")}
    Arrays.save({"w": old}, "a")
    Arrays.save({"w": changed[change]}, "b")
    assert not shards_of()[1] and loaded() == {"w": changed[change].tobytes()}


@pytest.mark.parametrize("options", [{"codec": "zstd"}, {"reread": True}, {"error_bound": 1e-3}], ids=str)
def test_a_named_codec_a_bound_and_reread_make_no_deltas(options):
    take(Arrays, 2, **options)
    assert not shards_of()[1]


def test_lossy_bytes_never_pass_for_the_exact_ones():
    state = {"w": next(drifting(200_000, 0, "f4"))}
    Arrays.save(state, "rounded", error_bound=1e-3)
    Arrays.save(state, "exact")
    assert loaded() == bits_of(state)


def test_two_series_in_turns_each_find_their_bases():
    runs = {"model": drifting(200_000, 1e-4), "average": drifting(200_000, 1e-4, seed=1)}
    sizes = [Arrays.save({key: next(run)}, f"{key}-{n}").stored_size for n in range(2) for key, run in runs.items()]
    assert max(sizes[2:]) < sizes[0] / 5


@pytest.mark.parametrize("erase", [False, True])
def test_forgetting_a_base_keeps_the_later_snapshots_whole(kind, erase):
    steps, sizes = take(kind, 4)
    sp.forget("run", ["step-0", "step-2"], erase=erase, **CPU)
    assert_whole(kind, {name: steps[name] for name in ("step-1", "step-3")})
    kind.save(other := next(states({"other": 9000})), "other")
    sp.forget("run", keep_last=1, across_sources=True, **CPU)
    assert_whole(kind, {"other": bits_of(other)})
    assert sp.open("run").info()["stored_size"] < sizes[0] / 20


def test_removing_an_array_erases_its_base_and_spares_its_neighbours(device):
    steps, _ = take(Arrays, 3)
    before = sp.open("run").info()["stored_size"]
    sp.forget("run", "step-0", **CPU)
    assert sp.remove("run", "embedding", device=device).shared == []
    assert sp.open("run").info()["stored_size"] < before / 3
    kept = {name: {key: steps[name][key] for key in ("norm", "layer")} for name in ("step-1", "step-2")}
    assert_whole(Arrays, kept, device=device)


def test_removing_a_file_tells_of_those_that_keep_it_as_their_base():
    steps, _ = take(Files, 2)
    assert sp.remove("run", "step-0/model.safetensors", **CPU).shared == ["step-1/model.safetensors"]
    assert Files.load() == steps["step-1"]


def test_erasing_names_the_entries_that_keep_forgotten_bytes_as_their_base(kind):
    take(kind, 2)
    holders = sorted(SIZES) if kind is Arrays else ["step-1/model.safetensors"]
    assert sp.forget("run", "step-0", erase=True, dry_run=True, **CPU).shared == holders
    assert sp.forget("run", "step-0", **CPU).shared == []
    told = files.python("-m", "shardpress", "forget", Path("run").resolve(), "--erase", "--device", "cpu").stdout
    assert f"Forgotten bytes stay, since an entry is coded against them: {holders[0]}" in told
    kind.save(next(states({"other": 9000})), "other")
    assert sp.forget("run", keep_last=1, across_sources=True, erase=True, **CPU).shared == []


def test_removing_a_file_tells_that_an_earlier_version_may_stay_as_a_base():
    run = states(SIZES)
    Path("models").mkdir()
    for number, name in enumerate(["secret", "secret", "public"]):
        save_file(next(run), f"models/{name}.safetensors")
        sp.compress("models", "run", snapshot=str(number), **CPU)
    sp.forget("run", "0", **CPU)
    [warning] = sp.remove("run", "models/secret.safetensors", **CPU).warnings
    assert "'models/public.safetensors' cannot be read without them" in warning


def test_the_extents_of_a_file_are_read_once_for_all_its_tensors(monkeypatch):
    take(Files, 1, run := states({str(number): 2000 for number in range(50)}))
    calls = []
    monkeypatch.setattr(lineage, "base_from", lambda numbers: (calls.append(numbers), base_from(numbers))[1])
    Files.save(next(run), "next")
    assert len(calls) == 1 and shards_of()[1]


def test_a_damaged_delta_costs_its_own_snapshot(kind):
    steps, _ = take(kind, 3)
    flip_a_bit(delta := shards_of()[1][0])
    with pytest.raises(sp.DamageError) as caught:
        sp.verify("run", **CPU)
    [damage] = caught.value.report.damage
    assert (damage.file, damage.snapshots, damage.entries) == (delta["file"], ["step-1"], [])
    assert [kind.load(name) for name in ("step-0", "step-2")] == [steps["step-0"], steps["step-2"]]


@pytest.mark.parametrize("harm", [flip_a_bit, lambda shard: Path("run", shard["file"]).unlink()], ids=["bit", "lost"])
def test_a_damaged_base_is_named_and_the_next_snapshot_does_without_it(kind, harm):
    take(kind, 3, run := states(SIZES))
    harm(base := max(shards_of()[0], key=lambda shard: shard["size"]))
    with pytest.raises(sp.DamageError) as caught:
        sp.verify("run", **CPU)
    [damage] = caught.value.report.damage
    assert (damage.file, damage.snapshots) == (base["file"], ["step-0", "step-1"]) and damage.entries
    with pytest.raises(sp.DamageError, match=base["file"]):
        kind.load()
    kind.save(state := next(run), "after")
    sp.forget("run", keep_last=1, across_sources=True, **CPU)
    assert kind.load() == bits_of(state)


def test_a_base_that_fails_only_outside_the_sample_costs_the_new_snapshot_nothing(kind, monkeypatch):
    take(kind, 1, run := states({"w": 3_000_000}))
    base = max(shards_of()[0], key=lambda shard: shard["size"])
    before_next_call(monkeypatch, DeltaEncoder, "encode", lambda: flip_a_bit(base, 0.01))
    report = kind.save(state := next(run), "after")
    assert "run verify" in report.warnings[0] and (kind is Files or -1 in shards_of()[1][0]["base"])
    assert kind.load() == bits_of(state) and sp.verify("run", at="after", **CPU).ok


def test_a_snapshot_that_meets_damage_in_its_base_does_not_count_on_frozen_tensors_beside_it(kind):
    first, second, third = itertools.islice(states({"frozen": 900_000, "trained": 900_000}), 3)
    kind.save(first, "a")
    base = max(shards_of()[0], key=lambda shard: shard["size"])
    Path("run", base["file"]).write_bytes(b"")
    states_after = {"b": first | {"trained": second["trained"]}, "c": first | {"trained": third["trained"]}}
    reports = [kind.save(state, name) for name, state in states_after.items()]
    assert "run verify" in reports[0].warnings[0] and not reports[1].warnings
    assert reports[1].stored_size < reports[0].stored_size / 5
    sp.forget("run", "a", **CPU)
    assert_whole(kind, {name: bits_of(state) for name, state in states_after.items()})


def test_lost_indexes_of_bases_and_deltas_are_rebuilt(kind):
    steps, _ = take(kind, 2)
    if kind is Arrays:
        sp.remove("run", "embedding", **CPU)
        steps = {name: {key: own[key] for key in ("norm", "layer")} for name, own in steps.items()}
    indexes = {path: path.read_bytes() for path in Path("run/shards").glob("*.idx")}
    for path in indexes:
        path.unlink()
    sp.repair("run", **CPU)
    assert {path: path.read_bytes() for path in indexes} == indexes
    assert_whole(kind, steps)


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("moment", [(DeltaEncoder, "choose"), (Transaction, "commit")], ids=["writing", "committing"])
def test_a_snapshot_lands_whole_though_its_base_is_forgotten_beside_it(kind, monkeypatch, moment, is_frozen):
    def forget_the_base():
        assert pool.submit(sp.forget, "run", keep_last=1, across_sources=True, **CPU).result().deleted_shards

    first, second = itertools.islice(states(SIZES), 2)
    second |= {"layer": first["layer"]} if is_frozen else {}
    kind.save(first, "base")
    kind.save(other := {"other": np.arange(9)}, "other")
    if kind is Files:  # its parent is the last snapshot of the same folder
        shutil.rmtree("base")
        Path("base").mkdir()
        save_file(second, "base/model.safetensors")
    with ThreadPoolExecutor(1) as pool:
        before_next_call(monkeypatch, *moment, forget_the_base)
        report = sp.compress("base" if kind is Files else second, "run", snapshot="new", **CPU).report
    assert report.warnings == []
    assert_whole(kind, {"other": bits_of(other), "new": bits_of(second)})


def test_arrays_may_change_once_submit_has_returned(monkeypatch):
    first, second = itertools.islice(states(SIZES), 2)
    Arrays.save(first, "base")
    Arrays.save({"other": np.arange(9)}, "other")
    before_next_call(
        monkeypatch, Transaction, "commit", lambda: sp.forget("run", keep_last=1, across_sources=True, **CPU)
    )
    expected, job = bits_of(second), sp.submit(second, "run", snapshot="new", **CPU)
    second["layer"][:] = 0
    assert bits_of(job.result().load()) == expected


def test_an_open_snapshot_reads_on_after_its_base_is_rewritten():
    first, second = itertools.islice(states(SIZES), 2)
    Arrays.save(first, "a")
    Arrays.save({"layer": second["layer"]}, "b")
    (dataset := sp.open("run")).read("layer", 0, 1)
    assert sp.forget("run", "a", **CPU).rewritten_shards == 1
    assert dataset.load("layer").tobytes() == second["layer"].tobytes()


def test_a_series_keeps_to_a_small_budget(monkeypatch, device):
    executor = EXECUTORS.get(device)
    executor = use_executor(
        monkeypatch, executor.device, lanes=2, batch_nbytes=1 << 19, budget_nbytes=(limit := 24 << 20)
    )
    peaks, take_share = [], type(claim := executor.pool.budget).__setattr__
    monkeypatch.setattr(type(claim), "__setattr__", lambda *given: (take_share(*given), peaks.append(claim.used))[0])
    sizes = {"w": 500_000 if executor.device.label == "emulator" else 20_000_000}
    steps, _ = take(Arrays, 2, states(sizes), device=device)
    assert loaded(device=device) == steps["step-1"] and shards_of()[1] and 0 < max(peaks) <= limit


def test_random_saves_and_prunes_keep_every_snapshot():
    rng, sizes = random.Random(0), zip("abcde", (9, 40_000, 70_001, 300_000, 5000), strict=True)
    runs = {name: drifting(size, 1e-3, seed=size) for name, size in sizes}
    state, expected = {name: next(run) for name, run in runs.items()}, {}
    for number in range(40):
        state |= {name: next(runs[name]) for name in rng.sample(sorted(runs), 3)}
        saved = {name: state[name] for name in rng.sample(sorted(runs), 4)}
        Arrays.save(saved, str(number), shard_size="256KiB")
        expected[str(number)] = bits_of(saved)
        if len(expected) > 3:
            sp.forget("run", gone := rng.choice(list(expected)), erase=rng.random() < 0.5, **CPU)
            del expected[gone]
        if rng.random() < 0.15:
            sp.remove("run", gone := rng.choice(list(saved)), **CPU)
            expected = {name: {key: own[key] for key in own if key != gone} for name, own in expected.items()}
        assert_whole(Arrays, expected)
    assert any(shard["erased"] for shard in shards_of()[1])


def test_a_forged_base_is_refused():
    steps, _ = take(Arrays, 3, states({"w": 30_000}))
    size = 60_000
    others = [[size, size], [size, 2 * size], [size, 1], [size, -1], [size - 1, 0], [size, 0, 0, 0], [size, -2]]
    shutil.copytree("run", "sound")
    for column, value in [*itertools.product(["base", "history"], ODD_VALUES), *(("base", own) for own in others)]:
        shutil.rmtree("run")
        forgery = Forgery(Path(shutil.copytree("sound", "run")))
        forgery.shards[column][-1] = value
        forgery.store()
        with pytest.raises(sp.DamageError):
            loaded()
    shutil.rmtree("run")
    shutil.copytree("sound", "run")
    assert_whole(Arrays, steps)
