"""The execution interface: arguments, results, working memory and futures."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracles
import pytest
from helpers import BFLOAT16, assert_same_bits

import opsapi
from opsapi import Constant, TensorInfo, Workload, workloads
from opsapi.arrays import library, place_of
from opsapi.arrays.places import overlapping
from opsapi.testing import from_numpy, to_numpy

SHAPE = (6, 50)
X = np.random.default_rng(0).normal(size=SHAPE).astype("f4")
ALPHA = np.linspace(-1, 2, 50, dtype="f4")
EXPECTED = oracles.prelu(X, ALPHA)


def prelu(shape=SHAPE, **options):
    inputs = [TensorInfo(shape, "float32"), Constant(ALPHA)]
    return Workload(workloads.Prelu(), inputs, **options)


def unaligned(x):
    shifted = np.zeros(x.nbytes + 1, "u1")[1:].view(x.dtype).reshape(x.shape)
    shifted[...] = x
    return shifted


class Subclass(np.ndarray):
    pass


LAYOUTS = {
    "strided": lambda x: x.repeat(2, axis=1)[:, ::2],
    "transposed": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "unpickled": lambda x: pickle.loads(pickle.dumps(x)),
    "subclass": lambda x: x.copy().view(Subclass),
}


def test_attributes(backend):
    work = prelu(name="slopes")
    assert work.inputs == work.outputs == (TensorInfo(SHAPE, "float32"),)
    assert (work.backend, work.arithmetic.name, work.name) == (
        backend,
        "armnn",
        "slopes",
    )
    assert work.id != prelu().id
    assert f"slopes on backend {backend!r}" in work.explain()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_memory_layout(backend, layout):
    work, out = prelu(), LAYOUTS[layout](np.zeros_like(X))
    assert_same_bits(work.execute(LAYOUTS[layout](X))[0], EXPECTED)
    assert work.execute(X, out=[out])[0] is out
    assert_same_bits(out, EXPECTED)


def test_read_only_and_broadcast_inputs(backend):
    frozen = np.frombuffer(X.tobytes(), "f4").reshape(SHAPE)
    assert_same_bits(prelu().execute(frozen)[0], EXPECTED)
    rows = np.broadcast_to(X[0], SHAPE)
    assert_same_bits(prelu().execute(rows)[0], np.broadcast_to(EXPECTED[0], SHAPE))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_empty_arrays(backend, dtype):
    options = {"scale": 1} if dtype == "int8" else {}
    x, vector = TensorInfo((0, 4, 3), dtype, **options), Constant(np.ones(3, "f4"))
    for descriptor, inputs, outputs, shape in [
        (workloads.Prelu(), [x, vector], [x], x.shape),
        (
            workloads.BatchNormalization(eps=1, layout="NHWC"),
            [x, *[vector] * 4],
            [x],
            x.shape,
        ),
        (workloads.Reduce(operation="mean", axes=(1,)), [x], None, (0, 3)),
        (workloads.Reduce(operation="max", axes=(1,)), [x], None, (0, 3)),
        (
            workloads.SpaceToBatchNd(
                block_shape=(3,), padding=((1, 1),), layout="NHWC"
            ),
            [x],
            None,
            (0, 2, 3),
        ),
    ]:
        (y,) = Workload(descriptor, inputs, outputs).execute(np.empty(x.shape, dtype))
        assert (y.shape, y.dtype) == (shape, dtype)


@pytest.mark.parametrize("shift", [0, 1, -7, 150])
def test_out_may_overlap_an_input(backend, xp, shift):
    memory = np.zeros(1000, "f4")
    memory[300:600] = X.ravel()
    memory = from_numpy(memory, xp)
    if library(memory) == "jax":
        pytest.skip("JAX's arrays cannot be written to")
    x, out = (xp.reshape(memory[k : k + 300], SHAPE) for k in (300, 300 + shift))
    prelu().execute(x, out=out)
    assert_same_bits(to_numpy(out), EXPECTED)


def test_results_are_fresh_even_where_nothing_is_done(backend):
    x = X.copy()
    for inputs, given in ([TensorInfo(SHAPE, "float32")], [x]), ([Constant(x)], []):
        work = Workload(workloads.Reduce(operation="max", axes=()), inputs)
        (first,) = work.execute(*given)
        if library(first) != "jax":
            first[...] = 0
        assert_same_bits(to_numpy(work.execute(*given)[0]), X)
        assert_same_bits(x, X)


def test_constants_are_copied(backend):
    alpha = ALPHA.copy()
    work = Workload(
        workloads.Prelu(), {"alpha": Constant(alpha), "x": TensorInfo(SHAPE, "float32")}
    )
    alpha[:] = 0
    assert_same_bits(work.execute(X)[0], EXPECTED)


def test_any_input_may_be_the_constant(backend, xp):
    inputs = [Constant(from_numpy(X, xp)), TensorInfo((50,), "float32")]
    assert_same_bits(Workload(workloads.Prelu(), inputs).execute(ALPHA)[0], EXPECTED)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_results_come_back_beside_the_first_input(backend, xp, dtype):
    if dtype == BFLOAT16 and "strict" in xp.__name__:
        pytest.skip("the array API has no bfloat16")
    work = Workload(
        workloads.Prelu(), [TensorInfo(SHAPE, dtype), TensorInfo((50,), "float32")]
    )
    host = X.astype(dtype)
    x = from_numpy(host, xp)
    (y,) = work.execute(x, ALPHA)
    assert place_of(y) == place_of(x)
    assert_same_bits(to_numpy(y), oracles.prelu(host.astype("f4"), ALPHA).astype(dtype))


def test_views_in_any_library(backend, xp):
    wide = from_numpy(np.pad(X.T, ((0, 0), (1, 0))), xp)
    shifted = xp.reshape(from_numpy(np.pad(X.ravel(), (1, 0)), xp)[1:], SHAPE)
    for x in (wide[:, 1:].T, shifted, xp.flip(from_numpy(X[::-1], xp), axis=0)):
        assert_same_bits(to_numpy(prelu().execute(x)[0]), EXPECTED)


def test_a_torch_tensor_that_needs_gradients(backend):
    torch = pytest.importorskip("torch")
    (y,) = prelu().execute(torch.tensor(X, requires_grad=True))
    assert_same_bits(to_numpy(y), EXPECTED)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ([X.astype("f8")], TypeError, "float32 with shape .6, 50., but got float64"),
        ([X.view("i4")], TypeError, "but got int32"),
        ([X.astype(X.dtype.newbyteorder())], TypeError, "but got [<>]f4"),
        ([X.T], ValueError, "but got shape .50, 6."),
        ([X.ravel()], ValueError, "but got shape .300,."),
        ([X[None]], ValueError, "but got shape"),
        ([X.tolist()], TypeError, "but got list"),
        ([None], TypeError, "but got NoneType"),
        ([np.ma.masked_less(X, 0)], TypeError, "MaskedArray"),
        ([], TypeError, "takes 1 input"),
        ([X, ALPHA], TypeError, "takes 1 input.*but got 2"),
    ],
)
def test_wrong_inputs(backend, inputs, error, message):
    work = prelu()
    with pytest.raises(error, match=f"^Prelu.*{message}") as caught:
        work.execute(*inputs)
    assert isinstance(caught.value, opsapi.OpsapiError)
    assert_same_bits(work.execute(X)[0], EXPECTED)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros(SHAPE), "float64"),
        (np.zeros((50, 6), "f4"), "shape"),
        (np.broadcast_to(X, SHAPE), "read-only"),
        (np.lib.stride_tricks.as_strided(X.copy(), SHAPE, (0, 4)), "is broadcast"),
        ([X, X], "takes 1 out"),
        ((), "takes 1 out"),
        ("out", "str"),
    ],
)
def test_wrong_out(backend, out, message):
    with pytest.raises(opsapi.OpsapiError, match=message):
        prelu().execute(X, out=out)


def test_working_memory(backend):
    work = prelu()
    first, second = work.working_memory(), work.working_memory()
    for memory, x in (first, X), (second, -X):
        opsapi.arrays.assign(memory.inputs[0], x)
    for memory in first, second:
        assert work.execute(memory=memory)[0] is memory.outputs[0]
    (fresh,) = work.execute(2 * X, memory=first)
    assert_same_bits(fresh, 2 * EXPECTED)
    assert_same_bits(to_numpy(first.outputs[0]), EXPECTED)
    assert_same_bits(to_numpy(second.outputs[0]), oracles.prelu(-X, ALPHA))
    with pytest.raises(opsapi.ArgumentError, match="its own working_memory"):
        prelu().execute(memory=first)


def test_running_on_working_memory_allocates_no_array():
    work = Workload(
        workloads.Reduce(operation="sum", axes=(0,)),
        [TensorInfo((300, 9000), "float32")],
    )
    memory = work.working_memory()
    memory.inputs[0][...] = 1
    assert memory.scratch.size > 0
    tracemalloc.start()
    work.execute(memory=memory)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1000
    assert np.all(memory.outputs[0] == 300)


def test_execute_async(backend, xp):
    work = prelu()
    futures = [work.execute_async(from_numpy(X * 2**k, xp)) for k in range(4)]
    for k, future in enumerate(futures):
        assert_same_bits(to_numpy(future.result(60)[0]), EXPECTED * 2**k)
    memory = work.working_memory()
    assert work.execute_async(memory=memory).result(60)[0] is memory.outputs[0]
    assert isinstance(work.execute_async(X.T).exception(60), opsapi.ArgumentError)


def test_a_workload_can_be_pickled_and_copied(backend):
    work = prelu(name="first", arithmetic="tflm")
    with opsapi.use_backend("numpy"):
        twins = pickle.loads(pickle.dumps(work)), copy.deepcopy(work)
    for twin in twins:
        assert (twin.name, twin.backend) == ("first", backend)
        assert twin.arithmetic == work.arithmetic and twin.id != work.id
        assert_same_bits(twin.execute(X)[0], EXPECTED)


def test_a_workload_refuses_traced_arrays():
    with pytest.raises(opsapi.ArgumentTypeError, match=r"use opsapi\.ops"):
        opsapi.jit(prelu().execute)(X)


def test_supports_takes_every_argument_of_a_workload():
    inputs = [TensorInfo(SHAPE, "float32"), Constant(ALPHA)]
    assert opsapi.supports(workloads.Prelu(), inputs, name="first", threads=1)


def test_a_derived_profile_changes_one_rule(backend):
    armnn = opsapi.Arithmetic.named("armnn")
    derived = armnn.derive(quantize=opsapi.quant.ViaFloat(ties="even"))
    x = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, -2.5])
    tensors = [TensorInfo((6,), "float32")], [TensorInfo((6,), "int8", scale=1)]
    work = Workload(workloads.Quantize(), *tensors, arithmetic=derived)
    assert work.execute(x)[0].tolist() == [0, 2, 2, 0, -2, -2]


def test_64_bit_host_arrays_reach_every_backend(backend):
    x = np.array([1 + 2.0**-40, 3])
    work = Workload(workloads.Reduce(operation="min"), [TensorInfo((2,), "float64")])
    assert work.execute(x)[0] == x[0]


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_jax_arrays_get_64_bit_results_from_any_backend(backend):
    jnp = pytest.importorskip("jax.numpy")
    cast, infos = workloads.Cast(dtype="int64"), [TensorInfo((2,), "float32")]
    (y,) = Workload(cast, infos, backend=backend).execute(jnp.asarray([1.0, 2.0**40]))
    assert y.tolist() == [1, 2**40]


def test_overlapping_arrays_are_found_among_many():
    x = np.zeros(20)
    arrays = [x[12:14], x[:10], np.zeros(3), x[10:12], x[8:9], x[2:3], x[5:5]]
    assert overlapping(arrays) == {1, 4, 5}


@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_a_sparse_tensor_is_refused(name):
    x = pytest.importorskip("torch").asarray(X).to_sparse()
    for take in prelu(backend=name).execute, Constant:
        with pytest.raises(opsapi.ArgumentTypeError, match="sparse"):
            take(x)


@pytest.mark.parametrize("take", [opsapi.ops.softmax, opsapi.jit(abs)])
def test_a_function_refuses_a_masked_array(take):
    with pytest.raises(opsapi.ArgumentTypeError, match="mask"):
        take(np.ma.masked_less(X, 0))


class Own:
    """A user's descriptor, which says that its output is like its input."""

    def __init__(self, function):
        self.function = function

    def infer(self, x):
        return (x,)

    def bind(self, inputs, outputs, arithmetic):
        return self.function


def test_a_memory_that_is_in_use_is_refused():
    def again(x):
        with ThreadPoolExecutor(1) as other:
            errors.append(other.submit(work.execute, memory=memory).exception())
        return (x,)

    work = Workload(Own(again), [TensorInfo(SHAPE, "float32")], backend="numpy")
    memory, errors = work.working_memory(), []
    for _ in range(2):
        work.execute(memory=memory)
    assert ["another call is using" in str(error) for error in errors] == [True] * 2


@pytest.mark.parametrize("name", ["numpy", "cpu"])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x, "a bare array"),
        (lambda x: (x[:1],), "gave float32.1, 50."),
        (lambda x: (x > 0,), "gave bool"),
        (lambda x: (x, x), "gave float32.6, 50., float32"),
        (None, "bind must return a function"),
    ],
)
def test_an_own_descriptor_is_held_to_its_outputs(name, function, message):
    info, net = TensorInfo(SHAPE, "float32"), opsapi.Network()
    net.output(net.add(Own(function), net.input(info)))
    with pytest.raises(opsapi.DescriptorError, match=message):
        Workload(Own(function), [info], backend=name).execute(X)
    with pytest.raises(opsapi.DescriptorError, match=message):
        opsapi.Model(net, backend=name).execute(X)


def test_an_own_descriptor_that_cannot_be_traced_says_so():
    own = Own(lambda x: (np.exp(x),))
    with pytest.raises(opsapi.TraceError, match="not NumPy's"):
        Workload(own, [TensorInfo(SHAPE, "float32")], backend="cpu")
