"""StableHLO's operators."""

import numpy as np
import pytest

from benchmarks.tflite_model import Graph
from importers import blank, check, drawn, fed, fixed, operator, refused, run

TYPES = ("float32", "int8", "int16", "int32", "int64")
COMBINERS = ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")


def plain(shape, dtype, seed=0):
    return drawn(shape, dtype, seed, scale=None, zero_point=0)


def body(name, dtype):
    a, b = blank(dtype), blank(dtype)
    if name is None:
        return [Graph([], [a, b], [b])]
    return [Graph([operator(f"STABLEHLO_{name}", a, b)])]


@pytest.mark.parametrize("dtype", TYPES)
def test_elementwise(dtype):
    a, b = plain((2, 5), dtype), plain((2, 5), dtype, 1)
    for name in COMBINERS:
        check(operator(f"STABLEHLO_{name}", a, b))
    if dtype in ("int8", "int16", "int32"):
        check(
            operator("STABLEHLO_AND", a, b),
        )
        shifted = operator("STABLEHLO_SHIFT_LEFT", a, fed(b.array & 7, dtype))
        check(
            shifted,
        )


def test_and_of_bools():
    a, b = drawn((9,), "bool"), drawn((9,), "bool", 1)
    check(
        operator("STABLEHLO_AND", a, b),
    )


@pytest.mark.parametrize("dtype", TYPES)
def test_pad(dtype):
    amounts = {
        "edgePaddingLow": [1, -2, 0],
        "edgePaddingHigh": [-1, 3, 0],
        "interiorPadding": [0, 2, 1],
    }
    check(operator("STABLEHLO_PAD", plain((3, 4, 2), dtype), fed(7, dtype), **amounts))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("name", COMBINERS)
def test_reduce_window(name, dtype):
    geometry = {
        "windowDimensions": [1, 2, 2],
        "windowStrides": [2, 1, 3],
        "baseDilations": [1, 2, 1],
        "windowDilations": [1, 1, 2],
        "padding": [0, 0, 2, -1, 1, 1],
    }
    inputs = plain((3, 4, 7), dtype), fixed(2, dtype)
    layer = operator(
        "STABLEHLO_REDUCE_WINDOW", *inputs, bodySubgraphIndex=1, **geometry
    )
    check(layer, graphs=body(name, dtype), close=True)


# Indices, their vector's axis, the axes indexed, sizes, collapsed axes and offsets.
GATHERS = [
    ([[[0, 0], [1, 0], [2, 1]], [[0, 1], [1, 1], [0, 9]]],
     2, [1, 0], [1, 2, 2], [0], [2, 3]),
    ([[2], [0], [1], [-4]], 1, [1], [3, 1, 2], [1], [0, 2]),
    ([[1, 0, 1], [2, 0, 1]], 0, [2, 0], [1, 3, 1], [0, 2], [0]),
]  # fmt: skip


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("case", GATHERS)
def test_gather(case, dtype):
    names = "indexVectorDim startIndexMap sliceSizes collapsedSliceDims offsetDims"
    fields = dict(zip(names.split(), case[1:], strict=True))
    inputs = plain((3, 4, 2), dtype), fed(case[0], "int64")
    rank = np.ndim(case[0]) - 1 + len(case[-1])
    y = blank(dtype, (1,) * rank)
    check(operator("STABLEHLO_GATHER", *inputs, gives=y, **fields))


def test_gather_with_no_axis_for_the_vector():
    """LiteRT crashes on this."""
    x, axes = drawn((3, 4, 2)), {"collapsedSliceDims": [1], "offsetDims": [0, 2]}
    fields = {"indexVectorDim": 1, "startIndexMap": [1], "sliceSizes": [3, 1, 2]}
    (y,) = run(operator("STABLEHLO_GATHER", x, fed([2, 0, 7]), **fields, **axes))
    assert np.array_equal(y, x.array[:, [2, 0, 3]])


SCATTERS = [  # Indices, updates, the vector's axis, the axes indexed, inserted, window.
    ([[[0, 2], [1, 0], [2, 1]], [[0, 1], [1, 0], [0, 9]]],
     (2, 3, 2, 2), 2, [1, 0], [0], [2, 3]),
    ([[2], [0], [2], [-1]], (3, 4, 2), 1, [1], [1], [0, 2]),
    ([[1], [0]], (2, 3), 1, [2], [0, 2], [1]),
]  # fmt: skip


@pytest.mark.parametrize("name", [None, *COMBINERS])
@pytest.mark.parametrize("case", SCATTERS)
def test_scatter(case, name):
    names = (
        "indexVectorDim scatterDimsToOperandDims insertedWindowDims updateWindowDims"
    )
    fields = dict(zip(names.split(), case[2:], strict=True))
    inputs = drawn((3, 4, 2)), fed(case[0], "int64"), drawn(case[1], seed=1)
    layer = operator(
        "STABLEHLO_SCATTER", *inputs, updateComputationSubgraphIndex=1, **fields
    )
    check(layer, graphs=body(name, "float32"))


def test_any_other_combination_is_refused():
    a, b = blank(), blank()
    inputs, graphs = (drawn((4,)), fixed(0, "f4")), [Graph([operator("SUB", a, b)])]
    layer = operator(
        "STABLEHLO_REDUCE_WINDOW", *inputs, bodySubgraphIndex=1, windowDimensions=[2]
    )
    refused("must be one sum", layer, graphs=graphs)
