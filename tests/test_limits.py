"""Small files that ask for too much are refused, and the limit is named."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models.building import Graph, load, parsed

import opsapi
from benchmarks import tflite_model as files
from opsapi import BackendError, ModelError, OutOfMemoryError, limits
from opsapi.network import passes

X = np.ones((1, 1, 4, 4), np.float32)


def ints(*values):
    return np.array(values, np.int64)


def spread(g, x, *shape):
    return g.Expand(g.ReduceSum(x, keepdims=0), ints(*shape))


def many_at_once(g, x):
    """Hold twelve large tensors until the last is there."""
    held = [spread(g, x, 2**22) for _ in range(12)]
    return g.Sum(*held[::-1])


VAST = {
    "tile": ("GROWTH", lambda g, x: g.Tile(x, ints(1, 1, 2**12, 2**12))),
    "constant": ("GROWTH", lambda g, x: g.ConstantOfShape(ints(2**15, 2**15))),
    "expand": ("VALUES", lambda g, x: spread(g, x, 2**20, 2**20)),
    "empty": ("VALUES", lambda g, x: spread(g, x, 0, 2**40)),
    "range": ("FREE_VALUES", lambda g, x: g.Range(0, 2**27, 1)),
    "window": (
        "FREE_VALUES",
        lambda g, x: g.LpPool(x, kernel_shape=[2**63 - 1, 2], auto_pad="SAME_LOWER"),
    ),
    "dilation": (
        "FREE_VALUES",
        lambda g, x: g.Conv(x, X, dilations=[2**20] * 2, auto_pad="SAME_UPPER"),
    ),
    "pool": (
        "WORK",
        lambda g, x: g.MaxPool(x, kernel_shape=[2000] * 2, pads=[1999] * 4),
    ),
    "product": ("WORK", lambda g, x: g.MatMul(a := spread(g, x, 4096, 4096), a)),
    "axes": ("AXES", lambda g, x: g.Reshape(x, ints(*[1] * 32, 16))),
    "pieces": (
        "LAYERS",
        lambda g, x: g.ConcatFromSequence(
            g.SplitToSequence(spread(g, x, 10**6)), axis=0
        ),
    ),
    "stride": (
        "FREE_VALUES",
        lambda g, x: g.ConvTranspose(g.ReduceSum(x), X, strides=[2**31] * 2),
    ),
    "taps": (
        "WORK",
        lambda g, x: g.ConvTranspose(x, spread(g, x, 1, 1, 2000, 2000)),
    ),
    "turns": (
        "WORK",
        lambda g, x: g.RNN(
            spread(g, x, 10**7, 1, 1), *[X[0, :, :1, :1]] * 2, hidden_size=1
        ),
    ),
    "records": (
        "FREE_VALUES",
        lambda g, x: g.Unique(g.ConstantOfShape(ints(2, 10**6)), axis=0),
    ),
    "determinant": ("WORK", lambda g, x: g.Det(spread(g, x, 4096, 4096))),
    "lrn": ("WORK", lambda g, x: g.LRN(spread(g, x, 1, 2**20, 1, 1), size=2**20 + 1)),
}


def built(make):
    g = Graph()
    make(g, g.input(X))
    return g.model()


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("name", VAST)
def test_a_small_file_cannot_ask_for_much(name, backend):
    limit, make = VAST[name]
    with pytest.raises(ModelError, match=rf"opsapi\.limits\.{limit}\)"):
        load(built(make), backend)


def test_a_shape_from_data_is_held_to_the_limits():
    g = Graph()
    g.Tile(g.input(X), g.Slice(g.input(np.full(65, 2**8)), ints(0), ints(4)))
    with pytest.raises(ModelError, match="VALUES"):
        g.run()


def test_total_memory_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "FREE_VALUES", 2**22)
    monkeypatch.setattr(limits, "GROWTH", 1)
    with pytest.raises(ModelError, match="TENSORS_HELD"):
        load(built(many_at_once))


def test_large_inputs_allow_large_tensors(monkeypatch):
    monkeypatch.setattr(limits, "FREE_VALUES", 16)
    monkeypatch.setattr(limits, "GROWTH", 4)
    model = load(parsed("g (float[N] x) => (float[M] y) {y = Concat<axis=0>(x, x, x)}"))
    assert model.execute(np.ones(5000, np.float32))[0].size == 15000


def test_vast_inputs_that_are_only_declared_cost_nothing():
    text = "g (float[1073741824] x) => (float[1073741824] y) { y = Softmax(x) }"
    model = load(parsed(text), "cpu")
    assert not model._instances._kept
    with pytest.raises(opsapi.ArgumentError, match="1073741824"):
        model.execute(np.ones(4, np.float32))


def test_layers_are_limited(monkeypatch):
    monkeypatch.setattr(limits, "LAYERS", 3)
    for make in (
        lambda g, x: g.Neg(g.Neg(g.Neg(g.Neg(x)))),
        lambda g, x: g.Sum(*[x] * 9),
    ):
        with pytest.raises(ModelError, match="LAYERS"):
            load(built(make))


def test_the_compiler_declines_what_is_too_long(monkeypatch):
    monkeypatch.setattr(limits, "OPERATIONS", 50)
    model = built(lambda g, x: g.LRN(spread(g, x, 1, 99, 1, 1), size=99))
    with pytest.raises(BackendError, match="OPERATIONS"):
        load(model, "cpu")
    assert load(model, ["cpu", "numpy"]).execute(X)[0].shape == (1, 99, 1, 1)


LOOP = """
    {y} = Loop(n, go, {x}) <body = b{y} (int64 i{y}, bool c{y}, float[N] v{y})
        => (bool d{y}, float[M] w{y}) {{ d{y} = Identity(c{y})  {body} }}>
"""


def looping(body):
    loop = LOOP.format(y="y", x="x", body=body)
    return parsed(f"g (int64 n, bool go, float[1] x) => (float[M] y) {{ {loop} }}")


def trips(model, count):
    return model.execute(np.array(count), np.array(True), np.ones(1, np.float32))[0]


def test_nested_loops_share_their_trips():
    inner = LOOP.format(y="z", x="vy", body="wz = Neg(vz)")
    text = looping(f"{inner} wy = Identity(z)")
    model = load(text, max_trips=100)
    assert trips(model, 15).tolist() == [-1]
    with pytest.raises(
        ModelError, match="and those around it have not ended after 400"
    ):
        trips(model, 90)


def test_max_trips_holds_in_a_loop_that_changes_shapes():
    model = load(looping("wy = Concat<axis=0>(vy, x)"), max_trips=80)
    assert trips(model, 70).size == 71
    with pytest.raises(ModelError, match="not ended after 80 trips"):
        trips(model, 90)


def test_a_failed_allocation_is_our_error(monkeypatch):
    model = load(built(lambda g, x: g.Tile(x, ints(1, 1, 2, 2))))
    monkeypatch.setattr(model, "_execute", lambda *_: np.empty(2**60, np.uint8))
    with pytest.raises(OutOfMemoryError, match="model is out of memory"):
        model.execute(x0=X)


def test_the_page_has_every_limit():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    rows = re.findall(r"^\| `([A-Z_]+)` \| ([\d,]+) \|", page, re.MULTILINE)
    stated = {name: int(value.replace(",", "")) for name, value in rows}
    public = {n: v for n, v in vars(limits).items() if n.isupper() and n[0] != "_"}
    assert stated == public


def test_tables_count_towards_total_memory(monkeypatch):
    monkeypatch.setattr(limits, "FREE_VALUES", 2**16)
    monkeypatch.setattr(limits, "GROWTH", 1)
    with pytest.raises(ModelError, match="TENSORS_HELD"):
        load(built(lambda g, x: [g.Range(0, 2**16, 1) for _ in range(9)]))


def test_a_sparse_tensor_unfolds_in_proportion():
    model = built(lambda g, x: g.Add(x, "s"))
    values = onnx.numpy_helper.from_array(X[0, 0, 0], "s")
    where = onnx.numpy_helper.from_array(ints(0, 1, 2, 3))
    model.graph.sparse_initializer.append(
        onnx.helper.make_sparse_tensor(values, where, [2**28, 1])
    )
    with pytest.raises(ModelError, match="GROWTH"):
        load(model)


def test_an_external_file_is_not_read_again_and_again(tmp_path):
    model = built(lambda g, x: g.Sum(*[X] * 17))
    for tensor in model.graph.initializer:
        onnx.external_data_helper.set_external_data(tensor, "weights")
        tensor.ClearField("raw_data")
    X.tofile(tmp_path / "weights")
    (tmp_path / "model").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="read over 16 times"):
        opsapi.load(tmp_path / "model")


def calling(levels, calls, leaf="y = Neg(x)"):
    """Write functions of which each calls the one before it several times."""
    head = '<domain: "my", opset_import: ["": 21, "my": 1]>'
    text = f"g (float[2] x) => (float[2] y) {{ y = my.F{levels}(x) }}"
    text += f"{head} F0 (x) => (y) {{ {leaf} }}"
    for k in range(levels):
        body = " ".join(f"t{j + 1} = my.F{k}(t{j})" for j in range(calls))
        text += f"{head} F{k + 1} (t0) => (t{calls}) {{ {body} }}"
    return parsed(text)


@pytest.mark.parametrize(
    "limit, levels, leaf",
    [
        ("LAYERS", 14, "y = Neg(x)"),
        ("LAYERS", 4, f"y = Sum({','.join('x' * 1000)})"),
        ("FREE_VALUES", 4, f"y = Constant<value_floats=[{'1.0,' * 9999}1.0]>()"),
    ],
    ids=["calls", "operands", "bytes"],
)
def test_functions_are_measured_before_they_are_copied(
    limit, levels, leaf, monkeypatch
):
    monkeypatch.delattr("opsapi.formats.onnx.schemas.body_of")
    with pytest.raises(ModelError, match=limit):
        load(calling(levels, 8, leaf))


def test_a_subgraph_counts_its_operands_in_each_call(monkeypatch):
    pytest.importorskip("ai_edge_litert")
    monkeypatch.setattr(limits, "LAYERS", 9)
    x, y = (files.Tensor(np.ones(n, "f")) for n in (1, 80))
    joined = files.Operator("CONCATENATION", [x] * 80, [y], "ConcatenationOptions")
    with pytest.raises(ModelError, match="in all calls"):
        opsapi.load(files.serialize([joined]))


def test_a_shape_is_a_short_list():
    three = onnx.numpy_helper.from_array(ints(3))
    vast = built(lambda g, x: g.Reshape(x, g.ConstantOfShape(ints(10**7), value=three)))
    with pytest.raises(ModelError, match="up to 128 integers"):
        load(vast)


def test_stored_axes_are_counted_before_they_are_multiplied():
    model = built(lambda g, x: g.Add(x, X))
    model.graph.initializer[0].dims[:] = [2**62] * 1000
    with pytest.raises(ModelError, match="AXES"):
        load(model)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("count", ["n", "fixed"])
def test_each_trip_of_a_loop_is_work(count, backend, monkeypatch):
    monkeypatch.setattr(limits, "WORK", 2**20)
    monkeypatch.setattr(limits, "_MEETINGS", 0)
    model = parsed(f"""
        g (int64 n, float[1000] x) => (float[1000] y) <int64 fixed = {{500}}> {{
            y = Loop({count}, "", x) <body = b (int64 i, bool c, float[1000] v)
                => (bool d, float[1000] w) {{ d = Identity(c)  w = Neg(v) }}>
        }}
    """)
    with pytest.raises(ModelError, match=r"the loop 'y'.*WORK"):
        load(model, backend).execute(np.array(500), np.ones(1000, "f"))


def test_what_a_loop_stacks_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "FREE_VALUES", 2000)
    monkeypatch.setattr(limits, "GROWTH", 1)
    model = load(
        parsed("""
        g (int64 n, float[100] x) => (float[N, 100] y) <bool go = {1}> {
            y = Loop(n, go) <body = b (int64 i, bool c)
                => (bool d, float[100] w) { d = Identity(c)  w = Neg(x) }>
        }
    """)
    )
    assert model.execute(np.array(20), np.ones(100, "f"))[0].shape == (20, 100)
    with pytest.raises(ModelError, match="GROWTH"):
        model.execute(np.array(21), np.ones(100, "f"))


def negated(g, x, times):
    for _ in range(times):
        x = g.Neg(x)
    return x


def test_folding_counts_towards_total_memory(monkeypatch):
    monkeypatch.setattr(limits, "WORK", 2**40)
    vast = built(lambda g, x: negated(g, g.ConstantOfShape(ints(2**25)), 16))
    with pytest.raises(ModelError, match="TENSORS_HELD"):
        load(vast)


def test_a_long_fold_is_not_repeated_for_each_use(monkeypatch):
    g, folded, bound = Graph(), [], passes.bound
    monkeypatch.setattr(
        passes, "bound", lambda x, **rest: folded.append(x) or bound(x, **rest)
    )
    x, end = g.input(np.ones(2000, "f")), negated(g, np.ones(2000, "f"), 20)
    (y,) = g.run(g.Sum(x, *(g.Neg(end) for _ in range(20))))
    assert set(y) == {-19} and len(folded) == 40


def test_the_compiler_declines_to_copy_weights_again_and_again(monkeypatch):
    monkeypatch.setattr(limits, "FREE_VALUES", 16)
    g = Graph()
    y, weights = g.input(X), g.Identity(np.eye(4, dtype="f"))
    for _ in range(17):
        y = g.MatMul(y, weights)
    with pytest.raises(BackendError, match="shared weights"):
        load(g.model(), "cpu")
    np.testing.assert_array_equal(load(g.model(), ["cpu", "numpy"]).execute(X)[0], X)


def test_changes_to_a_long_sequence_count_as_layers(monkeypatch):
    monkeypatch.setattr(limits, "LAYERS", 1024)
    g = Graph()
    items = g.SplitToSequence(g.input(np.ones(1024, "f")))
    for _ in range(300):
        items = g.SequenceErase(g.SequenceInsert(items, "x0"))
    g.SequenceLength(items)
    with pytest.raises(ModelError, match="model's layers"):
        g.run()
