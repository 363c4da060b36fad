"""States on a GPU. Each test also runs on the CPU, so that it is known to work where there is no card."""

import pytest
import torch
import torch.distributed.checkpoint as dcp

import shardpress as sp
from shardpress.integrations.torch_checkpoint import Writer, host_memory, load
from tests.torch_checkpoint import on_ranks
from tests.torch_checkpoint.ranks import Ranks
from tests.torch_checkpoint.states import described, load_into, save, tensors


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this build of PyTorch cannot use the GPU")
    return request.param


def state_at(place, seed=0):
    """With tensors that are tied, not contiguous or of no dimensions, and one that stays on the host."""
    state = {name: tensor.to(place) for name, tensor in tensors(seed).items()}
    wide = torch.randn(1500, 1024, generator=torch.Generator().manual_seed(seed)).bfloat16().to(place)
    state |= {"wide": wide, "tied": wide, "turned": wide.clone().T, "strided": wide.clone()[::2, 1::3]}
    return state | {"scalar": torch.tensor(seed + 0.5, device=place), "step": torch.tensor(seed)}


def test_tensors_are_filled_where_they_lie(place, dest):
    save(state_at(place), dest)
    state = state_at(place, 1)
    addresses = [tensor.data_ptr() for tensor in state.values()]
    assert described(load_into(state, dest)) == described(state_at("cpu"))
    assert [tensor.data_ptr() for tensor in state.values()] == addresses
    whole = load(dest, device=place)
    assert described(whole) == described(state) and whole["wide"].device.type == place
    assert whole["tied"] is whole["wide"]


def test_a_tensor_of_another_dtype_gets_converted_values(place, dest, monkeypatch):
    monkeypatch.setattr("shardpress.integrations.torch_checkpoint.checkpoint.MAX_CONVERTED_NBYTES", 600)
    saved = {name: tensor for name, tensor in state_at(place).items() if not tensor.is_complex()}
    save(saved, dest)
    loaded = load_into({name: torch.ones_like(tensor, dtype=torch.float64) for name, tensor in saved.items()}, dest)
    assert described(loaded) == described({name: tensor.cpu().double() for name, tensor in saved.items()})


def test_async_saves_see_queued_work_and_no_later_change(place, dest, monkeypatch):
    monkeypatch.setattr(host_memory, "SLAB_NBYTES", 4 << 20)
    state, others = state_at(place, 9), [state_at(place, step) for step in range(3)]
    for step, other in enumerate(others):
        if place == "cuda":
            torch.cuda._sleep(50_000_000)
        for name, tensor in state.items():
            tensor.copy_(other[name])
        future = dcp.async_save(state, storage_writer=Writer(dest, snapshot=str(step)))
        for name, tensor in state.items():
            tensor.copy_(others[step - 1][name])
        future.result()
    for step, other in enumerate(others):
        assert described(load(dest, at=str(step))) == described(other)
    assert sp.open(dest).entry("tied").link == sp.open(dest).entry("wide").link != 0


@pytest.mark.gpu
def test_staging_pins_its_copy_and_takes_no_room_on_the_gpu(dest):
    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch cannot use the GPU")
    state = {str(number): torch.randn(1 << 20, device="cuda") for number in range(8)}
    torch.cuda.reset_peak_memory_stats()
    before, staged = torch.cuda.memory_allocated(), Writer(dest).stage(state)
    assert torch.cuda.max_memory_allocated() < before + state["0"].nbytes
    assert all(tensor.is_pinned() for tensor in staged.values()) and described(staged) == described(state)


def test_fsdp_on_one_rank_resumes_to_the_same_bits(place, tmp_path):
    backend = "cpu:gloo,cuda:nccl" if place == "cuda" else "gloo"
    with Ranks(1, tmp_path, backend, has_gpu=place == "cuda") as one:
        for is_async in (False, True):
            states = one.run(on_ranks.train_and_save, dest := tmp_path / str(is_async), place, is_async)
            assert one.run(on_ranks.resume, dest, place) == states != [None]


def test_two_ranks_share_a_device(place, dest, tmp_path):
    with Ranks(2, tmp_path, has_gpu=place == "cuda") as two:
        for seed in range(2):
            two.run(on_ranks.save_tensors, dest, seed=seed, device=place, snapshot=str(seed))
            two.run(on_ranks.check_tensors, dest, (1,), seed, place)
        for is_async in (False, True):
            [(first, *later), _] = two.run(on_ranks.save_drifting_series, tmp_path / str(is_async), place, is_async)
            assert max(later) < first / 4
        two.run(on_ranks.save_tensors_and_change_them, tmp_path / "async", place)
    assert described(load(dest, at="0")) == described(load(tmp_path / "async")) == described(tensors())
