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


def interleaved(
    calls: Mapping[str, Call],
    *,
    rounds: int = 7,
    rest: float = 0,
    wait: Call = lambda: None,
) -> dict[str, float]:
    """Return each call's median time, over rounds in which each runs for some 4 ms.

    ``rest`` gives the last contender's threads time to stop spinning, and ``wait``
    waits for a device.
    """
    counts = {}
    for name, call in calls.items():
        call()
        counts[name] = max(int(4e-3 / _seconds_per_call(call, 3, wait)), 2)
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(rest)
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
