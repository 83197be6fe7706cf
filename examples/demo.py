"""Run a model on the backends that are present: the digits network, or your own.

Run it as ``python -m examples.demo [MODEL]``.
"""

import argparse
import statistics
import sys
import time

import numpy as np

import opsapi
from examples import digits
from opsapi.analysis.timing import call_times, noise
from opsapi.text import printable, table

COMPARED = 50
"""How many digits each backend reads."""


def agreement(results, reference):
    """Say how far results are from the reference's."""
    pairs = list(zip(results, reference, strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        return "other shapes"
    if all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
        return "identical"
    gap = np.max([np.max(abs(np.float64(a) - b), initial=0) for a, b in pairs])
    return f"within {gap:.2g}"


def on_backend(path, backend, sample, inputs):
    """Return the results for ``inputs``, and the times of loading and of a sample."""
    start = time.perf_counter()
    model = opsapi.load(path, backend=backend)
    model.execute(*sample)
    ready = time.perf_counter() - start
    each = statistics.median(call_times(lambda: model.execute(*sample), 0.3, None))
    return model.execute(*inputs), [f"{ready:.2f}", f"{each * 1e3:.3f}"]


def compare_backends(path, sample, inputs):
    """Print a row for each backend, and tell whether all gave the same bits."""
    rows, reference = [], None
    # Eager JAX would first compile each of the model's many small operations.
    names = [name for name in opsapi.available_backends() if name != "jax"]
    for backend in sorted(names, key=lambda name: name != "numpy"):
        try:
            results, times = on_backend(path, backend, sample, inputs)
        except opsapi.BackendError as error:
            rows.append([backend, "", "", str(error)])
        else:
            reference = reference or results
            rows.append([backend, *times, agreement(results, reference)])
    headings = ["backend", ">load (s)", ">one sample (ms)", "against numpy"]
    print("", *table(headings, rows), sep="\n")
    return all(row[-1] == "identical" for row in rows)


def read_digits():
    _, (images, labels) = digits.split()
    print(f"{len(images)} handwritten digits that the network was not trained on:")
    for path in digits.FLOAT, digits.INT8:
        (scores,) = opsapi.load(path).execute(images)
        right, size = digits.accuracy(scores, labels), path.stat().st_size
        print(f"  {path.name:13} {size:6,} bytes  accuracy {right:.2f}%")
    return compare_backends(digits.INT8, [images[:1]], [images[:COMPARED]])


def run_own(path):
    """Floats may differ in their last bits, so a difference is only reported."""
    model, rng = opsapi.load(path, backend="numpy"), np.random.default_rng(0)
    print(printable(f"{model.name} on noise, under the arithmetic {model.arithmetic}"))
    for side, infos in ("input", model.inputs), ("output", model.outputs):
        print(*(f"  {side} {info}" for info in infos), sep="\n")
    sample = [noise(rng, info, info.shape)[0] for info in model.inputs]
    compare_backends(path, sample, sample)
    return True


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", help="a .tflite or .onnx file")
    path = parser.parse_args(arguments).model
    try:
        return 0 if (run_own(path) if path else read_digits()) else 1
    except opsapi.OpsapiError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
