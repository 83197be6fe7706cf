"""A call that is like the one before skips most checks, and must lose nothing by it."""

import numpy as np
import pytest

from network.nets import ADD, MUL, floats, source
from opsapi import ArgumentError, ArgumentTypeError, Model, Network, TensorInfo
from opsapi import workloads as w

YES, NO = np.array([True]), np.array([False])


def branching():
    net = Network()
    test, x = net.input(TensorInfo((1,), "bool")), net.input(floats(1, 2))
    zeros = np.zeros((5000, 2), "float32")

    def square(net):  # It is too long to be compiled with the other branch.
        rows = net.add(ADD, net.add(MUL, x, x), zeros)
        return net.add(w.Slice(begin=(0, 0), size=(1, 2)), rows)

    (y,) = net.branch(test, lambda net: x, square)
    net.output(y, net.add(ADD, x, y))
    return net


def straight():
    net = Network()
    test, x = net.input(TensorInfo((1,), "bool")), net.input(floats(1, 2))
    y = net.add(
        w.Select(), net.add(w.Reshape(shape=(1, 1)), test), x, net.add(MUL, x, x)
    )
    net.output(y, net.add(ADD, x, y))
    return net


@pytest.mark.parametrize("make", [branching, straight])
@pytest.mark.parametrize("count", [1, 3])
def test_repeated_calls_are_checked_and_share_no_memory(make, count):
    model, x = Model(make(), backend="cpu"), np.float32([[2, 3]] * count)
    yes, no = np.repeat(YES, count), np.repeat(NO, count)
    for _ in range(2):
        y, z = model.execute(yes, x)
        assert not np.shares_memory(x, y)
        assert (y[-1].tolist(), z[-1].tolist()) == ([2, 3], [4, 6])
        with pytest.raises(ArgumentTypeError, match="float64"):
            model.execute(yes, x.astype("f8"))
        with pytest.raises(ArgumentError, match="overlap"):
            model.execute(yes, x, out=(y, y))
        z[...] = x
        model.execute(no, z[::-1], out=(z, y))
        assert (z.tolist(), y.tolist()) == ([[4, 9]] * count, [[6, 12]] * count)


def test_an_input_that_decides_a_shape_is_read_in_every_call():
    def build(net, x, axis):
        def convert(net, x, axis):
            layer = w.Reduce(operation="sum", axes=(int(net.known(axis)),))
            return net.add(layer, x)

        return net.node(convert, x, axis, kind="Sum", outputs=[None])

    model = Model(source(build, ("float32", (2, 2)), ("int32", ())), backend="cpu")
    x, axis = np.float32([[1, 2], [3, 4]]), np.array(0, "int32")
    for axis[...] in (0, 0, 1, 1, 0):
        assert model.execute(x, axis)[0].tolist() == x.sum(int(axis)).tolist()


def test_calls_by_name_and_of_several_sizes_may_take_turns():
    net = Network()
    a, b = (net.input(floats(1, 2), name=name) for name in "ab")
    net.output(y=net.add(w.ElementwiseBinary(operation="sub"), a, b))
    model = Model(net, backend="cpu")
    for count in (1, 2, 1, 2, 3, 2, 1):
        x = np.arange(2 * count, dtype="float32").reshape(count, 2)
        assert np.array_equal(model.run(b=x, a=3 * x)["y"], 2 * x)
        assert np.array_equal(model.execute({"b": 3 * x, "a": x})[0], -2 * x)
