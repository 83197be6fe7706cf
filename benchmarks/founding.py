"""opsapi beside the fastest of its peers, each taking an array and giving a new one."""

import statistics
from collections import defaultdict
from typing import Any

import numpy as np

from benchmarks.cases import SHAPES, Case, cases
from benchmarks.peers import in_litert, in_onnx_runtime, in_torch
from benchmarks.timing import heading, interleaved, microseconds, row

PEERS = {"torch": in_torch, "LiteRT": in_litert, "ONNX Runtime": in_onnx_runtime}
WORK = [
    ("batch_norm", "int8"),
    ("prelu", "uint8"),
    ("mean", "int8"),
    ("sum", "int8"),
    ("max", "uint8"),
    ("space_to_batch", "int8"),
    ("quantize", "int8"),
    ("dequantize", "uint8"),
    ("batch_norm+prelu", "float32"),
    ("batch_norm+prelu+mean", "float32"),
    ("batch_norm+prelu", "int8"),
    ("quantize+batch_norm+prelu+dequantize", "uint8"),
]


def _agrees(case: Case, ours: Any, theirs: Any) -> bool:
    """Peers round their own way, but must do the same job."""
    step = max(info.scale or 1e-4 for info in case.tensors)
    error = np.abs(ours.astype("f8") - np.reshape(theirs, ours.shape))
    return bool(error.max() * (case.tensors[-1].scale or 1) <= 4 * step)


def _times(case: Case, threads: int, doubts: set[str]) -> dict[str, float]:
    x = case.input()
    if len(case.layers) == 1:
        execute = case.workload(threads=threads).execute
        (ours,) = execute(x)
    else:
        execute = case.jitted(threads=threads)
        ours = execute(x)
    calls = {"opsapi": lambda: execute(x)}
    for name, peer in PEERS.items():
        for number, (call, as_numpy) in enumerate(peer.ways(case, x, threads)):
            calls[f"{name}/{number}"] = call
            if not _agrees(case, ours, as_numpy(call())):
                doubts.add(f"{name} in {'+'.join(case.layers)} {case.dtype}")
    best: dict[str, float] = {}
    for label, seconds in interleaved(calls, threaded=threads > 1).items():
        name = label.partition("/")[0]
        best[name] = min(seconds, best.get(name, seconds))
    return best


def run(threads: int, only: str) -> None:
    heading("case", "opsapi µs", *(f"{name} µs" for name in PEERS), "speed-up")
    ratios, doubts = defaultdict(list), set()
    for case in cases(WORK, SHAPES, only):
        times = _times(case, threads, doubts)
        ours = times.pop("opsapi")
        ratio = min(times.values()) / ours
        peers = (microseconds(times.get(name)) for name in PEERS)
        row(case, microseconds(ours), *peers, f"{ratio:.2f}")
        kind = "all workloads" if len(case.layers) == 1 else "all chains"
        for label in (f"{'+'.join(case.layers)} {case.dtype}", kind):
            ratios[label].append(ratio)
    print()
    heading("work", "geometric mean", "least")
    for label, values in sorted(ratios.items(), key=lambda item: "all" in item[0]):
        row(label, f"{statistics.geometric_mean(values):.2f}", f"{min(values):.2f}")
    for doubt in sorted(doubts):
        print(f"\nTimed, although over four steps from our result: {doubt}.")
