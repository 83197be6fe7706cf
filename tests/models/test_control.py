"""Branches, loops and state in .tflite files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.operators.recurrent import at_rest, lstm_operator, lstm_tensors
from benchmarks.tflite_model import Graph, Operator, assemble
from models.small import assert_like_litert, binary, constant, load, model_of, tensor
from opsapi import ModelError, workloads

pytestmark = pytest.mark.parametrize("backend", ["numpy", "cpu"])
X = np.float32([1, -2, 3])


def vector():
    return tensor(3)


def count():
    return tensor((), "int32")


def handle():
    return tensor((), kind="RESOURCE")


def branch(inputs, outputs, then=1, otherwise=2):
    fields = {"thenSubgraphIndex": then, "elseSubgraphIndex": otherwise}
    return Operator("IF", inputs, outputs, "IfOptions", fields)


def loop(inputs, outputs, condition=1, body=2):
    fields = {"condSubgraphIndex": condition, "bodySubgraphIndex": body}
    return Operator("WHILE", inputs, outputs, "WhileOptions", fields)


def joined(x, y, output):
    return Operator("CONCATENATION", [x, y], [output], "ConcatenationOptions")


def while_positive(*carried):
    """The condition of a loop whose first tensor counts down."""
    test = binary("GREATER", carried[0], constant(0, "int32"), tensor((), bool))
    return Graph([test], carried)


def counted_down(before, after):
    return binary("SUB", before, constant(1, "int32"), after)


def branching():
    x, w = vector(), vector()
    operands = [tensor(1, bool), vector(), constant([2, 3, 4], "float32")]
    branches = (Graph([binary(name, x, w, vector())]) for name in ("ADD", "MUL"))
    return assemble(Graph([branch(operands, [vector()])]), *branches)


def looping(step=lambda x, w, y: binary("MUL", x, w, y), trips=None):
    n, x, w, m, y = count(), vector(), vector(), count(), vector()
    first = count() if trips is None else constant(trips, "int32")
    operands = [first, vector(), constant([2, 3, 0.5], "float32")]
    return assemble(
        Graph([loop(operands, [count(), vector(), vector()])]),
        while_positive(n, x, w),
        Graph([counted_down(n, m), step(x, w, y)], [n, x, w], [m, y, w]),
    )


@pytest.mark.parametrize("condition", [False, True])
def test_if(backend, condition):
    assert_like_litert(branching(), [np.array([condition]), X], backend=backend)


@pytest.mark.parametrize("condition", [False, True])
def test_branches_of_different_shapes(backend, condition):
    x, y = vector(), vector()
    main = [branch([tensor(1, bool), x], [y]), Operator("NEG", [y], [vector()])]
    model = assemble(Graph(main), Graph([joined(x, x, y)]), Graph([], [x], [x]))
    assert_like_litert(model, [np.array([condition]), X], backend=backend)


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_while(backend, trips):
    assert_like_litert(looping(), [np.array(trips, "int32"), X], backend=backend)


@pytest.mark.parametrize("trips", [0, 3, 70])
def test_a_loop_whose_tensor_grows(backend, trips):
    assert_like_litert(looping(joined, trips), [X], backend=backend)
    assert_like_litert(looping(joined), [np.array(trips, "int32"), X], backend=backend)


def test_a_loop_that_swaps_its_tensors(backend):
    n, a, b, m = count(), vector(), vector(), count()
    model = assemble(
        Graph([loop([n, a, b], [m, vector(), vector()])]),
        while_positive(n, a, b),
        Graph([counted_down(n, m)], [n, a, b], [m, b, a]),
    )
    # LiteRT overwrites one with the other here.
    _, first, second = load(model, backend).execute(np.array(3, "int32"), X, 2 * X)
    assert (first.tolist(), second.tolist()) == ((2 * X).tolist(), X.tolist())


def test_a_branch_in_a_loop(backend):
    n, x, m, y, odd = count(), vector(), count(), vector(), tensor((), bool)
    body = [
        counted_down(n, m),
        binary("LESS", n, constant(3, "int32"), odd),
        branch([odd, x], [y], 3, 4),
    ]
    model = assemble(
        Graph([loop([n, x], [m, y])]),
        while_positive(n, x),
        Graph(body, [n, x], [m, y]),
        *(Graph([binary(name, x, x, y)]) for name in ("MUL", "ADD")),
    )
    assert_like_litert(model, [np.array(4, "int32"), X], backend=backend)


def test_a_composite_is_its_decomposition(backend):
    x, fields = vector(), {"name": "odml.mine", "decompositionSubgraphIndex": 1}
    call = Operator("STABLEHLO_COMPOSITE", [x], [vector()], "StableHLOCompositeOptions")
    call.fields = fields | {"compositeAttributes": [0]}
    model = assemble(Graph([call]), Graph([binary("MUL", x, x, vector())]))
    assert_like_litert(model, [X], backend=backend)


def test_a_subgraph_may_not_call_itself(backend):
    model = branching()
    model.subgraphs[0].operators[0].builtinOptions.elseSubgraphIndex = 0
    with pytest.raises(ModelError, match="subgraph 0 calls itself"):
        load(model, backend)


def variable(name, h):
    return Operator("VAR_HANDLE", [], [h], "VarHandleOptions", {"sharedName": name})


def accumulated(h, x, y):
    old = vector()
    return [
        Operator("READ_VARIABLE", [h], [old]),
        binary("ADD", old, x, y),
        Operator("ASSIGN_VARIABLE", [h, y], []),
    ]


def with_variables(operators, inputs, outputs, *subgraphs):
    """Give the variables "a" and "b" their first values in the last subgraph."""
    start = []
    for name, value in ("b", 100), ("a", 10):
        h, values = handle(), constant([value] * 3, "float32")
        start += [variable(name, h), Operator("ASSIGN_VARIABLE", [h, values], [])]
    fields = {"initSubgraphIndex": len(subgraphs) + 1}
    once = Operator("CALL_ONCE", [], [], "CallOnceOptions", fields)
    return assemble(
        Graph([once, *operators], inputs, outputs), *subgraphs, Graph(start)
    )


def two_sums():
    a, b, x, y, z = handle(), handle(), vector(), vector(), vector()
    operators = [variable("a", a), variable("b", b)]
    operators += accumulated(a, x, y) + accumulated(b, y, z)
    return with_variables(operators, [x], [y, z])


def test_resource_variables_last_as_long_as_the_memory(backend):
    assert_like_litert(two_sums(), [X], [X], [2 * X], backend=backend)
    model = load(two_sums(), backend)
    for _ in range(2):
        assert model.execute(X)[1].tolist() == [111, 108, 113]


def test_a_loop_updates_a_variable(backend):
    n, h, x, m, y = count(), handle(), vector(), count(), vector()
    main = [
        variable("a", h),
        loop([n, h, x], [m, after := handle(), vector()]),
        Operator("READ_VARIABLE", [after], [y]),
    ]
    body = Graph([counted_down(n, m), *accumulated(h, x, y)], [n, h, x], [m, h, x])
    model = with_variables(main, [n, x], [y], while_positive(n, h, x), body)
    calls = ([np.array(trips, "int32"), X] for trips in (2, 0, 3))
    assert_like_litert(model, *calls, backend=backend)


def test_a_branch_updates_a_variable(backend):
    test, h, x, y = tensor(1, bool), handle(), vector(), vector()
    then = Graph([variable("b", h), *accumulated(h, x, y)], [x], [y])
    main = [branch([test, x], [y])]
    model = with_variables(main, [test, x], [y], then, Graph([], [x], [x]))
    calls = ([np.array([test]), X] for test in (True, False, True))
    assert_like_litert(model, *calls, backend=backend)


@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_an_lstm_keeps_its_state_in_variable_tensors(backend, kind):
    rng = np.random.default_rng(0)
    tensors = at_rest(lstm_tensors(rng, kind, (2, 3), (2, 4, 4)))
    model = model_of(lstm_operator(workloads.Lstm(), tensors))
    assert_like_litert(model, *[[tensors["x"].array]] * 3, backend=backend)


def test_a_loop_may_carry_nothing_but_variables(backend):
    h, x, y, total, more = handle(), vector(), vector(), tensor(), tensor((), bool)
    test = [
        Operator("READ_VARIABLE", [h], [y]),
        Operator("SUM", [y, constant([0], "int32")], [total]),
        binary("LESS", total, constant(37, "float32"), more),
    ]
    main = [
        variable("a", h),
        loop([h, x], [handle(), vector()]),
        Operator("READ_VARIABLE", [h], [y]),
    ]
    body = Graph(accumulated(h, x, y), [h, x], [h, x])
    model = with_variables(main, [x], [y], Graph(test, [h, x]), body)
    assert load(model, backend).execute(X)[0].tolist() == [14, 2, 22]


def test_state_in_a_branch_whose_shapes_depend_on_data(backend):
    rng = np.random.default_rng(0)
    tensors = at_rest(lstm_tensors(rng, "float32", (2, 3), (2, 4, 4)))
    x, total, test = tensors["x"], tensor(), tensor((), bool)
    main = [
        Operator("SUM", [x, constant([0, 1], "int32")], [total]),
        binary("GREATER", total, constant(0, "float32"), test),
        branch([test, x], [tensor((2, 4))]),
    ]
    model = assemble(
        Graph(main),
        Graph([lstm := lstm_operator(workloads.Lstm(), tensors)]),
        Graph([], [x], [x]),
    )
    # LiteRT forgets the variable tensors of a branch, so the oracle is unbranched.
    model, up = load(model, backend), abs(x.array)
    memory = model.working_memory()
    *_, (actual,) = (model.execute(v, memory=memory) for v in (up, -up, up))
    (expected,) = assert_like_litert(model_of(lstm), [up], [up], backend=backend)
    assert_allclose(actual, expected, rtol=1e-5)


def test_a_resource_may_have_the_name_of_a_variable_tensor(backend):
    state, h, y = tensor(2, variable=True), handle(), vector()
    main = [
        variable("tensor 2 of subgraph 0", h),
        Operator("ASSIGN_VARIABLE", [h, vector()], []),
        Operator("NEG", [state], [tensor(2)]),
        Operator("READ_VARIABLE", [h], [y]),
    ]
    assert load(model_of(*main), backend).execute(X)[0].tolist() == X.tolist()
