"""Run ONNX's node cases through `opsapi.load`, and print what became of them."""

import argparse
import re
import sys
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from opsapi import OpsapiError, onnx_backend

# ONNX's own reference fails these: the expanded formula loses the small value.
EXCUSED = re.compile(r"test_logsoftmax_small_log_probability_.*_expanded")
LEAST_PASSED = 1900


@cache
def cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def outcome(case, backend):
    """Return "passed", "refused", "excused", "wrong" or "crashed", and the reason."""
    try:
        prepared = onnx_backend.prepare(case.model, backend=backend)
        results = [list(prepared.run(list(inputs))) for inputs, _ in case.data_sets]
    except OpsapiError as error:
        return "refused", str(error)
    except Exception as error:
        return "crashed", repr(error)
    try:
        for actual, (_, expected) in zip(results, case.data_sets, strict=True):
            wanted = list(map(_array, expected))
            Runner.assert_similar_outputs(wanted, actual, case.rtol, case.atol)
    except AssertionError as error:
        return "excused" if EXCUSED.match(case.name) else "wrong", str(error)
    return "passed", ""


def _array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["numpy", "cpu"])
    parser.add_argument("-k", default="", help="a pattern that names must contain")
    parser.add_argument("-v", action="store_true", help="also list refused cases")
    options, failed = parser.parse_args(), False
    chosen = [case for case in cases() if re.search(options.k, case.name)]
    for backend in options.backends:
        counts = Counter()
        for case in chosen:
            kind, reason = outcome(case, backend)
            counts[kind] += 1
            if kind in ("wrong", "crashed") or (options.v and kind == "refused"):
                print(kind, case.name, " ".join(reason.split())[:240])
        kinds = ("passed", "refused", "excused", "wrong", "crashed")
        summary = ", ".join(f"{counts[kind]} {kind}" for kind in kinds)
        print(f"{backend}: of {len(chosen)} cases, {summary}")
        failed |= bool(counts["wrong"] or counts["crashed"])
        failed |= not options.k and counts["passed"] < LEAST_PASSED
    return failed


if __name__ == "__main__":
    sys.exit(main())
