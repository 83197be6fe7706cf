"""Describing a tensor that departs, from the values alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from opsapi.analysis.diagnosis import patterns
from opsapi.analysis.diagnosis.dumps import title
from opsapi.analysis.diagnosis.replay import Replay, Step, array_of
from opsapi.analysis.diagnosis.report import Departure, Explanation
from opsapi.arrays import Array, quietly
from opsapi.network import Tensor

_ENOUGH = 16
"""How many values, apart from the commonest, rule out an agreement by chance."""


@quietly
def departure(
    replay: Replay, tensor: Tensor, explanations: Sequence[Explanation], searched: bool
) -> Departure:
    dumped, x = replay.dump[tensor], array_of(replay.computed[tensor])
    suspects, node = replay.suspects(tensor), replay.producers[tensor].node
    slides = suspects[-1].setup.slides if suspects[-1].setup else ()
    wrong = dumped.differs(x)
    ours, first = np.resize(dumped.ours(x), wrong.size), int(np.argmax(wrong))
    evidence = [tensor] if replay.settles(tensor) else _from_here(replay, tensor)
    return Departure(
        layer=node.position if node else None,
        kind=node.kind if node else "constant" if tensor.decided else "input",
        tensor=tensor.index,
        name=tensor.name,
        suspects=positions(suspects),
        input_unchecked=any(
            y in replay.run.network.inputs
            for s in suspects[:-1]
            for y in s.layer.outputs
        ),
        size=x.size,
        compared=wrong.size,
        differing=int(wrong.sum()),
        largest=np.max(
            np.abs(np.asarray(dumped.values[wrong], np.float64) - ours[wrong])
        ).item(),
        position=tuple(
            int(axis[first]) for axis in dumped.places(x.shape) if axis.size
        ),
        board=dumped.values[first].item(),
        model=ours[first].item(),
        where=(
            *patterns.where(dumped, x, _channels_first(replay, suspects), slides),
            *_overwritten(replay, tensor),
        ),
        explanations=tuple(explanations),
        searched=searched,
        too_small=too_small([replay.dump[y].values for y in evidence]),
    )


def positions(steps: Sequence[Step]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(step.node.position for step in steps if step.node))


def too_small(dumped: Sequence[Array]) -> bool:
    """Tell whether these have few values but their commonest, often a clamp's."""
    varied = 0
    for values in dumped:
        varied += values.size - np.unique(values, return_counts=True)[1].max()
        if varied >= _ENOUGH:
            return False
    return True


def _from_here(replay: Replay, tensor: Tensor) -> list[Tensor]:
    dumped = [y for y in replay.producers if y in replay.dump]
    return dumped[dumped.index(tensor) :]


def _channels_first(replay: Replay, suspects: Sequence[Step]) -> bool:
    steps = (*suspects[::-1], *replay.steps)
    layouts = (getattr(step.layer.descriptor, "layout", None) for step in steps)
    return next(filter(None, layouts), "NHWC") == "NCHW"


def _overwritten(replay: Replay, tensor: Tensor) -> Iterator[str]:
    """Say if the dump starts with the values of another tensor."""
    values = replay.dump[tensor].values[:256]
    ours = array_of(replay.computed[tensor]).ravel()
    for other in replay.starting_as(values):
        theirs = replay.run.described(other).array.ravel()[: values.size]
        start = values[: theirs.size]
        if (
            np.array_equal(start, theirs)
            and not np.array_equal(ours[: theirs.size], theirs)
            and not too_small([start])
            and other is not tensor
        ):
            yield (
                f"it starts with the model's values of {title(other)}, so it may be "
                "mislabelled, or its memory reused before it was dumped"
            )
            return
