"""Print how often the ``armnn`` profile differs from Arm NN, on fresh cases."""

import argparse
from collections import defaultdict
from itertools import count

import numpy as np

from ..layers import layer_of
from .draws import DRAWS
from .generate import arm_nn, drawn

SIZE = 40


def distances(case):
    """Return steps apart, or for floats, distances in ulp of the largest result."""
    layer = layer_of(case)
    work = layer.workload(backend="numpy", arithmetic="armnn")
    parts = []
    for ours, theirs in zip(work.execute(*layer.arguments), layer.outputs, strict=True):
        distance = np.abs(ours.astype(np.float64) - theirs.array).ravel()
        if ours.dtype == np.float32:
            distance /= np.abs(theirs.array).max() * np.finfo(np.float32).eps
        parts.append(distance)
    return np.concatenate(parts)


def column(case):
    if case.dtype == "float32":
        return "float32"
    if {"ties", "near_ties"} & {*case.tags}:
        return "crafted"
    return "int16" if case.dtype == "int16" else "8-bit"


def measure(answer, layer, outputs):
    """Gather distances by variant and column, until there are enough in all."""
    found = defaultdict(lambda: defaultdict(list))
    for seed in count(1):
        for case in map(answer, drawn(layer, seed, SIZE)):
            names = ("operation", "function", "method")
            variant = [case.fields[name] for name in names if name in case.fields]
            distance = distances(case)
            found[" ".join([layer, *variant])][column(case)].append(distance)
            outputs -= distance.size
        if outputs <= 0:
            return found


def rate(steps):
    if steps is None:
        return ""
    return f"{100 * np.mean(steps > 0):.2g}% of {steps.size // 1000}k"


def row(name, columns):
    found = {key: np.concatenate(parts) for key, parts in columns.items()}
    floats = found.pop("float32", None)
    cells = [name, *(rate(found.get(key)) for key in ("8-bit", "int16", "crafted"))]
    cells.append(f"{max(map(np.max, found.values())):.0f}" if found else "")
    cells.append("" if floats is None else f"{floats.max():.2g}")
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", default=list(DRAWS))
    parser.add_argument("--outputs", type=int, default=1_000_000, help="for each layer")
    options = parser.parse_args()
    print("| Layer | 8-bit | int16 | Crafted | Most steps | float32, ulp |")
    print("|---|--:|--:|--:|--:|--:|")
    with arm_nn() as answer:
        for layer in options.layers:
            for name, columns in measure(answer, layer, options.outputs).items():
                print(row(name, columns), flush=True)
