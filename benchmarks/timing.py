"""Timing contenders in turns, so that a noisy machine treats them alike."""

import statistics
import time
from collections.abc import Callable, Mapping

Call = Callable[[], object]


def _seconds_per_call(call: Call, count: int, wait: Call) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count


def _rest() -> None:
    """Wait, for up to a second, until the last contender's threads stop spinning."""
    for _ in range(100):
        start = time.process_time()
        time.sleep(0.01)
        if time.process_time() - start < 0.001:
            return


def interleaved(
    calls: Mapping[str, Call],
    *,
    rounds: int = 7,
    seconds: float = 4e-3,
    threaded: bool = False,
    wait: Call = lambda: None,
) -> dict[str, float]:
    """Return each call's median time, over rounds where each runs for some ``seconds``.

    ``wait`` waits for a device.
    """
    counts = {}
    for name, call in calls.items():
        call()
        counts[name] = max(int(seconds / _seconds_per_call(call, 3, wait)), 2)
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            if threaded:
                _rest()
            _seconds_per_call(call, counts[name] // 2, wait)
            times[name].append(_seconds_per_call(call, counts[name], wait))
    return {name: statistics.median(values) for name, values in times.items()}


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))


def microseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds * 1e6:.{1 + (seconds < 1e-5)}f}"
