"""The `cuda` backend as users call it, with the fake CuPy in place of the real one."""

import sys
from concurrent.futures import ThreadPoolExecutor

import fake_cupy as cupy
import numpy as np
import pytest
import stand_in
from helpers import assert_same_bits
from random_networks import Builder

import opsapi
from opsapi import BackendError, Model, OutOfMemoryError
from opsapi import workloads as w
from opsapi.arrays import libraries
from opsapi.arrays.places import Resident
from opsapi.backends import CudaBackend
from opsapi.compiler import cuda
from opsapi.compiler.cuda import stacking


@pytest.fixture(autouse=True)
def fake_card(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(libraries._MODULES, "cupy", "cupy")
    monkeypatch.setitem(libraries._library_of_class, cupy.ndarray, "cupy")
    monkeypatch.setattr(cuda, "CudaTarget", stand_in.StandInTarget)
    monkeypatch.setattr(stand_in, "ASSEMBLES", False)
    libraries.module.cache_clear()
    yield
    libraries.module.cache_clear()


@pytest.fixture(scope="module")
def net():
    """Six layers, between arrays whose sizes spoil the alignment of a second sample."""
    b = Builder(np.random.default_rng(1), "int8")
    x = b.input((1, 5, 7, 3))
    for channels in (8, 16, 12, 8, 8, 5):
        shape = (channels, 3, 3, x.shape[3])
        layer = w.Convolution2d(padding="same", layout="NHWC")
        x = b.weighted(layer, x, shape, 0, np.prod(shape[1:]))
    b.net.output(x)
    return b.net


@pytest.fixture(scope="module")
def data(net):
    xs = np.random.default_rng(0).integers(-128, 128, (23, 5, 7, 3), "int8")
    (ys,) = Model(net, backend="numpy").execute(xs)
    assert len({y.tobytes() for y in ys}) == len(ys)
    return xs, ys


@pytest.fixture
def model(net):
    return Model(net, backend="cuda")


def counted(call):
    before = cupy.counts.copy()
    call()
    return cupy.counts - before


@pytest.mark.parametrize("count", [1, 7])
def test_a_graph_serves_any_arrays_and_nothing_waits_or_copies(model, data, count):
    xs, ys = data
    arrays = [cupy.asarray(xs[k : k + count]) for k in range(5)]
    results = [model.execute(x) for x in arrays[:2]]
    for x in arrays[2:]:
        calls = counted(lambda x=x: results.append(model.execute(x)))
        assert calls == {"graphs": 1, "launches": 2}
    for k, (y,) in enumerate(results):
        assert_same_bits(y.get(), ys[k : k + count])


def test_a_caller_may_capture_a_graph(model, data):
    x, out = cupy.asarray(data[0][:1]), cupy.empty(data[1][:1].shape, "int8")
    cupy.get_current_stream().synchronize()
    with cupy.Stream() as stream:
        model.execute(x), model.execute(x)
        stream.begin_capture()
        model.execute(x, out=out)
        stream.end_capture().launch()
        assert_same_bits(out.get(), data[1][:1])


@pytest.mark.parametrize("count", [1, 7])
@pytest.mark.parametrize("how", ["plain", "memory", "async"])
def test_work_is_ordered_with_the_callers_stream(model, data, how, count):
    memory = model.working_memory() if how == "memory" else None
    with cupy.Stream():
        for k in range(3):
            x = cupy.asarray(data[0][k : k + count])
            if how == "async":
                (y,) = model.execute_async(x).result(60)
            else:
                (y,) = model.execute(x, memory=memory)
            assert_same_bits(y.get(), data[1][k : k + count])


def test_only_an_input_on_the_host_is_waited_for(model, data):
    """Were it pinned, CuPy might still be reading it as the caller writes the next."""
    x, out = data[0][:1], cupy.empty(data[1][:1].shape, "int8")
    for given, waits in (x, 1), (cupy.asarray(x), 0):
        before = cupy.counts["waits"]
        model.execute(given, out=out)
        assert cupy.counts["waits"] - before == waits


def test_async_work_follows_the_stream_of_its_out(net, data):
    model = Model(net, backend="numpy")
    with cupy.Stream():
        out = cupy.zeros(data[1][:1].shape, "int8")
        model.execute_async(data[0][:1], out=out).result(60)
        assert_same_bits(out.get(), data[1][:1])


def test_a_working_memory_is_ready_on_any_stream(model, data):
    with cupy.Stream() as maker:
        memory = model.working_memory(samples=7)
    with cupy.Stream():
        memory.inputs[0][...] = cupy.asarray(data[0][:7])
        (y,) = model.execute(memory=memory)
        y.get()
        maker.synchronize()
        assert y is memory.outputs[0]
        assert_same_bits(y.get(), data[1][:7])


@pytest.mark.parametrize("key", [np.s_[1:8], np.s_[::3], np.s_[1:2]])
def test_views_go_in_and_out(model, data, key):
    out = cupy.zeros(data[1].shape, "int8")
    model.execute(cupy.asarray(data[0])[key], out=out[key])
    expected = np.zeros_like(data[1])
    expected[key] = data[1][key]
    assert_same_bits(out.get(), expected)


@pytest.mark.parametrize("limit", ["_CHUNK_BYTES", "_MOST_SAMPLES"])
def test_many_samples_go_in_chunks(model, data, limit, monkeypatch):
    monkeypatch.setattr(stacking, limit, 10_000 if limit == "_CHUNK_BYTES" else 5)
    x, results = cupy.asarray(data[0]), []
    assert counted(lambda: results.extend(model.execute(x)))["graphs"] >= 3
    assert_same_bits(results[0].get(), data[1])


@pytest.mark.parametrize("key", [np.s_[:], np.s_[::-2]])
def test_samples_on_the_host_are_never_all_on_the_card(model, data, key, monkeypatch):
    monkeypatch.setattr(stacking, "_HOST_CHUNK_BYTES", 600)
    xs, ys = (np.concatenate([each] * 9)[key] for each in data)
    model.execute(xs[:2])
    monkeypatch.setattr(cupy, "most_bytes", xs.nbytes // 2)
    assert_same_bits(model.execute(xs)[0], ys)
    out = np.zeros_like(ys)
    assert model.execute(xs, out=out)[0] is out
    assert_same_bits(out, ys)


def test_threads_share_a_model(model, data):
    def run(k):
        with cupy.Stream():
            return model.execute(cupy.asarray(data[0][k : k + 1 + k % 2]))[0].get()[0]

    with ThreadPoolExecutor(4) as pool:
        assert_same_bits(np.stack(list(pool.map(run, range(22)))), data[1][:22])


@pytest.mark.parametrize("where", [cupy.asarray, np.asarray], ids=["card", "host"])
@pytest.mark.parametrize("count", [1, 23])
def test_exhausted_memory_leaves_the_model_usable(
    model, data, count, where, monkeypatch
):
    x = where(data[0][:count])
    model.execute(x)
    monkeypatch.setattr(cupy, "most_bytes", 120)
    with pytest.raises(OutOfMemoryError, match="GPU 0 has too little memory"):
        model.execute(x)
    monkeypatch.setattr(cupy, "most_bytes", 5000)  # Scratch for a few samples.
    (y,) = model.execute(x)
    assert_same_bits(y.get() if where is cupy.asarray else y, data[1][:count])


def test_the_target_follows_the_arrays_device(net, data):
    with cupy.Device(1):
        x = cupy.asarray(data[0][:3])
    for model in Model(net), Model(net, backend="cuda"):
        (y,) = model.execute(x)
        assert y.device.id == 1
        assert_same_bits(y.get(), data[1][:3])


@pytest.mark.parametrize(
    ("device", "message"),
    [(2, "sm_70, but sm_75"), (3, "no GPU 3; this machine has 3")],
)
def test_a_device_that_cannot_serve(net, data, device, message):
    with pytest.raises(BackendError, match=message):
        Model(net, backend=CudaBackend(device=device)).execute(data[0])
    model = Model(net, backend=[CudaBackend(device=device), "numpy"])
    assert_same_bits(model.execute(data[0])[0], data[1])


def test_a_constant_that_one_stream_uploads_is_ready_for_another():
    values, x = Resident(np.arange(5)), cupy.empty(1)
    with cupy.Stream():
        values.beside(x)
    with cupy.Stream():
        assert_same_bits(values.beside(x).get(), np.arange(5))


def test_each_sample_has_its_own_state():
    net = opsapi.Network()
    x = net.input(opsapi.TensorInfo((1, 3), "int32"))
    net.variable("sum", np.int32([[1, 2, 3]]))
    total = net.add(w.ElementwiseBinary(operation="add"), x, net.read("sum"))
    net.assign("sum", total)
    net.output(total)
    model, xs = Model(net, backend="cuda"), np.arange(15, dtype="int32").reshape(5, 3)
    assert_same_bits(model.execute(xs)[0], xs + np.int32([1, 2, 3]))
    memory = model.working_memory(samples=5)
    for step in (1, 2):
        (y,) = model.execute(cupy.asarray(xs), memory=memory)
        assert_same_bits(y.get(), step * xs + np.int32([1, 2, 3]))
