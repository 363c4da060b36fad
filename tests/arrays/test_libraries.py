"""PyTorch, JAX, CuPy and the protocols, on the host and on a GPU."""

import copy
import io
import os
import sys
from types import SimpleNamespace

import dask.array as da
import ml_dtypes
import numpy as np
import pytest

import shardpress as sp
from tests.support.arrays import GRID, bits_of, field, noise

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

WHERE = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
SMALL_FLOATS = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
DTYPES = [*SMALL_FLOATS, "float16", "float32", "int32", "uint8", "bool", "complex64"]
SPIN_CYCLES = 200_000_000


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def numbers(name):
    return noise((30, 50), getattr(ml_dtypes, name, name))


def bytes_in(tensor):
    return tensor.cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8).numpy().tobytes()


@WHERE
def test_torch_tensors_go_both_ways(torch, where):
    arrays = {name: numbers(name) for name in DTYPES}
    as_bytes = {name: torch.from_numpy(array.view("u1")).to(where) for name, array in arrays.items()}
    tensors = {name: tensor.view(getattr(torch, name))[1:, ::3].T for name, tensor in as_bytes.items()}
    dataset = sp.compress(tensors | {"none": tensors["bool"][:0], "one": tensors["int32"][1, 1]}, "ds")
    loaded, plain = dataset.load(device=torch.device(where)), dataset.load(library="numpy")
    assert loaded["none"].shape == (0, 29) and loaded["one"].equal(tensors["int32"][1, 1])
    for name, tensor in tensors.items():
        expected = arrays[name][1:, ::3].T
        blob, out = sp.encode(tensor, "lz4"), torch.empty_like(tensor)
        assert dataset.load(name, out=out) is out and bits_of(plain[name]) == bits_of(expected)
        for found in (loaded[name], out, sp.decode(blob), sp.decode(torch.as_tensor(blob, device=where))):
            assert (found.dtype, found.shape, found.device) == (tensor.dtype, tensor.shape, tensor.device)
            assert bytes_in(found) == expected.tobytes()


def test_torchs_lazy_views_are_resolved_and_its_other_layouts_refused(torch):
    values = torch.tensor([1 + 2j, 3 - 4j])
    tensors = [values.conj(), values.conj().imag, torch.nn.Parameter(torch.ones(2)), torch.ones(1).expand(3)]
    dataset = sp.compress(tensors, "ds")
    assert all(map(torch.equal, dataset.load(), tensors))
    for name in "013":
        with pytest.raises(sp.UsageError, match="must be writable"):
            dataset.load(name, out=tensors[int(name)])
    for odd in (torch.ones(2).to_sparse(), torch.ones(2, device="meta")):
        with pytest.raises(sp.UsageError, match="'w': it is a sparse, quantised, nested or meta tensor"):
            sp.compress({"w": odd}, "other")
    with pytest.raises(sp.UsageError, match="PyTorch has no dtype >f4"):
        sp.compress(GRID.astype(">f4"), "big-endian").load(library="torch")


def test_stored_data_imports_no_library(torch, monkeypatch):
    dataset = sp.compress(torch.ones(3, dtype=torch.bfloat16), "ds")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert bits_of(dataset.load()) == bits_of(np.ones(3, ml_dtypes.bfloat16))
    with pytest.raises(sp.UsageError, match="torch cannot be imported"):
        dataset.load(library="torch")


@WHERE
def test_training_goes_on_right_after_submit_and_resumes_exactly(torch, where):
    def new_run():
        layers = (torch.nn.Linear(64, 512), torch.nn.BatchNorm1d(512), torch.nn.Linear(512, 512))
        model = torch.nn.Sequential(*layers).to(where, torch.bfloat16)
        return model, torch.optim.AdamW(model.parameters())

    def step(model, optimiser):
        optimiser.zero_grad()
        model(batch).square().mean().backward()
        optimiser.step()

    def state_of(model, optimiser):
        return {"model": model.state_dict(), "optimiser": optimiser.state_dict()}

    torch.manual_seed(0)
    run, resumed, batch = new_run(), new_run(), torch.randn(8, 64).to(where, torch.bfloat16)
    step(*run)
    expected = copy.deepcopy(state_of(*run))
    job = sp.submit(state_of(*run), "ds", shard_size="64KiB")
    step(*run)

    loaded = job.result().load()
    groups = [state["optimiser"].pop("param_groups") for state in (loaded, expected)]
    assert groups[0] == groups[1]
    torch.testing.assert_close(loaded, expected, rtol=0, atol=0, check_device=False)
    resumed[0].load_state_dict(loaded["model"])
    resumed[1].load_state_dict(loaded["optimiser"] | {"param_groups": groups[0]})
    step(*resumed)
    torch.testing.assert_close(resumed[0].state_dict(), run[0].state_dict(), rtol=0, atol=0)

    job.result().load("model", out=run[0].state_dict())
    torch.testing.assert_close(run[0].state_dict(), expected["model"], rtol=0, atol=0)


@WHERE
def test_jax_arrays_go_both_ways(where):
    jax = pytest.importorskip("jax")
    place = jax.devices("cpu" if where == "cpu" else "gpu")[0]
    arrays = {name: numbers(name) for name in DTYPES} | {"none": field(0), "one": np.array(3, "i4")}
    there = jax.device_put(arrays, place)
    dataset = sp.compress(there, "ds")
    loaded = dataset.load(device=where)
    for name, array in arrays.items():
        for found in (loaded[name], sp.decode(sp.encode(there[name]))):
            assert found.device == place and bits_of(found) == bits_of(array), name
    with pytest.raises(sp.UsageError, match="must be writable"):
        dataset.load(out=there)
    with pytest.raises(sp.UsageError, match="JAX would narrow float64"):
        sp.compress(np.ones(3), "wide").load(library="jax")


def test_any_dlpack_producer():
    class Foreign:
        """From before the protocol had versions."""

        def __init__(self, array, device=(1, 0)):
            self.array, self.device = array, device

        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

        def __dlpack_device__(self):
            return self.device

    assert bits_of(sp.compress(Foreign(GRID[::-1, 2]), "ds").load()) == bits_of(GRID[::-1, 2])
    with pytest.raises(sp.UsageError, match="device type 10"):
        sp.encode(Foreign(GRID, (10, 0)))


@pytest.mark.gpu
def test_cupy_arrays_go_both_ways(cupy):
    arrays = {name: numbers(name) for name in DTYPES}
    dataset = sp.compress(arrays, "ds")
    on_gpu = dataset.load(device="gpu")
    lazy = {name: dataset.to_dask(name, device="gpu", chunks=(7, 20)) for name in DTYPES}
    assert all(isinstance(array, cupy.ndarray) for array in (*on_gpu.values(), *(a._meta for a in lazy.values())))
    again = sp.compress([on_gpu, {name: array[::-1, 1:] for name, array in on_gpu.items()}, lazy], "again").load()
    for name, array in arrays.items():
        assert bits_of(again[0][name]) == bits_of(again[2][name]) == bits_of(array)
        assert bits_of(again[1][name]) == bits_of(array[::-1, 1:])
        assert bits_of(sp.decode(sp.encode(on_gpu[name])).get()) == bits_of(array)
    with pytest.raises(sp.UsageError, match="the device is 'cpu', but an array lies on gpu"):
        sp.compress(on_gpu, "other", device="cpu")
    assert bits_of(sp.open("ds", device="gpu")["float32"][::-2, 3]) == bits_of(arrays["float32"][::-2, 3])


@pytest.mark.gpu
@pytest.mark.parametrize("protocol", ["torch", "cupy", "interface"])
def test_the_producers_stream_is_honoured(torch, cupy, protocol):
    """Each call comes while the stream still spins, before the values are written."""
    stream, tensor = torch.cuda.Stream(), torch.zeros(1 << 20, device="cuda")
    array, as_cupy = cupy.asarray(tensor), cupy.cuda.Stream.from_external(stream)
    interface = array.__cuda_array_interface__ | {"stream": stream.cuda_stream}
    source, current = {
        "torch": (tensor, torch.cuda.stream(stream)),
        "cupy": (array, as_cupy),
        "interface": (SimpleNamespace(__cuda_array_interface__=interface), cupy.cuda.Stream(non_blocking=True)),
    }[protocol]

    def write_late(value):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(SPIN_CYCLES)
            tensor.fill_(value)
        assert not stream.query()

    for value in (1, 3):  # the first round also compiles, which outlasts the spin
        with current:
            write_late(value)
            dataset = sp.compress(source, "ds", overwrite=True)
            write_late(value + 1)
            blob = sp.encode(source)
            write_late(-1)
            dataset.load(out=source)
        torch.cuda.synchronize()
        assert (tensor == value).all() and (sp.decode(blob.get(), library="numpy") == value + 1).all()


@pytest.mark.gpu
@pytest.mark.slow
def test_a_device_block_past_4_gib(cupy):
    array = cupy.arange(70_001 * 8000, dtype=cupy.int64).reshape(8000, -1)
    sources = {"block": da.from_array(array, -1, name=False, asarray=False), "strided": array[::-1, 1:].T}
    dataset = sp.compress(sources, "ds", codec="bitpack")
    assert array.nbytes > 1 << 32 and (dataset.load("block", device="gpu") == array).all()
    out = cupy.zeros_like(array)
    dataset.load("strided", out=out[::-1, 1:].T)
    assert (out[:, 1:] == array[:, 1:]).all() and not out[:, 0].any()
    assert (sp.decode(sp.encode(array[::-1], "bitpack")) == array[::-1]).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("optimiser_name", ["AdamW", "SGD", "LBFGS"])
def test_state_dicts_come_back_as_from_torch_load(torch, optimiser_name):
    """Without its version the observer resets its `eps`, and `MultiStepLR` calls a method of `Counter`."""
    schedulers = torch.optim.lr_scheduler

    def start():
        observer = torch.ao.quantization.MinMaxObserver(eps=2**-12)
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), observer)
        optimiser = getattr(torch.optim, optimiser_name)(model.parameters(), lr=0.1)
        stages = [schedulers.LinearLR(optimiser), schedulers.MultiStepLR(optimiser, [2, 2, 5])]
        chain = schedulers.SequentialLR(optimiser, stages, [1])
        return model, optimiser, chain, stages[1], schedulers.ReduceLROnPlateau(optimiser)

    def loss():
        (value := run[0](torch.eye(4)).sum()).backward()
        return value

    def comparable(value):
        if isinstance(value, dict):
            return type(value), comparable([*value.items()]), getattr(value, "_metadata", None)
        if isinstance(value, torch.Tensor):
            return value.dtype, value.shape, value.detach().numpy().tobytes()
        return type(value), [*map(comparable, value)] if isinstance(value, list | tuple) else value

    run, resumed = start(), start()
    run[1].step(loss)
    run[2].step()
    saved = [part.state_dict() for part in run]
    torch.save(saved, file := io.BytesIO())
    expected = comparable(torch.load(io.BytesIO(file.getvalue())))
    loaded = sp.compress(saved, "ds", device="cpu").load()
    assert comparable(loaded) == expected
    for part, state in zip(resumed, loaded, strict=True):
        part.load_state_dict(state)
    assert comparable([part.state_dict() for part in resumed]) == expected
    assert resumed[3]._get_closed_form_lr() == run[3]._get_closed_form_lr()
