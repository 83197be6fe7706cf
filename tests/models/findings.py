"""Judging our arrays against a runtime's."""

from typing import NamedTuple

import numpy as np


class Finding(NamedTuple):
    check: str
    passed: bool | None
    """None if the runtime does not run the model."""
    detail: str


def distance(actual, expected):
    """Return the largest difference, which is infinite if shapes or types differ."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    unequal = ~((actual == expected) | (actual != actual) & (expected != expected))
    gaps = np.abs(np.float64(actual[unequal]) - np.float64(expected[unequal]))
    return np.nan_to_num(gaps, nan=np.inf).max(initial=0)


def magnitude(x):
    return np.abs(np.float64(x[np.isfinite(x)])).max(initial=0)


def judged(check, cases):
    """Sum up cases of a label, our array, the runtime's, and the allowed distance."""
    count, used = 0, None
    for label, actual, expected, allowed in cases:
        if (gap := distance(actual, expected)) > allowed:
            kinds = (f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
            how = " against ".join(kinds)
            if actual.shape == expected.shape:
                how = f"{np.mean(actual != expected):.3%} differ"
            detail = f"{label}: {how}, by up to {gap:.3g} where {allowed:.3g} may"
            return Finding(check, False, detail)
        count += 1
        used = max(used or 0, gap / allowed) if allowed else used
    how = "are equal" if not used else f"use up to {used:.2g} of the tolerance"
    return Finding(check, True, f"{count} arrays {how}")
