"""Index arithmetic: sums of variables, floor divisions and remainders, with ranges.

Every movement of data is a map between such indices. They simplify as they are
built, so that a reshape of contiguous data costs nothing, and padding that a loop
cannot reach disappears.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opsapi.keeping import kept_property

_MOST_OPERATIONS = 32


@dataclass(frozen=True)
class Var:
    """A variable that counts from 0 to ``extent - 1``."""

    name: str
    extent: int

    @property
    def index(self) -> Index:
        return Index({self: 1} if self.extent > 1 else {})

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.extent - 1

    def __str__(self) -> str:
        return self.name


NO_AXIS = Var("none", 1)


@dataclass(frozen=True)
class Op:
    """``index // by``, ``index % by`` or ``min(index, by)``; never negative."""

    op: str
    index: Index
    by: int

    @property
    def bounds(self) -> tuple[int, int]:
        low, high = self.index.bounds
        if self.op == "//":
            return low // self.by, high // self.by
        return (0, self.by - 1) if self.op == "%" else (low, self.by)

    def applied_to(self, x: Any) -> Any:
        if self.op == "min":
            return (
                x.at_most(self.by) if isinstance(x, Index) else np.minimum(x, self.by)
            )
        return x // self.by if self.op == "//" else x % self.by

    def __str__(self) -> str:
        if self.op == "min":
            return f"min({self.index}, {self.by})"
        inner = str(self.index)
        return f"({f'({inner})' if ' ' in inner else inner} {self.op} {self.by})"


Atom: TypeAlias = Var | Op
Substitution: TypeAlias = Mapping[Var, "Index"]


class Index:
    """An integer: ``offset`` plus atoms times their coefficients. Immutable."""

    def __init__(
        self, terms: Mapping[Atom, int] | None = None, offset: int = 0
    ) -> None:
        self.terms = {atom: n for atom, n in (terms or {}).items() if n}
        self.offset = offset

    @kept_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value that it may take."""
        ends = [[n * end for end in atom.bounds] for atom, n in self.terms.items()]
        return self.offset + sum(map(min, ends)), self.offset + sum(map(max, ends))

    @kept_property
    def variables(self) -> frozenset[Var]:
        return frozenset().union(*map(_variables, self.terms))

    @property
    def divisor(self) -> int:
        """A number that divides every value; 0 if the index is 0."""
        return math.gcd(self.offset, *self.terms.values())

    def operations(self) -> list[Op]:
        """List the divisions, remainders and minima, at any depth."""
        own = [atom for atom in self.terms if isinstance(atom, Op)]
        return own + [inner for atom in own for inner in atom.index.operations()]

    @kept_property
    def complexity(self) -> int:
        """The number of `operations`, which composing maps can make vast."""
        return sum(1 + a.index.complexity for a in self.terms if isinstance(a, Op))

    def stride(self, var: Var) -> int | None:
        """Return how far a step of ``var`` moves the index, if always equally far."""
        if any(isinstance(a, Op) and var in a.index.variables for a in self.terms):
            return None
        return self.terms.get(var, 0)

    def split(self, var: Var) -> tuple[Index, Index]:
        """Return the terms that are free of ``var``, and the others."""
        bound = {a: n for a, n in self.terms.items() if var in _variables(a)}
        free = {a: n for a, n in self.terms.items() if a not in bound}
        return Index(free, self.offset), Index(bound)

    def substitute(self, values: Substitution) -> Index:
        if self.variables.isdisjoint(values):
            return self
        return self._computed(lambda var: values.get(var, var.index), Index())

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        """Compute the index from integers or NumPy arrays."""
        return self._computed(values.__getitem__, 0)

    def _computed(self, value_of: Any, zero: Any) -> Any:
        result = zero + self.offset
        for atom, n in self.terms.items():
            if isinstance(atom, Var):
                result = result + value_of(atom) * n
            else:
                result = (
                    result + atom.applied_to(atom.index._computed(value_of, zero)) * n
                )
        return result

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        terms = dict(self.terms)
        for atom, n in other.terms.items():
            terms[atom] = terms.get(atom, 0) + n
        return Index(terms, self.offset + other.offset)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        terms = {atom: n * factor for atom, n in self.terms.items()}
        return Index(terms, self.offset * factor)

    def __floordiv__(self, by: int) -> Index:
        whole, rest = self._apart(by)
        if rest.bounds[1] < by:
            return whole
        if digits := rest._digits(by):
            base, high, _ = digits
            return whole + high // (by // base)
        for atom, n in rest.terms.items():
            if n == 1 and isinstance(atom, Op) and atom.op == "//":
                # (x // a + y) // b == (x + a * y) // (a * b)
                others = rest - Index({atom: 1})
                return whole + (atom.index + others * atom.by) // (atom.by * by)
        return whole + Index({Op("//", rest, by): 1})

    def __mod__(self, by: int) -> Index:
        _, rest = self._apart(by)
        if rest.bounds[1] < by:
            return rest
        if digits := rest._digits(by):
            base, high, low = digits
            return high % (by // base) * base + low
        for atom, n in rest.terms.items():
            if isinstance(atom, Op) and atom.op == "%" and n * atom.by % by == 0:
                # (x % (a * b)) % b == x % b
                return (rest - Index({atom: n}) + atom.index * n) % by
        return Index({Op("%", rest, by): 1})

    def _apart(self, by: int) -> tuple[Index, Index]:
        """Write it as ``by * whole + rest``, where ``rest`` starts in [0, by)."""
        whole = Index({a: n // by for a, n in self.terms.items() if n % by == 0})
        rest = self - whole * by
        carried = rest.bounds[0] // by
        return whole + carried, rest - carried * by

    def _digits(self, by: int) -> tuple[int, Index, Index] | None:
        """Write it as ``base * high + low``, with low < base, a divisor of ``by``."""
        for base in sorted({math.gcd(n, by) for n in self.terms.values()} - {1})[::-1]:
            high, low = self._apart(base)
            if low.bounds[1] < base:
                return base, high, low
        return None

    def at_most(self, limit: int) -> Index:
        low, high = self.bounds
        if high <= limit:
            return self
        if low >= limit:
            return Index(offset=limit)
        # Keeping the common factor outside keeps alignment known.
        unit = math.gcd((self - low).divisor, limit - low)
        return Index(
            {Op("min", (self - low) // unit, (limit - low) // unit): unit}, low
        )

    def recombined(self) -> Index:
        """Rejoin digits, as in ``8 * (x // 8) + x % 8 == x``, where that is shorter."""
        for atom, n in self.terms.items():
            if isinstance(atom, Op) and atom.op == "%":
                spelled_out = atom.index - atom.index // atom.by * atom.by
                rest = self - Index({atom: n})
                for joined in (rest + spelled_out * n, _joined_above(rest, atom, n)):
                    if joined and joined.complexity < self.complexity:
                        return joined.recombined()
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @kept_property
    def _key(self) -> frozenset[tuple[Atom | None, int]]:
        return frozenset([*self.terms.items(), (None, self.offset)])

    def __repr__(self) -> str:
        parts = [str(a) if n == 1 else f"{n}*{a}" for a, n in self.terms.items()]
        parts += [str(self.offset)] * bool(self.offset or not parts)
        return " + ".join(parts).replace("+ -", "- ")


def _joined_above(rest: Index, low: Op, n: int) -> Index | None:
    """Use ``a * (x // a % b) + x % a == x % (a * b)``, if ``rest`` has the former."""
    for high, m in rest.terms.items():
        if isinstance(high, Op) and high.op == "%" and m == n * low.by:
            upper = low.index // low.by % high.by
            if upper == Index({high: 1}):
                return rest - upper * m + low.index % (low.by * high.by) * n
    return None


def _variables(atom: Atom) -> frozenset[Var]:
    return frozenset([atom]) if isinstance(atom, Var) else atom.index.variables


def are_tangled(indices: Iterable[Index]) -> bool:
    """Tell whether these are too complex to compose with any further map."""
    return sum(index.complexity for index in indices) > _MOST_OPERATIONS


def variables(prefix: str, extents: Iterable[int]) -> tuple[Var, ...]:
    return tuple(Var(f"{prefix}{k}", extent) for k, extent in enumerate(extents))


def volume(axes: Iterable[Var]) -> int:
    """Count the combinations of their values."""
    return math.prod(axis.extent for axis in axes)


def flatten(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    """Return the position of an element in row-major order."""
    flat = Index()
    for index, extent in zip(indices, shape, strict=True):
        flat = flat * extent + index
    return flat.recombined()


def unflatten(flat: Index, shape: Sequence[int]) -> tuple[Index, ...]:
    """Invert `flatten`. A position past the end overflows the first long axis."""
    indices = []
    for axis, extent in enumerate(shape):
        index = flat // math.prod(shape[axis + 1 :]) if extent > 1 else Index()
        indices.append(index % extent if math.prod(shape[:axis]) > 1 else index)
    return tuple(indices)


def unflattened(flat: Index, axes: Sequence[Var]) -> dict[Var, Index]:
    return dict(zip(axes, unflatten(flat, [axis.extent for axis in axes]), strict=True))


def power_of_two_up_to(n: int) -> int:
    return 1 << (n.bit_length() - 1)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
