"""How many threads to use when the caller does not say."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from opsapi.compiler.index import ceil_div
from opsapi.errors import BackendError

QUOTA = Path("/sys/fs/cgroup/cpu.max")


def default_threads() -> int:
    """Return ``OPSAPI_THREADS``, or the number of cores that this process may use."""
    if setting := os.environ.get("OPSAPI_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise BackendError(f"OPSAPI_THREADS must be at least 1 but is {setting!r}")
        return int(setting)
    linux = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if linux else os.cpu_count() or 1
    # A container sees all of its host's cores, but may have the time of only a few.
    with suppress(OSError, ValueError):
        allowed, period = map(int, QUOTA.read_text(encoding="ascii").split())
        return min(cores, ceil_div(allowed, period))
    return cores
