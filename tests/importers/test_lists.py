"""Loops that write a list of tensors, as the converter spells them."""

import numpy as np
import pytest

import opsapi
from benchmarks.tflite_model import Graph
from importers import blank, check, drawn, fed, file_of, fixed, operator, run
from opsapi.network import While

ROWS = 5


def writing(*, gap=1, first=0):
    """Make a loop that doubles each row of a list in turn, and return its subgraphs."""
    i, rows = blank("int32"), blank(shape=(ROWS, 3))
    made = []

    def add(name, *inputs, gives=None, **fields):
        made.append(operator(name, *inputs, gives=gives, **fields))
        return made[-1].outputs[0]

    def vector(leader, rest):
        return add(
            "CONCATENATION", add("RESHAPE", leader, fixed([1])), fixed([rest]), axis=0
        )

    after = add("ADD", i, fixed(gap))
    row = add("GATHER", rows, add("RESHAPE", i, fixed([1])))
    row = add("ADD", row, row, gives=blank(shape=(1, 3)))
    head = add("SLICE", rows, fixed([first, 0]), vector(i, -1))
    tail = add("SLICE", rows, vector(after, 0), fixed([-1, -1]))
    joined = add("CONCATENATION", head, row, tail, axis=0, gives=blank(shape=(ROWS, 3)))
    count, unused = blank("int32"), blank(shape=(ROWS, 3))
    test = operator("LESS", count, fixed(ROWS - 2), gives=blank("bool"))
    graphs = [Graph([test], [count, unused]), Graph(made, [i, rows], [after, joined])]
    outputs = [blank("int32"), blank(shape=(ROWS, 3))]
    subgraphs = {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
    return operator(
        "WHILE", fixed(0), drawn((ROWS, 3)), gives=outputs, **subgraphs
    ), graphs


def stays_a_loop(loop, graphs):
    network = opsapi.load(file_of(loop, graphs=graphs), backend="numpy").network
    return any(isinstance(layer.descriptor, While) for layer in network.layers)


def test_a_write_keeps_the_loop_rolled_up():
    loop, graphs = writing()
    check(loop, graphs=graphs, compiled=True)
    assert stays_a_loop(loop, graphs)


@pytest.mark.parametrize("change", [{"gap": 2}, {"first": 1}])
def test_what_only_resembles_a_write_is_left_alone(change):
    loop, graphs = writing(**change)
    check(loop, graphs=graphs)
    assert not stays_a_loop(loop, graphs)


def appending(ragged):
    """Make a loop that appends ``x[i]``, or if ``ragged``, ``x[i:]``."""
    i, rows, x = blank("int32"), blank(shape=(1, 3)), blank(shape=(ROWS, 3))
    after = operator("ADD", i, fixed(1))
    begin = operator("RESHAPE", i, fixed([1]))
    bounds = begin.outputs[0], fixed([ROWS]), fixed([1])
    row = operator("STRIDED_SLICE", x, *bounds, shrinkAxisMask=int(not ragged))
    part = operator("RESHAPE", row.outputs[0], fixed([-1, 3]))
    joined = operator("CONCATENATION", rows, part.outputs[0], axis=0)
    results = [after.outputs[0], joined.outputs[0], x]
    body = Graph([after, begin, row, part, joined], [i, rows, x], results)
    given = [blank("int32"), blank(shape=(1, 3)), blank(shape=(ROWS, 3))]
    test = operator("LESS", given[0], fixed(ROWS), gives=blank("bool"))
    outputs = [blank("int32"), blank(shape=(1, 3)), blank(shape=(ROWS, 3))]
    starts = fixed(0), drawn((1, 3)), drawn((ROWS, 3))
    subgraphs = {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
    loop = operator("WHILE", *starts, gives=outputs, **subgraphs)
    return loop, [Graph([test], given), body]


@pytest.mark.parametrize("ragged", [False, True])
def test_a_list_may_grow(ragged):
    loop, graphs = appending(ragged)
    first, x = (tensor.array for tensor in loop.inputs[1:])
    added = [x[i:] for i in range(ROWS)] if ragged else [x]
    rows = run(loop, graphs=graphs, backend="cpu")[1]
    assert np.array_equal(rows, np.concatenate([first, *added]))
    assert stays_a_loop(loop, graphs) != ragged


@pytest.mark.parametrize(
    ("index", "masks"),
    [
        (np.s_[-2, 1:3], {"shrinkAxisMask": 1}),
        (np.s_[1:3, 2, 1], {"shrinkAxisMask": 6}),
        (
            np.s_[None, 1, ..., 3],
            {"shrinkAxisMask": 10, "newAxisMask": 1, "ellipsisMask": 4},
        ),
    ],
)
def test_single_indices_may_come_from_data(index, masks):
    x = drawn((3, 4, 5, 6))
    starts = [
        fed(k) if type(k) is int else fixed(getattr(k, "start", 0)) for k in index
    ]
    ends = fixed([k + 1 if type(k) is int else getattr(k, "stop", 0) for k in index])
    begin = operator("PACK", *starts, valuesCount=len(index), axis=0)
    bounds = begin.outputs[0], ends, fixed([1] * len(index))
    layers = begin, operator("STRIDED_SLICE", x, *bounds, **masks)
    assert np.array_equal(run(*layers)[-1], x.array[index])
    assert opsapi.load(file_of(*layers)).network.outputs[-1].shaped
