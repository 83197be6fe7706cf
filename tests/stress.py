"""A model under load. Each scenario raises if it goes wrong, and says what it saw.

python tests/stress.py MODEL SCENARIO...
"""

import argparse
import gc
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np

import opsapi
from opsapi._jit import MOST_KEPT
from opsapi.network import Port, Source

THREADS = 16
MOST_GROWTH = 4 << 20
"""The bytes by which memory that is flat may still move."""


def resident():
    gc.collect()
    pages = Path("/proc/self/statm").read_text(encoding="ascii").split()[1]
    return int(pages) * os.sysconf("SC_PAGE_SIZE")


def flat(sizes):
    """Require that memory stops growing after the first of some measurements."""
    report = "resident MiB: " + " ".join(f"{size / 2**20:.1f}" for size in sizes)
    assert max(sizes) - sizes[0] < MOST_GROWTH, report
    return report


class Trial:
    """A model, some samples, and what one thread makes of each."""

    def __init__(self, path):
        self.path, rng = path, np.random.default_rng(0)
        serial = self.load(threads=1)
        self.samples = [
            [rng.integers(0, 100, x.shape).astype(x.dtype) for x in serial.inputs]
            for _ in range(7)
        ]
        self.expected = [serial.execute(*sample) for sample in self.samples]

    def load(self, threads=4):
        return opsapi.load(self.path, backend="cpu", threads=threads)

    def stacked(self, picks):
        sides = (zip(*side, strict=True) for side in (self.samples, self.expected))
        return [[np.concatenate([x[k] for k in picks]) for x in side] for side in sides]

    def check(self, model, number, memory=None):
        """Make one call, in one of the ways that there are."""
        k = number % len(self.samples)
        inputs, expected = self.samples[k], self.expected[k]
        if number % 50 == 49:
            inputs, expected = self.stacked([k, 0, 1, 2, 3])
            results = model.execute(*inputs)
        elif number % 50 == 48:
            results = model.execute_async(*inputs).result()
        elif memory and number % 2:
            memory.reset()
            results = model.execute(*inputs, out=memory.outputs, memory=memory)
        else:
            results = model.execute(*inputs)
        for y, wanted in zip(results, expected, strict=True):
            assert y.tobytes() == wanted.tobytes(), f"call {number} is wrong"

    def check_all_ways(self, model):
        for number in (0, 48, 49):
            self.check(model, number)


def calls(trial, scale):
    model, each = trial.load(), max(int(100_000 * scale) // (10 * THREADS), 1)

    memories = [model.working_memory() for _ in range(THREADS)]

    def repeat(thread):
        for number in range(thread * each, (thread + 1) * each):
            trial.check(model, number, memories[thread])

    def together(thread):
        """Scratch is kept for as many callers as came at once, so reach that first."""
        for number in (0, 48, 49) * 10:
            everyone.wait()
            trial.check(model, number)

    everyone = threading.Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(together, range(THREADS)))
        sizes = [
            (list(pool.map(repeat, range(THREADS))), resident()) for _ in range(10)
        ]
    report = flat([size for _, size in sizes[1:]])
    return f"{10 * THREADS * each} calls on {THREADS} threads; {report}"


def loads(trial, scale):
    sizes, each = [], max(int(100 * scale), 1)
    for _ in range(10):
        for number in range(each):
            trial.check(trial.load(), number)
        sizes.append(resident())
    return f"{10 * each} loads; {flat(sizes[1:])}"


def shapes(trial, scale):
    """A model with an open length, and a jitted function, meet ever new shapes."""

    def build(net, x):
        return net.add(opsapi.workloads.ElementwiseBinary(operation="add"), x, x)

    port = Port(opsapi.TensorInfo((2, 1), "float32"), (2, None))
    source = Source(inputs=(port,), outputs=(port,), build=build, arithmetic="litert")
    model, twice, sizes = opsapi.Model(source), opsapi.jit(lambda x: x + x), []
    ends = MOST_KEPT + max(int(100 * scale), 1) * np.arange(10)
    for lengths in np.split(np.arange(1, ends[-1]), ends[:-1]):
        for length in lengths:
            x = np.ones((2, length), "float32")
            assert np.all(model.execute(x)[0] + twice(x) == 4)
        sizes.append(resident())
    return f"{length} shapes; {flat(sizes[1:])}"


def models(trial, scale):
    """Threads load models and drop them while others run, some on too many threads."""
    count, kept = int(200 * scale) + THREADS, []

    def use(number):
        model = trial.load(threads=[1, 4, 64][number % 3])
        kept.extend([model] * (number % 2))
        for each in (model, *kept[-2:]):
            trial.check_all_ways(each)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(use, range(count)))
    return f"{count} models, {len(kept)} of them kept"


def _keep_busy(trial, model, stop):
    def repeat():
        while not stop.is_set():
            trial.check_all_ways(model)
            trial.check(trial.load(), 0)

    threads = [threading.Thread(target=repeat, daemon=True) for _ in range(3)]
    for thread in threads:
        thread.start()
    return threads


def children(trial, scale):
    """Fork and spawn while other threads load and run."""
    model, stop, count = trial.load(), threading.Event(), int(100 * scale) + 1
    threads = _keep_busy(trial, model, stop)
    for _ in range(count):
        if not (child := os.fork()):
            try:
                signal.alarm(120)
                trial.check_all_ways(model)
                trial.check_all_ways(trial.load())
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    assert all(thread.is_alive() for thread in threads)
    stop.set()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(trial.check_all_ways, model).result()
    return f"{count} forks and a spawn"


def interrupts(trial, scale):
    """Ctrl-C comes during batches that would go on for ever."""
    model, delays = trial.load(), []
    count = min((64 << 20) // sum(x.nbytes for x in trial.samples[0]), 20_000)
    inputs, _ = trial.stacked([0] * count)
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    for wait in np.random.default_rng(0).uniform(0.001, 0.2, int(30 * scale) + 2):
        started = time.perf_counter()
        try:
            signal.setitimer(signal.ITIMER_REAL, wait)
            while True:
                model.execute(*inputs)
        except KeyboardInterrupt:
            delays.append(time.perf_counter() - started - wait)
        trial.check_all_ways(model)
    signal.signal(signal.SIGALRM, usual)
    return f"{len(delays)} interrupts, each within {max(delays):.3f} s"


def leaving(trial, scale):
    """Leave work in flight, for the interpreter's exit to deal with."""
    model, (inputs, _) = trial.load(), trial.stacked([0] * 200)

    def repeat():
        while True:
            model.execute(*inputs)
            trial.load().execute(*trial.samples[0])

    for _ in range(3):
        threading.Thread(target=repeat, daemon=True).start()
    model.execute_async(*inputs).result()
    model.execute_async(*inputs)
    return "exiting with work in flight"


SCENARIOS = {
    f.__name__: f for f in (calls, loads, shapes, models, children, interrupts, leaving)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("scenarios", nargs="*", help=", ".join(SCENARIOS))
    parser.add_argument("--scale", type=float, default=1, help="of the usual counts")
    options = parser.parse_args()
    trial = Trial(options.model)
    for name in options.scenarios or SCENARIOS:
        print(f"{name}: {SCENARIOS[name](trial, options.scale)}", flush=True)


if __name__ == "__main__":
    main()
