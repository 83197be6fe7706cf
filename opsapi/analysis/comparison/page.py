"""A comparison as one HTML page. This works out the geometry; the template draws it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup

from opsapi.analysis.comparison import results
from opsapi.analysis.comparison.statistics import Error, Histogram
from opsapi.data.slots import dimensions
from opsapi.text import printable, shortened

if TYPE_CHECKING:
    from opsapi.analysis.comparison.results import Comparison

_MOST_CARDS = 6
_LARGEST_SHARE = 10.0


class Panel(NamedTuple):
    """A value for each layer, as a part of the panel's height."""

    heights: list[float]
    ticks: list[tuple[float, str]]


def render(comparison: Comparison) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "decibels": results.decibels,
        "steps": results.steps,
        "percent": results.percent,
        "summary": results.summary,
        "dimensions": dimensions,
        "shortened": shortened,
    }
    layers, ranked = comparison.layers, comparison.ranked
    rows = {id(layer): row for row, layer in enumerate(layers)}
    return environment.get_template("page.html").render(
        comparison=comparison,
        ranked=[rows[id(layer)] for layer in ranked[:_MOST_CARDS]],
        typical=median(layer.own.snr for layer in ranked) if ranked else None,
        own=_panel([_share(layer.own) for layer in layers]),
        accumulated=_panel([_share(layer.accumulated) for layer in layers]),
        clipped=_panel([layer.clipped or 0 for layer in layers], least=0.01),
        outline=_outline,
        along=_along,
    )


def _shown(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, Markup) else printable(value)


def _share(error: Error) -> float:
    """Return the error's root mean square as a share of the reference's."""
    return 10 ** (-max(error.snr, -20 * math.log10(_LARGEST_SHARE)) / 20)


def _panel(shares: Sequence[float], least: float = 0) -> Panel:
    highest = max(least, *shares) or 0.01
    unit = 10 ** math.floor(math.log10(highest / 4))
    tick = next(k * unit for k in (1, 2, 5, 10, 20) if 4 * k * unit >= highest)
    count = math.ceil(highest / tick)
    ticks = [(k / count, results.percent(k * tick)) for k in range(count + 1)]
    return Panel([share / (count * tick) for share in shares], ticks)


def _outline(histogram: Histogram, *others: Histogram) -> str:
    """Trace counts in a box of 100 by 100, on a logarithmic scale that shows tails."""
    tallest = max(math.log1p(h.counts.max()) for h in (histogram, *others)) or 1
    tops = 100 - 96 * np.log1p(histogram.counts) / tallest
    width = 100 / len(tops)
    return "M0 100" + "".join(f"V{top:.0f}h{width:.4g}" for top in tops) + "V100"


def _along(histogram: Histogram, value: float) -> float:
    """Place a value in that box."""
    share = (value - histogram.low) / (histogram.high - histogram.low)
    return 100 * min(max(share, 0.0), 1.0)
