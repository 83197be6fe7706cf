"""Random programs around dot products: of every type, under views, and in loops.

Floats are small integers, so that their sums do not depend on any order.
"""

import math

import numpy as np
from random_programs import Program, random_array

from opsapi import arrays, quant
from opsapi.arrays import as_dtype

TYPES = ["int8", "int8", "uint8", "uint8", "int16", "int32", "float32", "float32"]
LENGTHS = [1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 32, 33, 64, 70, 130, 256]
RULES = [quant.double_rounding, quant.single_rounding, quant.wide_rounding]
MOST_ELEMENTS, MOST_PRODUCTS = 20_000, 2_000_000


class Products(Program):
    def __init__(self, seed):
        self.seed, self.rng = seed, np.random.default_rng([seed, 0])
        shape = [MOST_ELEMENTS + 1]
        while math.prod(shape) > MOST_ELEMENTS:
            shape = self.rng.choice(LENGTHS, self.rng.integers(1, 5)).tolist()
        self.inputs = [self.drawn(s, self.pick(TYPES)) for s in (shape, (4099,))]

    def __call__(self, x, pool):
        self.rng = np.random.default_rng([self.seed, 1])
        self.xp, self.pool, self.values = arrays.namespace(x, pool), pool, [x]
        for _ in range(self.pick([1, 1, 1, 2, 2, 3])):
            x = self.values[-1] if self.chance(0.8) else self.pick(self.values)
            y = self.looped(x) if self.chance(0.1) else self.layer(x)
            if self.chance(0.15):
                y = self.xp.concat([y, self.partner_of(y)], axis=self.axis(y))
            self.values.append(y)
        return self.values[-1], *[self.pick(self.values)] * self.chance(0.4)

    def chance(self, share):
        return bool(self.rng.random() < share)

    def drawn(self, shape, dtype):
        """Return values from all over a type, from its two ends, or from near zero."""
        if dtype == "float32":
            return self.rng.integers(-8, 9, shape).astype(dtype)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        match self.rng.integers(6):
            case 0:
                return self.rng.choice([low, high], shape).astype(dtype)
            case 1:
                return np.full(shape, self.pick([low, high, 0, 1]), dtype)
            case 2:
                return random_array(self.rng, shape, dtype)
        return self.rng.integers(low, high, shape, dtype, endpoint=True)

    def at_run_time(self, shape, dtype):
        """Return an array that is no constant: some of the second input."""
        size, order = math.prod(shape), self.rng.permutation(len(shape)).tolist()
        order = order if self.chance(0.4) else sorted(order)
        flat = self.whole(self.pool)
        if size > flat.size:
            flat = self.xp.tile(flat, (-(-size // flat.size),))
        flat = flat[:size] if self.chance(0.5) else flat[flat.size - size :]
        if flat.dtype.kind == "f" or dtype == "float32":
            flat = self.xp.astype(flat, self.xp.int32) % 17 - 8
        x = self.xp.reshape(flat, tuple(shape[k] for k in order))
        x = self.xp.astype(x, np.dtype(dtype))
        return self.xp.permute_dims(x, tuple(np.argsort(order).tolist()))

    def partner_of(self, y):
        fitting = [x for x in self.values if (x.shape, x.dtype) == (y.shape, y.dtype)]
        return self.pick([*fitting, self.xp.flip(y), self.drawn(y.shape, y.dtype.name)])

    def offset(self, x):
        """Subtract a zero point: one number, or an array that may be computed."""
        if x.dtype.kind == "f" or self.chance(0.4):
            return x
        wide = np.promote_types(x.dtype, self.pick(["int16", "int32"]))
        shape = tuple(n if self.chance(0.3) else 1 for n in x.shape)
        make = self.pick([self.drawn, self.at_run_time])
        zero = make(shape, x.dtype.name) if self.chance(0.3) else None
        number = self.pick([-128, 127, 128, 255, 3, -1000])
        if self.chance(0.03):
            far = self.pick([2**30, -(2**31), 2**40])
            return self.xp.clip(self.xp.astype(x, self.xp.int64) + far, far, far + 99)
        return self.xp.astype(x, wide) - (number if zero is None else zero)

    def viewed(self, x):
        steps = [self.step_slice, self.step_transpose, self.step_reshape, self.padded]
        for _ in range(self.pick([0, 0, 1, 1, 2])):
            y = self.pick([*steps, self.offset, self.step_repeat])(x)
            x = y if y.ndim and 0 < y.size <= 2 * MOST_ELEMENTS else x
        return x

    def padded(self, x, axes=None):
        widths = [
            tuple(self.rng.choice([0, 1, 1, 3], 2).tolist()) if k in axes else (0, 0)
            for axes in [self.axes(x) if axes is None else axes]
            for k in range(x.ndim)
        ]
        return arrays.pad(x, widths=widths, fill=self.pick([0, 0, 0, 1, 7]))

    def windowed(self, x):
        """Return the windows along up to two axes, and the axes within a window."""
        taps = []
        for axis in sorted(self.axes(x)[:2], reverse=True) * self.chance(0.5):
            y = self.padded(x, [axis]) if self.chance(0.7) else x
            size = min(y.shape[axis], self.pick([2, 3, 3, 5]))
            if y.size * size <= 10 * MOST_ELEMENTS:
                x = arrays.windows(y, axis=axis, size=size, step=self.pick([1, 1, 2]))
                taps = [axis + 1, *(k + 1 for k in taps)]
        return x, taps

    def layer(self, x):
        x = self.whole(x)
        if x.dtype.kind == "f" and self.chance(0.3):
            rare = self.rng.random(x.shape) < 2 / x.size
            x = self.xp.where(rare, self.pick([math.inf, math.nan]), x)
        a, taps = self.windowed(self.offset(self.viewed(x)))
        others = [k for k in range(a.ndim) if k not in taps]
        summed = taps + [self.pick([others[-1], *others])] * (
            not taps or self.chance(0.6)
        )
        shape = [
            n if k in summed or self.chance(0.6 if k == a.ndim - 1 else 0.1) else 1
            for k, n in enumerate(a.shape)
        ]
        columns = self.pick([n for n in LENGTHS if n * a.size <= MOST_PRODUCTS] or [1])
        if self.chance(0.3 if taps and len(taps) == len(summed) else 0.9):
            at = self.pick([a.ndim, a.ndim, self.axis(a)])
            a, summed = self.xp.expand_dims(a, axis=at), [k + (k >= at) for k in summed]
            shape.insert(at, columns)
        y = self.finished(self.product(a, tuple(shape), tuple(sorted(summed))))
        y = y if y.ndim else self.xp.reshape(y, (1,))
        return y if y.size <= MOST_ELEMENTS else self.xp.reshape(y, (-1,))[:9973]

    def product(self, a, shape, summed):
        floats = a.dtype.kind == "f"
        dtype = "float32" if floats else self.pick(["int8", "int8", "uint8", "int16"])
        b = (self.drawn if self.chance(0.65) else self.at_run_time)(shape, dtype)
        b = self.offset(self.xp.asarray(b)) if self.chance(0.4) else b
        wide = as_dtype(dtype if floats else self.pick(["int32", "int32", "int64"]))
        return arrays.dot(*(a, b)[:: self.pick([1, 1, -1])], axes=summed, dtype=wide)

    def finished(self, y):
        """Add a bias, and bring the sums back to a narrow type."""
        along = self.pick([y.ndim - 1, y.ndim - 1, self.rng.integers(-1, y.ndim)])
        shape = tuple(n if k == along else 1 for k, n in enumerate(y.shape))
        if y.dtype.kind == "f":
            y = y + self.drawn(shape, "float32") if self.chance(0.7) else y
            return self.xp.clip(y + self.partner_of(y) * self.pick([0, 1]), -8, 8)
        if self.chance(0.7):
            most = 2 ** self.pick([4, 12, 12, 20, 27, 31])
            y = y + self.rng.integers(-most, most, shape, "int32")
        if self.chance(0.15):
            return self.xp.astype(y, np.dtype(self.pick(["int32", "int8", "int16"])))
        y = self.xp.clip(y, -(2**47), 2**47 - 1) if y.dtype == "int64" else y
        y = self.pick(RULES)(y, self.multiplier(shape if self.chance(0.7) else ()))
        kind = np.iinfo(self.pick(["int8", "int8", "uint8", "int16"]))
        zero = int(self.rng.integers(kind.min, kind.max + 1))
        low, high = self.pick([kind.min, zero]), kind.max - self.pick([0, 0, 77])
        low = min(low, high)
        return self.xp.astype(
            arrays.clamp(y, low - zero, high - zero) + zero, kind.dtype
        )

    def multiplier(self, shape):
        """Return ones that have ties, that saturate, that vanish, or below zero."""
        fractions = np.where(
            self.rng.random(shape) < 0.2,
            self.rng.choice([0, 0.5, 0.75, 1 - 2**-31], shape),
            self.rng.uniform(0.5, 1, shape),
        )
        span = self.pick([(-12, -6)] * 3 + [(-20, -10), (-6, 3), (-34, -18), (-33, 33)])
        signs = self.rng.choice([1, -1], shape) if self.chance(0.1) else 1
        real = signs * fractions * 2.0 ** self.rng.integers(*span, shape)
        return quant.Multiplier.of(real)

    def looped(self, x):
        """Carry a state through two products at each step, as an RNN does."""
        x, units = self.whole(x), self.pick(LENGTHS[:15])
        x = self.xp.reshape(x, (x.shape[0], -1, x.shape[-1] if x.ndim > 1 else 1))
        x = x[:5, :40]
        floats = x.dtype.kind == "f"
        start = self.at_run_time((x.shape[1], units), "float32" if floats else "int8")
        self.values, outside = [], self.values

        def step(state, slices):
            sums = [
                self.product(self.offset(v)[:, None], (1, units, v.shape[1]), (2,))
                for v in (*state, *slices)
            ]
            y = self.finished(sums[0] + sums[1])
            return (self.xp.astype(y, start.dtype),), (y,)

        seed = self.rng.integers(2**32)

        def same_step(state, slices):
            self.rng = np.random.default_rng(seed)
            return step(state, slices)

        state, stacked = arrays.scan(same_step, (start,), (x,))
        self.values = outside
        return self.pick([*state, *stacked])


class Strips(Products):
    """Sums along the rows of a tall array, one after another, so that windows slide."""

    def __init__(self, seed):
        super().__init__(seed)
        shape = int(self.rng.integers(20, 400)), self.pick(LENGTHS[:17])
        self.inputs[0] = self.drawn(shape, self.pick(TYPES))

    def __call__(self, x, pool):
        self.rng = np.random.default_rng([self.seed, 1])
        self.xp, self.pool, self.values = arrays.namespace(x, pool), pool, [x]
        for _ in range(self.rng.integers(2, 5)):
            y = self.layer(self.values[-1])
            if self.chance(0.3):
                y = self.xp.maximum(y, self.partner_of(y))
            if self.chance(0.15):
                y = self.xp.concat([y, self.partner_of(y)], axis=self.pick([0, 1, 1]))
            self.values.append(y)
        return self.values[-1], *[self.pick(self.values)] * self.chance(0.2)

    def layer(self, x):
        x = self.xp.repeat(x, 2, axis=0) if self.chance(0.1) else x
        x, size = self.offset(self.whole(x)), self.pick([1, 2, 3, 3, 7])
        widths = [(size // 2, (size - 1) // 2), (0, 0)]
        x = arrays.pad(x, widths=widths, fill=self.pick([0, 0, 5]))
        a = arrays.windows(x, axis=0, size=size, step=self.pick([1, 1, 1, 2]))
        if self.chance(0.5):
            return self.finished(self.product(a, (1, *a.shape[1:]), (1,)))
        shape = (1, *a.shape[1:], self.pick(LENGTHS[:17]))
        return self.finished(self.product(a[..., None], shape, (1, 2)))
