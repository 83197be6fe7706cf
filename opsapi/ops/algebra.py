"""Einstein summation and determinants."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from opsapi.arrays import (
    BOOL,
    INT32,
    Array,
    astype,
    divide,
    dtype_of,
    filled,
    is_float,
    namespace,
    scan,
    widest_float,
    working_type,
)
from opsapi.arrays.loops import Arrays
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.ops.common import operator, positions, reals
from opsapi.ops.indexing import gather
from opsapi.ops.products import sum_of_products
from opsapi.ops.reduction import reduce, widest_integer

__all__ = ["determinant", "einsum"]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    """An array, and a label for each axis. Those under an ellipsis are "1", "2"..."""

    array: Array
    labels: list[str]


@operator
def einsum(equation: str, /, *operands: Array) -> Array:
    """Sum products as ``numpy.einsum`` does, such as by ``"bij,bjk->bik"``.

    The operands have one type, which the result keeps; integers wrap. They are
    multiplied from left to right, and a label is summed over once no other needs it.
    """
    inputs, output = parsed_equation(equation, [x.ndim for x in operands])
    xp, dtype = namespace(*operands), dtype_of(operands[0])
    if dtype == BOOL or any(dtype_of(x) != dtype for x in operands):
        types = " and ".join(str(dtype_of(x)) for x in operands)
        raise ArgumentTypeError(f"needs numbers of one type but got {types}")
    wide = working_type(dtype) if is_float(dtype) else widest_integer(operands[0])
    terms = [
        _Term(astype(x, wide), own) for x, own in zip(operands, inputs, strict=True)
    ]
    result, *rest = _simplest(terms)
    while rest:
        other, *rest = rest
        needed = output + [label for term in rest for label in term.labels]
        result = _product(result, other, needed)
    y = _aligned(_summed(result, output), output)
    return astype(xp.asarray(y), dtype)


def einsum_products(equation: str, shapes: Sequence[tuple[int, ...]]) -> int:
    """Count the products that `einsum` takes, from left to right."""
    inputs, output = parsed_equation(equation, list(map(len, shapes)))
    lengths: dict[str, int] = {}
    for label, n in zip(chain(*inputs), chain(*shapes), strict=True):
        lengths[label] = n if lengths.get(label, 1) == 1 else lengths[label]
    count, held = 0, set(inputs[0])
    for k, labels in enumerate(map(set, inputs[1:]), 2):
        needed = set(chain(output, *inputs[k:]))
        held = (held & labels) | ((held | labels) & needed)
        count += math.prod(lengths[label] for label in held)
        held &= needed
    return count


def parsed_equation(
    equation: str, ranks: Sequence[int]
) -> tuple[list[list[str]], list[str]]:
    """Return the labels of each operand, and those of the result."""
    left, arrow, right = str(equation).replace(" ", "").partition("->")
    *terms, last = (_TERM.fullmatch(term) for term in (*left.split(","), right))
    if not (last and all(terms)) or len(terms) != len(ranks):
        raise ArgumentError(
            f"needs an equation like 'bij,bjk->bik', with a term for each of the "
            f"{len(ranks)} operands, but got {equation!r}"
        )
    inputs = []
    for term, rank in zip(filter(None, terms), ranks, strict=True):
        hidden = rank - len(term[1] + term[3])
        if hidden < 0 or (hidden and not term[2]):
            raise ArgumentError(f"the term {term[0]!r} does not fit rank {rank}")
        inputs.append([*term[1], *map(str, range(hidden, 0, -1)), *term[3]])
    counts = Counter(label for labels in inputs for label in labels)
    dots = sorted(filter(str.isdigit, counts), key=int, reverse=True)
    if not arrow:
        return inputs, dots + sorted(
            k for k in counts if counts[k] == 1 and k.isalpha()
        )
    output = [*last[1], *(dots if last[2] else ()), *last[3]]
    if len(set(output) & set(counts)) < len(output):
        raise ArgumentError(
            f"the result of {equation!r} must name labels of the operands, each once"
        )
    return inputs, output


def _simplest(terms: Sequence[_Term]) -> list[_Term]:
    """Take diagonals, and drop the axes of length 1 that broadcast."""
    terms, lengths = list(map(_diagonal, terms)), dict[str, int]()
    for x, labels in terms:
        for label, n in zip(labels, x.shape, strict=True):
            if n != 1 and lengths.setdefault(label, n) != n:
                raise ArgumentError(
                    f"the axes labelled {'...' if label.isdigit() else label!r} have "
                    f"lengths {lengths[label]} and {n}; they must be equal, or 1"
                )
    simplest = []
    for x, labels in terms:
        pairs = zip(labels, x.shape, strict=True)
        full = [label for label, n in pairs if n == lengths.get(label, 1)]
        simplest.append(_summed(_Term(x, labels), full))
    return simplest


def _diagonal(term: _Term) -> _Term:
    (x, labels), xp = term, namespace(term.array)
    twice = next((label for label in labels if labels.count(label) > 1), None)
    if twice is None:
        return term
    pair = [k for k, label in enumerate(labels) if label == twice][:2]
    x = xp.moveaxis(x, tuple(pair), (-2, -1))
    *others, m, n = x.shape
    if m != n:
        raise ArgumentError(f"a diagonal needs equal lengths but got {m} and {n}")
    rest = [label for k, label in enumerate(labels) if k not in pair]
    return _diagonal(
        _Term(xp.reshape(x, (*others, n * n))[..., :: n + 1], [*rest, twice])
    )


def _summed(term: _Term, needed: list[str]) -> _Term:
    axes = [k for k, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    sums = reduce(term.array, operation="sum", axes=axes)
    return _Term(sums, [label for label in term.labels if label in needed])


def _aligned(term: _Term, labels: list[str]) -> Array:
    """Put the axes in the order of ``labels``, with length 1 for those it lacks."""
    (x, own), xp = term, namespace(term.array)
    shape = tuple(x.shape[own.index(k)] if k in own else 1 for k in labels)
    order = tuple(own.index(k) for k in labels if k in own)
    return xp.reshape(xp.permute_dims(x, order), shape)


def _product(a: _Term, b: _Term, needed: list[str]) -> _Term:
    a, b = _summed(a, needed + b.labels), _summed(b, needed + a.labels)
    kept = [k for k in dict.fromkeys(needed) if k in a.labels + b.labels]
    labels = kept + [k for k in a.labels if k not in kept]
    x, y = _aligned(a, labels), _aligned(b, labels)
    axes = tuple(range(len(kept), len(labels)))
    return _Term(sum_of_products(x, y, axes, dtype_of(x)) if axes else x * y, kept)


@operator
def determinant(x: Array, /) -> Array:
    """Take the determinant of each matrix, by elimination with pivots in float64."""
    xp, (real,) = namespace(x), reals(x)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ArgumentError(f"needs square matrices but got shape {tuple(x.shape)}")
    *lead, n, _ = x.shape
    if 0 in x.shape:
        return filled(tuple(lead), 1, like=x)
    matrices = xp.reshape(astype(real, widest_float(x)), (math.prod(lead), n, n))
    rows = xp.asarray(positions(n, 0, 1, beside=x))

    def step(state: Arrays, now: Arrays) -> tuple[Arrays, Arrays]:
        (a, result), (k,) = state, now
        sizes = xp.where(rows >= k, xp.abs(gather(a, k, axis=2)), -1.0)
        best = astype(xp.argmax(sizes, axis=1), INT32)
        top = gather(a, best, axis=1, batch_dims=1)
        pivot = gather(top, k, axis=1)
        # The pivot's row is done with, and row k takes its place.
        a = xp.where((rows == best[:, None])[..., None], gather(a, k[None], axis=1), a)
        shares = divide(gather(a, k, axis=2), xp.where(pivot == 0, 1.0, pivot)[:, None])
        a = a - shares[..., None] * top[:, None, :]
        return (a, result * xp.where(best == k, pivot, -pivot)), ()

    (_, result), _ = scan(step, (matrices, xp.ones_like(matrices[:, 0, 0])), [rows])
    return astype(astype(xp.reshape(result, tuple(lead)), dtype_of(real)), dtype_of(x))
