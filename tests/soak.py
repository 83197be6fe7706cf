"""Random graphs, eager against compiled, between guard pages.

A seed decides the graph, the instruction set, the threads and the size of the cache.
"""

import argparse
import faulthandler
import signal
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np
from guarded import GuardedBackend
from helpers import assert_same_bits
from random_networks import Careless, random_network
from random_products import Products, Strips
from random_programs import Program

from opsapi import Model
from opsapi.arrays import Spec
from opsapi.backends import CpuBackend
from opsapi.compiler.cpu.bundling import SAMPLES
from opsapi.compiler.program import SLIDE

TARGETS = ("host", "avx512vnni", "avx512", "avxvnni", "avx2", "generic")
KINDS = ["program"] * 4 + ["products"] * 4 + ["strips", "network"]
_PROGRAMS = {"program": Program, "products": Products, "strips": Strips}
_MOST_SECONDS = 120


def case(seed):
    """Return the kind of a seed's graph, and its backend."""
    rng = np.random.default_rng([seed, 2])
    targets = [name for name in TARGETS if not CpuBackend(target=name).unavailable()]
    return KINDS[seed % len(KINDS)], GuardedBackend(
        target=targets[seed // len(KINDS) % len(targets)],
        threads=int(rng.integers(1, 6)),
        cache_bytes=[None, 1 << 11, 1 << 14][rng.integers(3)],
    )


def check(seed):
    """Raise if the graph goes wrong. Return what its schedule has."""
    kind, backend = case(seed)
    samples = [0, SAMPLES, 2, 7][seed // 60 % 4]
    with np.errstate(all="ignore"):
        if kind == "network":
            _check_network(seed // len(KINDS), backend, samples)
        else:
            _check_program(_PROGRAMS[kind](seed), backend, samples)
    assert backend.programs
    launches = [each for p in backend.programs for each in p.schedule.launches]
    calls = [call for each in launches for band in each.bands for call in band]
    has = {
        "stacked samples": samples,
        "a bundle": samples == SAMPLES,
        "a loop": any(each.loop for each in launches),
        "a chain": any(each.cost is None for each in launches),
        "several bands": any(len(each.bands) > 1 for each in launches),
        "a sliding window": any(call.kernel == SLIDE for call in calls),
    }
    return [f"with {name}" for name, found in has.items() if found]


def _check_program(program, backend, samples):
    inputs = tuple(program.inputs)
    runner = backend.prepare(program, [Spec(x.shape, x.dtype) for x in inputs], {})
    _assert_equal(runner(inputs), program(*inputs))
    if samples:
        rolled = [[np.roll(x, k % 2) for x in inputs] for k in range(samples)]
        expected = [program(*sample) for sample in rolled[:2]]
        stacks = tuple(map(np.stack, zip(*rolled, strict=True)))
        results = runner.stacked(stacks, samples, None, None)
        for k in range(samples):
            _assert_equal([y[k, ...] for y in results], expected[k % 2])


def _assert_equal(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def _check_network(seed, backend, samples):
    rng = np.random.default_rng([seed, 3])
    layers, side = rng.integers(1, 4), rng.choice([6, 12, 30])
    # The type follows the seed, and must not keep step with the instruction set.
    seed = 4 * seed + int(rng.integers(4))
    net, x = random_network(seed, layers=layers, side=side, builder=Careless)
    model = Model(net, backend=backend, threads=backend.threads)
    results = model.execute(x)
    for y, wanted in zip(results, Model(net, backend="numpy").execute(x), strict=True):
        if wanted.dtype.kind == "f":  # Sums of a few thousand terms, in another order.
            np.testing.assert_allclose(y, wanted, rtol=1e-4, atol=1e-4, strict=True)
        else:
            assert_same_bits(y, wanted)
    if samples:
        stacked = model.execute(
            np.concatenate([np.zeros_like(x), *[x] * (samples - 1)])
        )
        for many, y in zip(stacked, results, strict=True):
            assert_same_bits(many[1:], np.concatenate([y] * (samples - 1)))


def _attempt(seed):
    faulthandler.enable()
    signal.alarm(_MOST_SECONDS)
    try:
        return check(seed), None
    except Exception:
        return [], traceback.format_exc(limit=-3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    counts, worker = Counter(failed=0), ProcessPoolExecutor(1)
    for seed in range(options.first, options.first + options.count):
        try:
            features, failure = worker.submit(_attempt, seed).result()
        except BrokenProcessPool:
            features, failure = [], "The process died."
            worker = ProcessPoolExecutor(1)
        kind, backend = case(seed)
        counts.update(["graphs", kind, backend.target, *features])
        if failure:
            counts["failed"] += 1
            print(f"Seed {seed}, {kind} on {backend}:\n{failure}", flush=True)
        if counts["graphs"] % 250 == 0 or counts["graphs"] == options.count:
            print(", ".join(f"{k}: {n}" for k, n in sorted(counts.items())), flush=True)
    return bool(counts["failed"])


if __name__ == "__main__":
    sys.exit(main())
