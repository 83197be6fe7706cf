"""What only a real card can show: streams, and memory that is not the host's."""

import numpy as np
import pytest
from helpers import assert_same_bits
from test_gpu_products import bottleneck, shuffled

import opsapi
from opsapi import BackendError, Constant, Model, TensorInfo, Workload, workloads
from opsapi.compiler.cuda import stacking
from opsapi.testing import backend_fixture, to_numpy

on_card = backend_fixture({"cupy": "cupy", "cuda": "cuda"})
SHAPE = (1 << 12, 1 << 10)


@pytest.fixture
def cupy(on_card):
    import cupy

    return cupy


def halve():
    inputs = [TensorInfo(SHAPE, "float32"), Constant(np.float32([0.5]))]
    return Workload(workloads.Prelu(), inputs)


def late_input(xp, zeros):
    """Queue much work, of which only the last gives the value -200."""
    for _ in range(200):
        xp.subtract(zeros, 1, out=zeros)
    return zeros


@pytest.mark.parametrize("how", ["plain", "memory", "async"])
def test_work_is_ordered_with_the_callers_stream(cupy, how):
    work = halve()
    memory = work.working_memory()
    with cupy.cuda.Stream(non_blocking=True):
        x = late_input(cupy, cupy.zeros(SHAPE, "f4"))
        if how == "async":
            (y,) = work.execute_async(x).result(60)
        else:
            (y,) = work.execute(x, memory=memory if how == "memory" else None)
        assert bool(cupy.all(y == -100))


@pytest.mark.parametrize("into", [False, True], ids=["fresh", "out"])
def test_work_is_ordered_with_a_torch_stream(cupy, into):
    torch, work = pytest.importorskip("torch"), halve()
    with torch.cuda.stream(torch.cuda.Stream()):
        out = torch.zeros(SHAPE, device="cuda") if into else None
        x = late_input(torch, torch.zeros(SHAPE, device="cuda"))
        (y,) = work.execute(x, out=out)
        assert bool(torch.all(y == -100))


def test_each_working_memory_has_its_own_stream(cupy):
    work = halve()
    assert work.working_memory().stream.ptr != work.working_memory().stream.ptr


def test_execute_never_waits_for_the_card(cupy):
    """Capturing a graph fails on any synchronization or copy from the host."""
    info = TensorInfo((50, 3), "int8", scale=[1, 2, 3], zero_point=[1, 2, 3], axis=1)
    work = Workload(workloads.Reduce(operation="mean", axes=(0,)), [info])
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, out = cupy.full((50, 3), 7, "int8"), cupy.zeros(3, "int8")
        work.execute(x)
        stream.begin_capture()
        work.execute(x, out=out)
        stream.end_capture().launch(stream)
        assert out.tolist() == [7, 7, 7]


def test_a_profile_holds_time_on_the_device(cupy):
    work, x = halve(), cupy.ones(SHAPE, "f4")
    with opsapi.profile() as profile:
        work.execute(x)
    (event,) = profile.events
    assert event.duration > 0


@pytest.fixture
def case(cupy):
    """A model with enough kernels for a graph, some samples, and their results."""
    net, x = bottleneck("int8", 9, blocks=3)
    xs = shuffled(x, 40)
    return Model(net), xs, Model(net, backend="numpy").execute(xs)[0]


@pytest.mark.parametrize("count", [1, 7])
@pytest.mark.parametrize("library", ["cupy", "torch", "jax"])
def test_a_model_takes_each_librarys_arrays_again_and_again(cupy, case, library, count):
    model, xs, ys = case
    if library == "jax" and pytest.importorskip("jax").default_backend() != "gpu":
        pytest.skip("JAX finds no GPU")
    xp = pytest.importorskip(library.replace("jax", "jax.numpy"))
    arrays = [xp.from_dlpack(cupy.asarray(xs[k : k + count])) for k in range(5)]
    results = [model.execute(x)[0] for x in arrays]
    for k, y in enumerate(results):
        assert type(y) is type(arrays[k])
        assert_same_bits(to_numpy(y), ys[k : k + count])


@pytest.mark.parametrize("count", [1, 7])
def test_a_model_never_waits_for_the_card(cupy, case, count):
    model, xs, ys = case
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, out = cupy.asarray(xs[:count]), cupy.zeros(ys[:count].shape, "int8")
        model.execute(x), model.execute(x)
        stream.begin_capture()
        model.execute(x, out=out)
        stream.end_capture().launch(stream)
        assert_same_bits(out.get(), ys[:count])


def test_samples_on_the_host_travel_in_chunks(case, monkeypatch):
    model, xs, ys = case
    monkeypatch.setattr(stacking, "_HOST_CHUNK_BYTES", 6 * xs[0].nbytes)
    assert_same_bits(model.execute(xs)[0], ys)


def test_exhausted_memory_leaves_a_model_usable(cupy, case):
    model, xs, ys = case
    x, pool = cupy.asarray(xs), cupy.cuda.MemoryPool()
    model.execute(x)
    pool.set_limit(size=512)
    with (
        cupy.cuda.using_allocator(pool.malloc),
        pytest.raises((BackendError, MemoryError)),
    ):
        model.execute(x)
    assert_same_bits(model.execute(x)[0].get(), ys)
