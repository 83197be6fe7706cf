"""What users see of jit: its arguments, its results and its errors."""

import copy
import operator
import pickle
from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import array_api_compat
import numpy as np
import oracles
import pytest
from helpers import assert_same_bits, python

import opsapi
from opsapi import TraceError, jit, ops
from opsapi.arrays import namespace, place_of
from opsapi.testing import from_numpy, to_numpy

X = np.random.default_rng(0).normal(size=(5, 7)).astype("f4")
ALPHA = np.linspace(-1, 1, 7, dtype="f4")


def test_results_come_back_beside_the_first_array(xp):
    x, closed_over = from_numpy(X, xp), from_numpy(ALPHA, xp)
    fused = jit(lambda x, alpha: ops.prelu(ops.prelu(x, alpha) * 2, closed_over))
    for _ in range(2):
        y = fused(x, from_numpy(ALPHA, xp))
        assert place_of(y) == place_of(x)
        assert_same_bits(to_numpy(y), oracles.prelu(oracles.prelu(X, ALPHA) * 2, ALPHA))


def test_it_traces_once_per_kind_of_call():
    traces = []

    @jit
    def scale(x, by=2):
        traces.append(by)
        return array_api_compat.array_namespace(x).multiply(x, by)

    calls = [
        (X,),
        (X.T,),
        (X.astype("f8"),),
        (X, 0.0),
        (X, -0.0),
        (X, ALPHA),
        (X, np.float32(3)),
    ]
    for arguments in calls * 2:
        assert_same_bits(scale(*arguments), arguments[0] * (*arguments, 2)[1])
    assert len(traces) == len(calls)
    assert_same_bits(scale(X, by=-ALPHA), X * -ALPHA)


def test_closed_over_arrays_are_copied_when_traced():
    alpha = ALPHA.copy()
    scale = jit(lambda x: alpha * x)
    scale(X)
    alpha[:] = 0
    assert_same_bits(scale(X), ALPHA * X)


def test_nested_arguments_and_results(compiler):
    Pair = namedtuple("Pair", "low high")

    @jit(backend=compiler)
    def bounds(data, *, label):
        x, xp = data["x"][0], namespace(data["x"][0])
        return {
            "pair": Pair(xp.min(x), xp.max(x)),
            "same": [x, x, ALPHA],
            "label": label,
        }

    result = bounds({"x": [X]}, label="text")
    assert (result["pair"].low, result["pair"].high) == (X.min(), X.max())
    assert result["label"] == "text"
    first, second, constant = result["same"]
    first[...] = 0
    assert_same_bits(second, X)
    assert_same_bits(constant, ALPHA)


def test_methods_and_nested_calls():
    class Layer:
        double = staticmethod(jit(lambda x: x + x))

        @jit
        def apply(self, x):
            return self.double(x) + 1

    assert_same_bits(Layer().apply(X), X + X + 1)
    assert Layer().apply.explain(X).startswith("1 kernel")


def test_dataclasses_hold_arrays_and_settings():
    @dataclass
    class State:
        x: object
        gain: float

    step = jit(lambda s, rows: OrderedDict(next=State(s.x[rows] * s.gain, s.gain)))
    state = State(X, 2.0)
    assert_same_bits(step(state, slice(2))["next"].x, X[:2] * 2)
    state.x, state.gain = -X, 3.0
    assert_same_bits(step(state, slice(3))["next"].x, -X[:3] * 3)


def test_a_copy_of_a_compiled_function_runs():
    negative = jit(operator.neg)
    negative(X)
    for twin in pickle.loads(pickle.dumps(negative)), copy.deepcopy(negative):
        assert_same_bits(twin(X), -X)
    code = """
import opsapi, pickle
@opsapi.jit
def double(x): return x + x
print(pickle.loads(pickle.dumps(double)) is double)
"""
    assert python(code).strip() == "True"


BYTES = np.uint8([0, 1, 200, 255])
SIGNED, UNSIGNED = np.int64([2**62 + 1, -1, 5]), np.uint64([2**62, 2**64 - 1, 5])


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda xp, x: [x / 256, -1 / (x | 1), xp.copysign(x, -1)], [BYTES]),
        (lambda xp, x: [xp.clip(x, 0.5, 200.5), xp.nextafter(x, 0)], [BYTES]),
        (lambda xp, x: [x > -1, 256 <= x, x == 2**70, x < 255.5], [BYTES]),  # noqa: SIM300
        (lambda xp, x, y: [x == y, x < y, y <= x, y != x], [SIGNED, UNSIGNED]),
        (lambda xp, x: [xp.asarray([2**63 + 1, 1], dtype=x.dtype)], [UNSIGNED]),
        (
            lambda xp, x: [f(x, dtype=xp.bool) for f in (xp.sum, xp.cumulative_sum)],
            [np.ones(256, bool)],
        ),
        (lambda xp, x: [x[..., ALPHA > 0], x[None, X[:, 0] > 0]], [X]),
    ],
)
def test_mixed_types_follow_numpy(function, arguments):
    results = jit(lambda *xs: function(namespace(*xs), *xs))(*arguments)
    for actual, expected in zip(results, function(np, *arguments), strict=True):
        assert_same_bits(actual, np.asarray(expected))


def test_assignment_follows_numpy(compiler):
    def edit(x):
        y = x * 2
        row, alias = y[1], y
        y[:, ::-3] += 5
        row[2:4] = -1
        alias *= 3
        y[y > 9] = 0
        return y, row + 0, y.T[0] + 0

    for actual, expected in zip(jit(edit, backend=compiler)(X), edit(X), strict=True):
        assert_same_bits(actual, expected)


def flat(x):
    return namespace(x).reshape(x, (-1,))


def test_assignment_through_views_and_to_scalars(compiler):
    def edit(x):
        xp, y = namespace(x), x * 2
        line = flat(y)
        line += 1
        y.T[0] = 7
        xp.flip(y, axis=1)[2] = x[:1]
        total, count, totals = xp.max(y), xp.zeros(()), []
        same = count
        for row in y:
            totals.append(total)
            total += row[1]
            count += 1
        return y, line, xp.stack(totals), same

    for actual, expected in zip(jit(edit, backend=compiler)(X), edit(X), strict=True):
        assert_same_bits(actual, expected)


def test_arguments_are_never_changed():
    def clear(x):
        x[...] = 0
        return x

    x = X.copy()
    assert not jit(clear)(x).any()
    assert_same_bits(x, X)


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for k in range(1500):
            x = (x ^ k) + 1
        return x

    x = np.arange(20, dtype="i4")
    assert_same_bits(jit(chain)(x), chain(x))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x if x[0, 0] > 0 else -x, TraceError, "where.. in place of if"),
        (lambda x: np.asarray(x), TraceError, "not known while compiling"),
        (lambda x: np.array_equal(x, x), TraceError, "not known while compiling"),
        (lambda x: np.exp(x), TraceError, "opsapi.arrays.namespace"),
        (lambda x: namespace(x).negative(x, x), TraceError, "takes 1 array"),
        (lambda x: (row for row in x), TraceError, "cannot return a generator"),
        (lambda x: namespace(x).asarray([300], dtype="uint8"), ValueError, "not fit"),
        (lambda x: x[ALPHA[:3] < 0], IndexError, "mask of shape"),
        (lambda x: x.__setitem__(x[:1] > 0, 0), IndexError, "mask of shape"),
        (lambda x: x[x > 0], TraceError, "depends on the data"),
        (lambda x: x.sum(), TraceError, "no attribute 'sum'"),
        (lambda x: namespace(x).unique_values(x), TraceError, "cannot be compiled"),
        (lambda x: x & x, TraceError, "not defined for float32"),
        (lambda x: flat(x.T).__iadd__(1), TraceError, "copy it first"),
        (lambda x: [flat(x.T), x.__iadd__(1)], TraceError, "may or may not copy"),
        (lambda x: x + x.T, ValueError, "do not broadcast"),
        (lambda x: x @ x, ValueError, "cannot multiply"),
        (lambda x: namespace(x).reshape(x, (2, -1)), ValueError, "cannot reshape"),
        (lambda x: x[5], IndexError, "axis 0"),
        (lambda x: x[0, 0, 0], IndexError, "too many"),
        (lambda x: x[[0, 5]], IndexError, "out of range"),
    ],
)
def test_what_cannot_be_compiled_says_why(function, error, message):
    with pytest.raises(error, match=message) as caught:
        jit(function)(X)
    assert isinstance(caught.value, opsapi.OpsapiError)


def test_a_tracer_of_another_function_is_refused():
    kept = []
    jit(lambda x: kept.append(x) or x)(X)
    with pytest.raises(TraceError, match="another function"):
        jit(lambda x: x + kept[0])(X)


def test_bad_arguments():
    with pytest.raises(opsapi.BackendError, match="'cpu' or 'cuda'"):
        jit(abs, backend="numpy")(X)
    with pytest.raises(opsapi.ArgumentTypeError, match="hashable"):
        jit(lambda x, options: x)(X, {1})
    with pytest.raises(opsapi.ArgumentTypeError, match="complex"):
        jit(abs)(X * 1j)


def test_wild_indices_stay_inside_the_array(compiler):
    take = jit(lambda x, i: namespace(x).take(x, i, axis=0), backend=compiler)
    assert_same_bits(take(X, np.array([-1, 2**40, -(2**40)])), X[[4, 4, 0]])
