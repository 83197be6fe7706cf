"""Counted loops and small branches are compiled, and give what the host gives."""

import numpy as np
import pytest

from network.nets import ADD, LESS, MUL, ONE, floats
from opsapi import Model, ModelError, Network, TensorInfo
from opsapi import workloads as w

ZERO = np.int32(0)
X = np.arange(-7, 8, dtype="float32").reshape(5, 3)


def below(limit):
    return lambda net, n, *_: net.add(LESS, n, limit)


def put(net, rows, row, position):
    corner = net.add(w.Stack(axis=0), position, ZERO)
    row = net.add(w.Reshape(shape=(1, 3)), row)
    return net.add(w.DynamicUpdateSlice(), rows, row, corner)


def run(net, *inputs):
    """Return the compiled model's results, and how many layers the host ran."""
    model = Model(net, backend="cpu")
    results = model.execute(*inputs)
    expected = Model(net, backend="numpy").execute(*inputs)
    for y, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(y, wanted, strict=True)
    return results, sum(step.prepared is None for step in model.steps())


@pytest.mark.parametrize(("first", "limit"), [(0, 5), (1, 4), (2, 3), (3, 7), (-2, 1)])
def test_a_list_gets_the_rows_that_trips_write(first, limit):
    net = Network()
    x = net.input(floats(5, 3))

    def body(net, n, total, rows):
        total = net.add(ADD, total, net.add(w.Gather(), x, ONE))
        return net.add(ADD, n, ONE), total, put(net, rows, total, n)

    start = np.int32(first), np.zeros(3, "float32"), x
    net.output(*net.loop(below(np.int32(limit)), body, *start))
    (end, _, rows), on_host = run(net, X)
    expected = X.copy()
    for trip, n in enumerate(range(first, limit), 1):
        expected[min(max(n, 0), 4)] = trip * X[1]
    assert (end, on_host, rows.tolist()) == (limit, 0, expected.tolist())


def test_a_list_that_trips_read_is_carried():
    net = Network()

    def body(net, n, rows):
        following, row = net.add(ADD, n, ONE), net.add(w.Gather(), rows, n)
        return following, put(net, rows, net.add(ADD, row, row), following)

    net.output(net.loop(below(np.int32(4)), body, ZERO, net.input(floats(5, 3)))[1])
    (rows,), on_host = run(net, X)
    assert (on_host, rows.tolist()) == (0, (X[0] * 2 ** np.arange(5)[:, None]).tolist())


@pytest.mark.parametrize("trips", [0, 1, 2, 3])
def test_a_body_may_swap_pass_on_repeat_and_assign(trips):
    net = Network()
    x, two = net.input(floats(5, 3)), net.constant(np.full((5, 3), 2, "float32"))
    net.variable("sum", two)

    def body(net, a, b, same, _):
        net.assign("sum", net.add(ADD, net.read("sum"), a))
        return b, a, same, two, a, a, two, x

    net.output(*net.loop(None, body, x, two, x, x, trips=trips), net.read("sum"))
    results, on_host = run(net, X)
    assert on_host == (trips == 0)
    assert np.array_equal(results[-1], 2 + (trips + 1) // 2 * X + trips // 2 * 2)


def test_the_condition_may_follow_several_counters():
    net = Network()

    def body(net, a, b, x):
        return b, net.add(ADD, a, b), net.add(ADD, x, x)

    net.output(*net.loop(below(np.int32(20)), body, ONE, ONE, net.input(floats(5, 3))))
    (a, _, y), on_host = run(net, X)
    assert (a, on_host, y.tolist()) == (21, 0, (X * 2**7).tolist())


@pytest.mark.parametrize("given", ["start", "limit", "step"])
def test_a_count_that_an_input_decides_is_left_to_the_host(given):
    net = Network()
    numbers = {"start": ZERO, "limit": np.int32(6), "step": ONE}
    numbers[given], x = net.input(TensorInfo((), "int32")), net.input(floats(5, 3))

    def body(net, n, x):
        return net.add(ADD, n, numbers["step"]), net.add(ADD, x, x)

    net.output(net.loop(below(numbers["limit"]), body, numbers["start"], x)[1])
    (y,), on_host = run(net, np.array(2, "int32"), X)
    assert (on_host, y[0, 0]) == (
        1,
        -7 * 2 ** {"start": 4, "limit": 2, "step": 3}[given],
    )


def test_loops_of_one_length_stay_apart():
    net = Network()
    x = net.input(floats(5, 3))

    def body(net, x):
        return net.add(
            w.DynamicUpdateSlice(), net.add(ADD, x, x), X[:1], np.int32([0, 0])
        )

    for _ in range(2):
        x = net.add(MUL, *net.loop(None, body, x, trips=2), np.float32(3))
    net.output(x)
    (y,), on_host = run(net, X)
    assert (on_host, y[1:].tolist()) == (0, (X[1:] * 144).tolist())


def test_only_the_innermost_of_nested_loops_is_compiled():
    net = Network()

    def inner(net, x):
        return net.loop(None, lambda net, x: net.add(ADD, x, x), x, trips=2)

    net.output(*net.loop(None, inner, net.input(floats(5, 3)), trips=3))
    (y,), on_host = run(net, X)
    assert (on_host, y.tolist()) == (1, (X * 64).tolist())


def test_a_body_that_scans_is_left_to_the_host():
    net, boxes = Network(), np.float32([[[0, 0, 1, k + 1] for k in range(4)]])
    layer = w.NonMaxSuppression(max_boxes=3, inclusive=False)

    def body(net, scores):
        picks = net.add(layer, boxes, scores, np.float32(0.6))[0]
        return net.add(MUL, scores, np.float32(-1)), picks

    net.output(net.loop(None, body, net.input(floats(1, 1, 4)), trips=2)[1])
    (picks,), on_host = run(net, np.float32([[[1, 2, 3, 4]]]))
    assert (on_host, picks.ravel().tolist()) == (1, [3, 1, 0, 0, 1, 3])


@pytest.mark.parametrize(("side", "expected"), [(3, 0), (80, 2)])
def test_small_branches_are_compiled_into_their_loop(side, expected):
    net = Network()
    x, filters = net.input(floats(1, 1, side, side)), np.full((1, 1, 1, 1), 3, "f4")

    def body(net, x):
        x = net.add(w.Convolution2d(layout="NCHW"), x, filters)
        small = net.add(LESS, net.add(w.Reduce(operation="max"), x), np.float32(9))
        return net.branch(small, lambda net: net.add(MUL, x, x), lambda net: x)

    net.output(*net.loop(None, body, x, trips=2))
    (y,), on_host = run(net, np.ones(x.shape, "float32"))
    assert (on_host, set(y.ravel())) == (expected, {27})


def test_counted_trips_give_stacked_rows_a_shape():
    net = Network()
    x = net.input(floats(5, 3))
    _, rows = net.loop(
        below(np.int32(2)), lambda net, n: (net.add(ADD, n, ONE), x), ZERO
    )
    net.output(rows)
    (y,), on_host = run(net, X)
    assert (rows.shape, on_host, y.tolist()) == ((2, 5, 3), 0, [X.tolist()] * 2)


def test_max_trips_holds_for_a_counted_loop():
    net = Network(max_trips=3)
    x = net.input(floats(5, 3))
    net.output(*net.loop(None, lambda net, x: net.add(ADD, x, x), x, trips=4))
    with pytest.raises(ModelError, match="max_trips"):
        Model(net, backend="cpu").execute(X)
