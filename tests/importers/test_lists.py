"""Loops that write a list of tensors, as the converter spells them."""

import pytest

import opsapi
from benchmarks.tflite_model import Graph
from importers import blank, check, drawn, file_of, fixed, operator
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
