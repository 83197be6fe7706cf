"""What importers decide. The differential tests load every operator's usual form."""

from dataclasses import dataclass

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from benchmarks.tflite_model import Graph, Operator, assemble
from models.small import assert_like_litert, binary, constant, load, model_of, tensor
from opsapi import ArgumentError, ModelError, workloads

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
POOL = {"strideW": 1, "strideH": 2, "filterWidth": 3, "filterHeight": 2}


def ints(*values):
    return constant(values, "int32")


def codes(shape=(1, 4, 3, 2), scale=0.5, zero_point=3):
    return tensor(shape, "uint8", scale, zero_point)


def other():
    return codes((), 0.3, 20)


def floats(*shape):
    return tensor(shape)


# An output's declared shape is mostly (), since a file's shapes may be out of date.
CASES = {
    "reshape by options": ("RESHAPE", [floats(2, 6)], {"newShape": [3, -1]}),
    "reshape by options, beside an unusable tensor": (
        "RESHAPE",
        [floats(2, 6), constant([[12]], "int32")],
        {"newShape": [4, 3]},
    ),
    "reshape to an old scalar": ("RESHAPE", [floats(1, 1)], {"newShape": [0]}),
    "squeeze all": ("SQUEEZE", [floats(1, 3, 1)], {}),
    "squeeze some": ("SQUEEZE", [floats(1, 3, 1)], {"squeezeDims": [-1, 2]}),
    "expand the last": ("EXPAND_DIMS", [floats(2, 3), ints(-1)], None),
    "transpose from the end": ("TRANSPOSE", [floats(2, 3, 4), ints(-1, 0, -2)], None),
    "unpack": ("UNPACK", [floats(2, 3, 4)], {"num": 3, "axis": -2}, [floats()] * 3),
    "sum no axes": ("SUM", [floats(2, 3), ints()], {}),
    "sum an axis twice": ("SUM", [floats(2, 3), ints(1, -1)], {"keepDims": True}),
    "sum a scalar": ("SUM", [floats(), ints(0)], {}),
    "mean of integers": (
        "MEAN",
        [tensor((9, 3), "int32"), ints(1)],
        {},
        [tensor((), "int32")],
    ),
    "select rows": ("SELECT", [tensor(3, bool), floats(3, 3), floats(3, 3)], None),
    "select columns": ("SELECT_V2", [tensor(3, bool), floats(3, 3), floats(1)], None),
    "slice by lengths": (
        "STRIDED_SLICE",
        [floats(5, 6), ints(1, -4), ints(2, 3), ints(1, 1)],
        {"offset": True},
    ),
    "slice with spare mask bits": (
        "STRIDED_SLICE",
        [floats(5, 6), ints(1, 2), ints(4, 3), ints(1, 1)],
        {"beginMask": 0b1110, "endMask": 0b1000},
    ),
    "grouped convolution": (
        "CONV_2D",
        [floats(1, 5, 4, 6), floats(4, 2, 3, 3), floats(4)],
        {"padding": SAME, "strideW": 2, "strideH": 1, "dilationHFactor": 2},
    ),
    "reshape keeps codes": ("RESHAPE", [codes(), ints(-1)], {}, [other()]),
    "reshape drops a scale": (
        "RESHAPE",
        [codes(), ints(-1)],
        {},
        [tensor((), "uint8")],
    ),
    "pooling keeps codes": ("AVERAGE_POOL_2D", [codes()], POOL, [other()]),
    "a window beyond the image": (
        "AVERAGE_POOL_2D",
        [floats(1, 5, 4, 2)],
        POOL | {"filterWidth": 1000, "filterHeight": 11},
    ),
    "its activation is the output's": (
        "MAX_POOL_2D",
        [codes()],
        POOL | {"fusedActivationFunction": 3},
        [other()],
    ),
    "resizing keeps codes": ("RESIZE_BILINEAR", [codes(), ints(5, 7)], {}, [other()]),
    "maximum keeps codes": ("MAXIMUM", [codes(), codes(scale=2)], None, [other()]),
    "padding is the output's zero": (
        "PAD",
        [codes((3,)), ints((1, 2))],
        None,
        [other()],
    ),
    "splitting keeps codes": (
        "SPLIT",
        [ints(1), codes()],
        {"numSplits": 2},
        [other(), codes()],
    ),
}
TABLES = {
    "AVERAGE_POOL_2D": "Pool2D",
    "CONV_2D": "Conv2D",
    "MAX_POOL_2D": "Pool2D",
    "MEAN": "Reducer",
    "SUM": "Reducer",
}


def one_operator(name, inputs, fields, outputs=None):
    table = TABLES.get(name, name.title().replace("_", "")) + "Options"
    outputs = [
        tensor((), y.array.dtype, y.scale, y.zero_point) for y in outputs or [floats()]
    ]
    return Operator(
        name, inputs, outputs, "" if fields is None else table, fields or {}
    )


@pytest.mark.parametrize("case", CASES)
def test_importer(case):
    operator, rng = one_operator(*CASES[case]), np.random.default_rng(0)
    fed = [x.array for x in operator.inputs if x.array.size and not x.constant]
    inputs = [(rng.integers(-99, 99, x.shape) % 255 - 99).astype(x.dtype) for x in fed]
    inputs = [np.arange(x.size) % 2 == 0 if x.dtype == bool else x for x in inputs]
    assert_like_litert(model_of(operator), [np.asarray(x) for x in inputs])


def test_a_stale_shape_is_inferred_anew():
    operands = [floats(1, 2, 2, 1), ints(2, 2), ints((0, 0), (0, 0))]
    model = load(
        model_of(Operator("SPACE_TO_BATCH_ND", operands, [floats(1, 1, 1, 1)]))
    )
    (y,) = model.execute(np.float32([1, 2, 3, 4]).reshape(1, 2, 2, 1))
    assert model.outputs[0].shape == y.shape == (4, 1, 1, 1)
    assert y.ravel().tolist() == [1, 2, 3, 4]


def test_a_batch_of_one_in_reshape_still_stacks():
    model = load(model_of(binary("RESHAPE", floats(1, 2, 2), ints(1, 4), floats(1, 4))))
    x = np.arange(12, dtype="float32").reshape(3, 2, 2)
    assert model.execute(x)[0].tolist() == x.reshape(3, 4).tolist()


def test_open_dimensions_come_from_the_input():
    model = model_of(one_operator("MEAN", [floats(1, 1, 2), ints(1)], {}))
    model.subgraphs[0].tensors[0].shapeSignature = [1, -1, 2]
    for length in (3, 5):
        x = np.arange(2 * length, dtype="float32").reshape(1, length, 2)
        assert_like_litert(model, [x])


def test_a_shape_may_be_an_input():
    model = model_of(binary("RESHAPE", floats(2, 6), tensor(2, "int32"), floats()))
    x = np.arange(12, dtype="float32").reshape(2, 6)
    for shape in ([3, 4], [-1, 2]):
        assert_like_litert(model, [x, np.int32(shape)])


def test_options_of_another_operator_count_as_absent():
    add = binary("ADD", floats(2), constant([-5, 5], "float32"), floats(2))
    add.options, add.fields = "MulOptions", {"fusedActivationFunction": 1}
    assert assert_like_litert(model_of(add), [np.float32([1, 1])])[0][0] == -4


def with_signatures():
    a, b, total, difference, c = (floats(2) for _ in range(5))
    first = [binary("ADD", a, b, total), binary("SUB", a, b, difference)]
    model = assemble(
        Graph(first, [a, b], [total, difference]),
        Graph([binary("MUL", c, c, floats(2))]),
    )

    def names(**indices):
        return [schema.TensorMapT(name, index) for name, index in indices.items()]

    model.signatureDefs = [
        schema.SignatureDefT(names(x=0), names(square=1), "other", 1),
        schema.SignatureDefT(names(b=1, a=0), names(minus=3, plus=2), "main", 0),
    ]
    return model


def test_signatures_name_inputs_and_outputs():
    model = load(with_signatures())
    assert [t.name for t in model.inputs + model.outputs] == ["a", "b", "plus", "minus"]
    plus, minus = model.execute(np.float32([5, 7]), np.float32([1, 2]))
    assert (plus.tolist(), minus.tolist()) == ([6, 9], [4, 5])

    model = load(with_signatures(), signature="other")
    assert [t.name for t in model.inputs + model.outputs] == ["x", "square"]
    assert model.execute(np.float32([3, 4]))[0].tolist() == [9, 16]


def test_an_unknown_signature_lists_the_known():
    with pytest.raises(ArgumentError, match=r"no signature 'x'.* 'other', 'main'"):
        load(with_signatures(), signature="x")


def test_every_missing_operator_is_named_at_once():
    x, y, z = floats(2), floats(2), floats(2)
    inner = Graph([Operator("STABLEHLO_SORT", [x], [y]), Operator("Mine", [y], [z])])
    call = {"thenSubgraphIndex": 1, "elseSubgraphIndex": 1}
    operators = [
        Operator("Mine", [x], [y]),
        Operator("FlexFoo", [y], [z]),
        Operator("IF", [tensor((), bool), z], [floats(2)], "IfOptions", call),
        Operator("NEG", [z], [floats(2)]),
    ]
    model = assemble(Graph(operators), inner)
    model.operatorCodes[3].builtinCode = 999
    with pytest.raises(ModelError) as caught:
        load(model)
    assert (
        "unsupported operators: STABLEHLO_SORT, builtin operator 999, "
        "custom 'FlexFoo', custom 'Mine' (2 times);"
    ) in str(caught.value)


@dataclass(frozen=True)
class Scale:
    factor: float

    def infer(self, x):
        return (x,)

    def bind(self, inputs, outputs, arithmetic):
        return lambda x: (x * self.factor,)


def test_a_registered_descriptor_gets_the_options():
    model = model_of(
        Operator("Scale", [floats(2)], [floats(2)], fields={"factor": 3.0})
    )
    loaded = load(model, custom={"Scale": Scale})
    assert loaded.execute(np.float32([1, 2]))[0].tolist() == [3, 6]
    with pytest.raises(ModelError, match=r"operator 0 \(Scale\).* \['factor'\]"):
        load(model, custom={"Scale": workloads.Prelu})


def test_options_that_are_no_flexbuffer_go_by_as_bytes():
    model = model_of(Operator("Scale", [floats(2)], [floats(2)]))
    model.subgraphs[0].operators[0].customOptions = [7, 0]
    loaded = load(
        model, custom={"Scale": lambda custom_options: Scale(custom_options[0])}
    )
    assert loaded.execute(np.float32([1, 2]))[0].tolist() == [7, 14]
    with pytest.raises(ModelError, match="not a FlexBuffers map"):
        load(model, custom={"Scale": Scale})


def with_open_rows(operator):
    model = model_of(operator)
    model.subgraphs[0].tensors[0].shapeSignature = [-1, 3]
    return model


def test_an_open_batch_is_stacked_if_no_layer_mixes_samples():
    model = load(with_open_rows(one_operator("SUM", [floats(1, 3), ints(1)], {})))
    x = np.arange(12, dtype="float32").reshape(4, 3)
    assert model.network_for(x).inputs[0].shape == (1, 3)
    assert model.execute(x)[0].tolist() == [3, 12, 21, 30]


ROWS = floats(1, 3)
MIXING = {
    "sum": ("SUM", [ROWS, ints(0)], {"keepDims": True}),
    "join": ("CONCATENATION", [ROWS, ROWS], {"axis": -2}),
    "tile": ("TILE", [ROWS, ints(2, 1)], None),
    "running sum": ("CUMSUM", [ROWS, constant(0, "int32")], {}),
    "reverse": (
        "STRIDED_SLICE",
        [ROWS, ints(0), ints(0), ints(-1)],
        {"beginMask": 1, "endMask": 1},
    ),
    "transpose": ("TRANSPOSE", [ROWS, ints(1, 0)], None),
    "all pairs": ("FULLY_CONNECTED", [ROWS, ROWS], {}),
}


@pytest.mark.parametrize("case", MIXING)
def test_otherwise_it_is_a_length(case):
    x = np.arange(12, dtype="float32").reshape(4, 3)
    assert_like_litert(with_open_rows(one_operator(*MIXING[case])), [x])
