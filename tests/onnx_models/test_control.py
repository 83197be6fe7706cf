"""Branches, loops, functions, and shapes that are not constant."""

import numpy as np
import pytest

from onnx_models.building import Graph, check, load, parsed
from opsapi import ModelError

X = np.float32([[1, -2, 3], [4, 5, -6]])


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("other", ["Neg(x)", "Transpose(x)", "Concat<axis=0>(x, x)"])
def test_branches_use_outer_tensors_and_may_differ_in_shape(backend, other):
    model = parsed(f"""g (float[2,3] x) => (float[?,?] y) {{
        sum = ReduceSum<keepdims=0>(x)
        zero = Constant<value_float=0.0>()
        test = Greater(sum, zero)
        chosen = If(test) <
            then_branch = a () => (float[?,?] p) {{ p = Mul(x, sum) }},
            else_branch = b () => (float[?,?] q) {{ q = {other} }}>
        y = Relu(chosen)
    }}""")
    for x in (X, -X):
        check(model, {"x": x}, backend=backend)


def test_a_branch_that_is_not_taken_need_not_fit():
    model = parsed("""g (float[2,3] x, bool test) => (float[?,?] y) {
        y = If(test) <
            then_branch = a () => (float[?,?] p) { p = Neg(x) },
            else_branch = b () => (float[?] q) <int64[1] s = {7}> { q = Reshape(x, s) }>
    }""")
    loaded = load(model)
    np.testing.assert_array_equal(loaded.execute(X, np.array(True))[0], -X)
    with pytest.raises(ModelError, match="Reshape"):
        loaded.execute(X, np.array(False))


@pytest.mark.parametrize("count", ["n", "four", '""'])
@pytest.mark.parametrize("goes", ["Less(size, most)", "Identity(c)"])
@pytest.mark.parametrize("step", ["Add(v, x)", "Concat<axis=0>(v, x)"])
def test_loops(count, goes, step):
    if count == '""' and "Identity" in goes:
        return
    model = parsed(f"""g (float[2,3] x, int64 n, bool start)
        => (float[?,3] y, float[?] s) <int64 four = {{4}}, float most = {{17}}> {{
        y, s = Loop({count}, start, x) <body =
            b (int64 i, bool c, float[?,3] v) => (bool d, float[?,3] w, float row) {{
                w = {step}
                size = ReduceSum<keepdims=0>(w)
                d = {goes}
                place = Cast<to=1>(i)
                row = Add(size, place)
            }}>
    }}""")
    for n, start in (2, True), (9, True), (0, True), (3, False):
        check(model, {"x": X, "n": np.array(n), "start": np.array(start)})


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_scans_run_along_any_axis_in_either_direction(backend):
    model = parsed("""g (float[2] s, float[2,3] x) => (float[2] t, float[2,3] y) {
        t, y = Scan(s, x, x) <
            num_scan_inputs = 2, scan_input_axes = [1, -1], scan_output_axes = [-1],
            scan_input_directions = [0, 1], scan_output_directions = [1],
            body = b (float[2] v, float[2] p, float[2] q) => (float[2] w, float[2] r) {
                w = Add(v, p)
                u = Mul(w, q)
                r = Sub(u, s)
            }>
    }""")
    check(model, {"s": np.float32([7, 8]), "x": X}, backend=backend)


def test_the_first_scan_has_a_batch_and_lengths():
    text = """g (int64[2] n, float[2,1] s, float[2,3,1] x)
        => (float[2,1] t, float[2,3,1] y) {
        t, y = Scan(n, s, x) <num_scan_inputs = 1, directions = [1],
            body = b (float[1] v, float[1] p) => (float[1] w, float[1] r) {
                w = Add(v, p)
                r = Identity(w)
            }>
    }"""
    check(parsed(text, 8), {"n": np.int64([3, 2]), "s": X[:, :1], "x": X[..., None]})


def test_functions_take_attributes_and_call_each_other():
    model = parsed("""g (float[2,3] x) => (float[2,3] y) {
        a = my.Twice<slope = 0.5>(x)
        y = my.Leaky(a)
    }
    <domain: "my", opset_import: ["": 21, "my": 1]>
    Twice <slope> (x) => (y) {
        a = my.Leaky<alpha: float = @slope>(x)
        y = my.Leaky<alpha: float = @slope>(a)
    }
    <domain: "my", opset_import: ["": 21]>
    Leaky <alpha: float = 3.0> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
    """)
    np.testing.assert_array_equal(
        load(model).execute(X)[0], np.where(X < 0, X * 0.75, X)
    )


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ("y = my.F(x)", "nested over"),
        ("y = Add(x, z)", "nothing defines the tensor 'z'"),
    ],
)
def test_a_bad_function_is_refused(calls, message):
    model = parsed(f"""g (float[2] x) => (float[2] y) {{ y = my.F(x) }}
        <domain: "my", opset_import: ["": 21, "my": 1]> F (x) => (y) {{ {calls} }}""")
    with pytest.raises(ModelError, match=message):
        load(model)


def test_two_initializers_of_one_name_are_refused():
    model = parsed("""g (float[1] x) => (float[1] y)
        <float[1] w = {1}, float[1] w = {2}> { y = Add(x, w) }""")
    with pytest.raises(ModelError, match="initializers need names of their own"):
        load(model)


@pytest.mark.parametrize("split", [None, 2, [1, 2]])
def test_sequences_within_a_graph(split):
    g = Graph()
    x, position = g.input(X), g.input(-1)
    pieces = g.SplitToSequence(x, split, axis=-1, keepdims=int(split is not None))
    last = g.SequenceAt(pieces, position)
    edited = g.SequenceErase(g.SequenceInsert(pieces, g.Neg(last), -1), 0)
    pair = g.SequenceInsert(g.SequenceInsert(g.SequenceEmpty(), x), g.Abs(x))
    g.check(
        g.ConcatFromSequence(edited, axis=-1),
        g.ConcatFromSequence(pair, axis=1, new_axis=1),
        g.SequenceLength(g.SequenceErase(g.SequenceConstruct(x, x, x))),
    )
    with pytest.raises(ModelError, match="the type sequence is no tensor"):
        g.run(pieces)
    with pytest.raises(ModelError, match="no position 7"):
        g.run(g.SequenceAt(pieces, 7))
    with pytest.raises(ModelError, match=r"\(Relu\) takes only tensors"):
        g.run(g.Relu(pieces))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_loop_reads_one_sequence_and_carries_another(backend):
    """As torch writes a loop over ``x.unbind()`` that appends to a list."""
    model = parsed("""g (float[n,3] x) => (float[?,3] y, float[3] last, float[?] sums)
        <bool on = {1}, int64 one = {1}, float[3] zeros = {0, 0, 0}> {
        rows = SplitToSequence<keepdims=0>(x, one)
        count = SequenceLength(rows)
        empty = SequenceEmpty()
        last, all, sums = Loop(count, on, zeros, empty) <body =
            b (int64 i, bool c, float[3] h, seq(float[3]) s)
            => (bool d, float[3] k, seq(float[3]) t, float sum) {
                d = Cast<to=9>(on)
                row = SequenceAt(rows, i)
                k = Add(h, row)
                t = SequenceInsert(s, k)
                sum = ReduceSum<keepdims=0>(k)
            }>
        y = ConcatFromSequence<axis=0, new_axis=1>(all)
    }""")
    for x in (X, np.tile(X, (33, 1))):  # The second is too long to unroll.
        check(model, {"x": x}, backend=backend)


def test_sequences_pass_through_branches_and_functions():
    model = parsed("""g (float[2,3] x) => (float[?,3] y) <float zero = {0}> {
        rows = my.Rows(x)
        sum = ReduceSum<keepdims=0>(x)
        test = Greater(sum, zero)
        chosen = If(test) <
            then_branch = a () => (seq(float[1,3]) p) { p = SequenceErase(rows) },
            else_branch = b () => (seq(float[1,3]) q) { q = Identity(rows) }>
        y = my.Join(chosen)
    }
    <domain: "my", opset_import: ["": 21]> Rows (x) => (s) { s = SplitToSequence(x) }
    <domain: "my", opset_import: ["": 21]>
    Join (s) => (y) { y = ConcatFromSequence<axis=0>(s) }
    """)
    np.testing.assert_array_equal(load(model).execute(X)[0], X[:1])
    np.testing.assert_array_equal(load(model).execute(-X)[0], -X)


def test_reading_one_piece_of_a_split_adds_no_layer_for_the_others():
    g = Graph()
    g.SequenceAt(g.SplitToSequence(g.input(np.ones((500, 2))), keepdims=0), 7)
    layers = load(g.model()).network.layers
    assert sum(len(layer.outputs) for layer in layers) == 2


@pytest.mark.parametrize("goes", ["Identity(on)", "Cast<to=9>(on)"])
def test_a_loop_whose_condition_is_an_outer_constant_tests_none(goes):
    model = parsed(f"""g (float[2,3] x) => (float[2,3] y) <int64 n={{3}}, bool on={{1}}>
    {{ y = Loop(n, on, x) <body = b (int64 i, bool c, float[2,3] v)
        => (bool d, float[2,3] w) {{ d = {goes} w = Add(v, x) }}> }}""")
    loops = [x for x in check(model, {"x": X}).network.layers if len(x.outputs) > 1]
    assert [(x.descriptor.condition, x.descriptor.trips) for x in loops] == [(None, 3)]


def test_an_omitted_piece_of_a_split_is_still_cut_off():
    model = parsed("g (float[2,3] x) => (float[1,3] y) { y, z = Split(x) }", 13)
    model.graph.node[0].output[1] = ""
    np.testing.assert_array_equal(load(model).execute(X)[0], X[:1])


def test_shape_arithmetic_is_folded_for_each_shape():
    model = load(
        parsed("""g (float[n,m] x) => (float[?,?] y) <int64[2] order = {1, 0}> {
            shape = Shape(x)
            swapped = Gather(shape, order)
            y = Reshape(x, swapped)
        }""")
    )
    for x in (X, X.T, X[:1], X[:0].T[:0]):
        np.testing.assert_array_equal(model.execute(x)[0], x.reshape(x.shape[::-1]))
    assert [len(step.layers) for step in model.steps(X)] == [1]


def test_shapes_come_from_inputs_and_from_data():
    model = parsed("""g (float[2,3] x, int64[2] s) => (float[?,?] y, float[?] z) {
        y = Reshape(x, s)
        positive = Relu(x)
        places = NonZero(positive)
        rows = Transpose(places)
        z = GatherND(x, rows)
    }""")
    for x, shape in (X, [3, 2]), (-X, [-1, 1]), (X * 0, [0, 3]):
        check(model, {"x": x, "s": np.int64(shape)})
