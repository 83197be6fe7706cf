"""Operators with state, over several calls."""

import numpy as np
import pytest

from importers import blank, check, drawn, fixed, operator, refused

NONE, RELU, RELU_N1_TO_1, RELU6, TANH, SIGN_BIT = range(6)
BATCH, STEPS, INPUTS, UNITS = 2, 4, 7, 5


def matrix(shape, kind="float32", seed=0):
    """Draw weights. The kinds other than float32 are int8, under that label."""
    if kind == "float32":
        return drawn(shape, seed=seed, spread=1, constant=True)
    codes = np.random.default_rng([seed, *shape]).integers(-127, 128, shape, "int8")
    return fixed(codes.view(kind), kind, scale=0.004)


def state(*shape, dtype="float32", **options):
    return blank(dtype, shape, variable=True, **options)


def sequence(time_major, width=INPUTS, seed=0):
    return drawn(
        (STEPS, BATCH, width) if time_major else (BATCH, STEPS, width), seed=seed
    )


KINDS = [("float32", False), ("int8", False), ("int8", True), ("uint8", False)]
each_kind = pytest.mark.parametrize(("kind", "asymmetric"), KINDS)


def options(activation, asymmetric=False, **others):
    return others | {
        "fusedActivationFunction": activation,
        "asymmetricQuantizeInputs": asymmetric,
    }


@each_kind
@pytest.mark.parametrize(("rank", "activation"), [(1, RELU), (2, TANH), (3, NONE)])
def test_svdf(kind, asymmetric, rank, activation):
    weights = matrix((6, INPUTS), kind), matrix((6, 3), kind)
    bias = matrix((6 // rank,)) if activation else None
    inputs = drawn((BATCH, INPUTS)), *weights, bias, state(BATCH, 18)
    svdf = operator("SVDF", *inputs, **options(activation, asymmetric, rank=rank))
    check(svdf, calls=5, close=True)


@pytest.mark.parametrize(
    ("runtime", "held"), [("litert", "int16"), ("tflm", "int16"), ("tflm", "int8")]
)
def test_integer_svdf(runtime, held):
    x, features = drawn((BATCH, INPUTS), "int8"), matrix((400, INPUTS), "int8")
    times = drawn((400, 3), held, constant=True, zero_point=0, spread=0.3)
    history = state(BATCH, 1200, dtype=held, scale=times.scale * 70)
    bias = drawn((200,), "int32", constant=True, scale=history.scale * times.scale)
    y = drawn((BATCH, 200), "int8", spread=3)
    inputs = x, features, times, bias, history
    svdf = operator("SVDF", *inputs, gives=y, **options(RELU, rank=2))
    check(svdf, runtime=runtime, calls=5, compiled=True)


def cell(kind, seed=0, width=INPUTS):
    weights = matrix((UNITS, width), kind, seed), matrix((UNITS, UNITS), kind, seed)
    return *weights, matrix((UNITS,), seed=seed), state(BATCH, UNITS)


@each_kind
@pytest.mark.parametrize("activation", [NONE, RELU, RELU_N1_TO_1, RELU6, TANH])
def test_rnn(kind, asymmetric, activation):
    x, settings = drawn((BATCH, INPUTS)), options(activation, asymmetric)
    check(operator("RNN", x, *cell(kind), **settings), calls=3, close=True)


@each_kind
@pytest.mark.parametrize("time_major", [False, True])
def test_sequence_rnn(kind, asymmetric, time_major):
    inputs = sequence(time_major), *cell(kind)
    settings = options(TANH, asymmetric, timeMajor=time_major)
    rnn = operator("UNIDIRECTIONAL_SEQUENCE_RNN", *inputs, **settings)
    check(rnn, calls=2, close=True, compiled=kind == "float32")


def outputs(merged):
    return [blank() for _ in range(2 - merged)]


# With the batch first, LiteRT's LSTM reads past its state if the outputs are merged,
# and its RNN overlooks a backward input.
LINKS = pytest.mark.parametrize(
    ("time_major", "merged", "auxiliary"),
    [(0, 0, "none"), (1, 1, "none"), (1, 1, "weighted"), (1, 0, "backward")],
)


@LINKS
@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_bidirectional_rnn(kind, time_major, merged, auxiliary):
    if kind == "int8":  # LiteRT's kernel is sound only for these.
        time_major, auxiliary = 0, auxiliary.replace("backward", "none")
    extra = None if auxiliary == "none" else sequence(time_major, seed=1)
    more = [
        matrix((UNITS, INPUTS), kind, seed) if auxiliary == "weighted" else None
        for seed in (2, 3)
    ]
    inputs = sequence(time_major), *cell(kind), *cell(kind, 1), extra, *more
    settings = options(TANH, timeMajor=time_major, mergeOutputs=merged)
    name = "BIDIRECTIONAL_SEQUENCE_RNN"
    check(
        operator(name, *inputs, gives=outputs(merged), **settings), calls=2, close=True
    )


def lstm_weights(kind, seed, full):
    """Draw one side: plain, or with peepholes, a projection and no input gate."""
    width, seeds = 3 if full else UNITS, iter(range(20 * seed, 99))

    def four(shape, kind):
        drawn = [matrix(shape, kind, next(seeds)) for _ in range(4)]
        return [None, *drawn[1:]] if full else drawn

    peepholes = four((UNITS,), kind)[:3] if full else [None] * 3
    projection = [matrix((3, UNITS), kind), matrix((3,))] if full else [None] * 2
    matrices = *four((UNITS, INPUTS), kind), *four((UNITS, width), kind)
    return [*matrices, *peepholes, *four((UNITS,), "float32"), *projection]


def bidirectional_lstm(kind, time_major, merged, auxiliary):
    full = bool(merged)
    states = [state(BATCH, n) for n in (3 if full else UNITS, UNITS) * 2]
    extra = None if auxiliary == "none" else sequence(time_major, seed=1)
    more = [*lstm_weights(kind, 2, full)[:4], *lstm_weights(kind, 3, full)[:4]]
    return operator(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        *(sequence(time_major), *lstm_weights(kind, 0, full)),
        *(*lstm_weights(kind, 1, full), *states, extra),
        *(more if auxiliary == "weighted" else [None] * 8),
        gives=outputs(merged),
        **options(TANH, timeMajor=time_major, mergeOutputs=merged),
        **{"cellClip": 0.6, "projClip": 0.2} if full else {},
    )


@LINKS
@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_bidirectional_lstm(kind, time_major, merged, auxiliary):
    lstm = bidirectional_lstm(kind, time_major, merged, auxiliary)
    if (kind, auxiliary) == ("int8", "weighted"):
        refused("auxiliary input needs a float", lstm)
    else:
        check(lstm, calls=2, close=True)


def test_what_cannot_be_honoured_is_refused():
    x = drawn((BATCH, INPUTS))
    refused("sign_bit", operator("RNN", x, *cell("float32"), **options(SIGN_BIT)))
    refused("does not fit", operator("RNN", drawn((1, INPUTS)), *cell("float32")))
    refused(
        "float input", operator("RNN", drawn((BATCH, INPUTS), "int8"), *cell("int8"))
    )
