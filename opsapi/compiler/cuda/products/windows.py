"""Window tiles, for sums in which each channel has its own few weights.

A thread takes four channels of some lines. Four neighbouring words of bytes are
transposed, which gives each channel a word of four taps for one ``dp4a``. Where three
taps leave room for it, the same word serves two neighbouring results.
"""

from __future__ import annotations

from dataclasses import dataclass

from opsapi.compiler.cuda.tiling import threads
from opsapi.compiler.index import NO_AXIS, Index, Var, ceil_div, unflattened, volume
from opsapi.compiler.schedule.axes import steps_along
from opsapi.compiler.schedule.ir import Access, Guard, Kernel, Lane, Tile
from opsapi.compiler.schedule.packing import Table
from opsapi.compiler.schedule.products import Product, with_sum
from opsapi.compiler.simplify.abilities import HALVES, Multiplier

CHANNELS = 4

_MOST_TAPS = 81
_MOST_LINES = 8
_BUSY_THREADS = 1 << 17


@dataclass(frozen=True)
class WindowTile(Tile):
    """One store of a vector of channels, for each ``line`` and ``pixel``.

    Its sum is unrolled over ``loops``. The last of them counts words of weights, each
    for as many values of ``place`` as the multiplier takes.
    """

    multiplier: Multiplier
    line: Var
    pixel: Var
    loops: tuple[Var, ...]
    place: Var


def fits(product: Product) -> bool:
    *others, channel = (NO_AXIS, *product.stage.axes)
    weighted = product.right.offset.variables
    return (
        product.constant
        and product.multiplier != HALVES
        and product.depth <= _MOST_TAPS
        and channel.extent >= CHANNELS
        and product.left.offset.stride(channel) == 1
        and channel in weighted
        and weighted.isdisjoint(others)
    )


def kernel(product: Product, samples: int) -> Kernel:
    *outer, down, across, channel = (NO_AXIS, NO_AXIS, *product.stage.axes)
    (*upper, tap), stride = product.loops, product.left.offset.stride
    adjacent = across != NO_AXIS and stride(across) == stride(tap)
    slides = adjacent and tap.extent < product.multiplier.group
    pixel = Var("pixel", 1 + slides)
    line = Var(
        "line", _lines(product, down, samples * product.stage.size // pixel.extent)
    )
    place = Var("place", tap.extent + slides)

    lengths = {down: line.extent, across: pixel.extent, channel: CHANNELS}
    axes = [axis for axis in (*outer, down, across, channel) if axis != NO_AXIS]
    steps = {axis: steps_along(axis, lengths.get(axis, 1)) for axis in axes}
    loops = [step for step, _ in steps.values()]
    thread = threads(volume(loops))
    numbers = unflattened(thread.index.at_most(volume(loops) - 1), loops)
    at = {axis: start.substitute(numbers) for axis, (_, start) in steps.items()}
    at[down] = at.get(down, Index()) + line.index

    part, word, weights = _packed(product, pixel, place)
    first = dict.fromkeys(weights.indices[-1].variables, Index())
    right = Access(weights.buffer, (weights.offset.substitute(at | first),))
    start = product.left.offset.substitute(at | {tap: place.index})
    at[across] = at.get(across, Index()) + pixel.index
    at[channel] += Lane("lane", CHANNELS).index
    left = Access(product.left.buffer, (start,))
    store = with_sum(product, at, left, right, product.loops)
    summed = (part, *upper, word)
    tile = WindowTile((store,), product.multiplier, line, pixel, summed, place)
    return Kernel(thread, (tile,))


def _lines(product: Product, down: Var, results: int) -> int:
    """Take lines that share their inputs, as long as there are threads to spare."""
    most = min(
        _MOST_LINES, _MOST_TAPS // product.depth, results // CHANNELS // _BUSY_THREADS
    )
    return min(
        range(1, min(max(most, 1), down.extent) + 1),
        key=lambda n: ceil_div(down.extent, n) * (n + 2),
    )


def _packed(product: Product, pixel: Var, place: Var) -> tuple[Var, Var, Access]:
    """Give each pixel its own words of weights, with zeros where it has no tap."""
    (*upper, tap), multiplier = product.loops, product.multiplier
    term = Var("term", multiplier.group)
    word = Var("word", ceil_div(place.extent, term.extent))
    number = word.index * term.extent + term.index - pixel.index
    real = Guard(number % (word.extent * term.extent), tap.extent)
    offset = product.right.offset.substitute({tap: real.value.at_most(tap.extent - 1)})
    table = Table([], [pixel, *upper, word], product.stage.axes[-1:], term)
    source = Access(product.right.buffer, (offset,))
    weights, part = table.filled(table.filling(source, real, 1, multiplier.right))
    return part, word, weights
