"""Eager NumPy and a recording beside LiteRT's reference kernels, on one thread.

OMP_NUM_THREADS=1 python -m benchmarks.eager_model mobilenet_v2_224_int8.tflite
"""

import sys
from functools import partial

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import opsapi
from benchmarks.timing import heading, interleaved, row


def measure(path: str) -> None:
    model = opsapi.load(path, backend="numpy")
    reference = Interpreter(
        path, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    reference.allocate_tensors()
    rng = np.random.default_rng(0)
    inputs = [rng.integers(0, 128, x.shape).astype(x.dtype) for x in model.inputs]
    for x, details in zip(inputs, reference.get_input_details(), strict=True):
        reference.set_tensor(details["index"], x)
    calls = {
        "reference": reference.invoke,
        "execute": partial(model.execute, *inputs),
        "record": partial(model.record, *inputs),
    }
    row(model.name, *(f"{t * 1e3:.1f}" for t in interleaved(calls, rounds=3).values()))


if __name__ == "__main__":
    heading("model", "BUILTIN_REF ms", "numpy ms", "record ms")
    for argument in sys.argv[1:]:
        measure(argument)
