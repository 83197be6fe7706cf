"""Boards that store all their tensors in another layout, or with another sign."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from opsapi.analysis.diagnosis.departures import departure
from opsapi.analysis.diagnosis.dumps import Dumped
from opsapi.analysis.diagnosis.faults.storage import RECAST, VIEWS, View
from opsapi.analysis.diagnosis.replay import Replay
from opsapi.analysis.diagnosis.report import Diagnosis, Explanation
from opsapi.arrays import Array, quietly
from opsapi.network import Tensor

_SAMPLE = 4096


def better_view(plain: Replay) -> tuple[View, Replay] | None:
    """Find a way to read the whole dump in which fewer tensors depart."""
    for view, dump in _likely(plain):
        viewed = Replay(plain.run, dump)
        gain = len(plain.departing) - len(viewed.departing)
        # Values that only the other sign can hold need no further proof.
        if gain > 0 or (gain == 0 and view is RECAST):
            return view, viewed
    return None


def _likely(plain: Replay) -> Iterator[tuple[View, Mapping[Tensor, Dumped]]]:
    """Yield the views that bring several tensors nearer to ours, and none away."""
    run, dump = plain.run, plain.dump
    values = {y: run.described(y).array for y in dump if y.shaped and not y.decided}
    before = {y: _distance(dump[y], x) for y, x in values.items()}
    for view in VIEWS if plain.departing[1:] else ():
        viewed = {y: replace(dump[y], view=view) for y in values}
        after = {y: _distance(viewed[y], x) for y, x in values.items()}
        away = {y for y in values if 2 * before[y] < after[y]}
        nearer = [y for y in values if 2 * after[y] < before[y]]
        # The caller fills an input, so that may be as the model has it.
        if nearer[1:] and away <= set(run.network.inputs):
            yield view, {**dump, **{y: viewed[y] for y in values if y not in away}}


@quietly
def _distance(dumped: Dumped, x: Array) -> float:
    ours, theirs = dumped.ours(x)[:_SAMPLE], dumped.values[:_SAMPLE]
    return float(np.nansum(np.abs(np.subtract(ours, theirs, dtype=np.float64))))


def with_view(found: Diagnosis, view: View, plain: Replay, viewed: Replay) -> Diagnosis:
    """Put first, as a departure of its own, that tensors are stored in another way."""
    note = f"the dump has its tensors {view.text}, and is read accordingly"
    found, tensor = replace(found, notes=(note, *found.notes)), plain.departing[0]
    if tensor in viewed.departing:
        return found
    text = f"stores its tensors {view.text}"
    explanation = Explanation(view.cause, text, (), "the board", not found.departures)
    first = departure(plain, tensor, [explanation], searched=True)
    return replace(found, departures=(first, *found.departures))
