"""Random compositions of array API calls, whose results do not depend on any order."""

import math

import numpy as np

from opsapi import arrays

TYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "int64",
    "float32",
    "float32",
    "float64",
]
LENGTHS = [1, 2, 3, 3, 4, 5, 7, 8, 16, 19, 33, 64, 70]
MOST_ELEMENTS = 60_000


def random_array(rng, shape, dtype):
    if dtype.startswith("float"):
        return np.asarray(rng.normal(0, 20, shape), dtype)
    return np.asarray(
        rng.integers(-(2**40), 2**40, shape) >> rng.choice([0, 20, 37])
    ).astype(dtype)


def random_shape(rng):
    while (
        math.prod(shape := rng.choice(LENGTHS, rng.integers(1, 5)).tolist())
        > MOST_ELEMENTS
    ):
        pass
    return tuple(shape)


class Program:
    """Applies the same random steps to whatever arrays it is called with."""

    def __init__(self, seed):
        self.seed = seed
        rng = np.random.default_rng([seed, 0])
        shape = random_shape(rng)
        shapes = [shape, tuple(n if rng.random() < 0.6 else 1 for n in shape)]
        self.inputs = [random_array(rng, s, str(rng.choice(TYPES))) for s in shapes]

    def __call__(self, *inputs):
        self.rng = np.random.default_rng([self.seed, 1])
        self.xp = arrays.namespace(*inputs)
        self.values = list(inputs[::-1])
        steps = [name for name in dir(self) if name.startswith("step_")]
        steps += ["step_binary"] * 4 + [
            "step_reduce",
            "step_pad",
            "step_slice",
            "step_reshape",
        ]
        for _ in range(self.rng.integers(2, 10)):
            x = self.values[-1] if self.rng.random() < 0.8 else self.pick(self.values)
            x = x if x.ndim else self.xp.reshape(x, (1,))
            result = self.xp.asarray(getattr(self, self.pick(steps))(x))
            if 0 < result.size <= 4 * MOST_ELEMENTS and result.ndim <= 6:
                self.values.append(result)
        return self.values[-1], self.pick(self.values)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def axes(self, x):
        return tuple(k for k in range(x.ndim) if self.rng.random() < 0.5) or (
            self.axis(x),
        )

    def number(self, x):
        return self.xp.astype(x, self.xp.int16) if x.dtype == bool else x

    def whole(self, x):
        """Return small integers, in the type of x, whose sums are exact."""
        x = self.number(x)
        if x.dtype.kind != "f":
            return x
        return self.xp.trunc(self.xp.clip(self.xp.where(x != x, 0, x), -8, 8)) + 0.0

    def partner(self, x):
        fitting = [
            y
            for y in self.values
            if y.ndim <= x.ndim
            and all(
                m in (1, n) for m, n in zip(y.shape[::-1], x.shape[::-1], strict=False)
            )
        ]
        shape = tuple(self.pick([n, 1]) for n in x.shape)
        return self.pick([*fitting, random_array(self.rng, shape, x.dtype.name)])

    def step_binary(self, x):
        names = [
            "add",
            "subtract",
            "multiply",
            "maximum",
            "minimum",
            "less",
            "not_equal",
            "floor_divide",
            "remainder",
        ]
        x, y = self.number(x), self.number(self.partner(x))
        if (
            x.dtype.kind != "f"
            and y.dtype.kind != "f"
            and np.result_type(x.dtype, y.dtype).kind != "f"
        ):
            names += [
                "bitwise_xor",
                "bitwise_and",
                "bitwise_left_shift",
                "bitwise_right_shift",
            ]
        return getattr(self.xp, self.pick(names))(x, y)

    def step_unary(self, x):
        names = ["abs", "negative", "square", "sign", "floor", "ceil", "round", "isnan"]
        return getattr(self.xp, self.pick(names))(self.number(x))

    def step_real(self, x):
        x = self.xp.astype(x, self.xp.float32)
        return self.xp.sqrt(abs(x)) / self.pick([0.25, 3.0, -0.1]) + 1.5

    def step_cast(self, x):
        if x.dtype.kind == "f":
            x = self.xp.clip(self.xp.where(x != x, 0, x), 0, 127)
        return self.xp.astype(x, np.dtype(self.pick([*TYPES, "float16"])))

    def step_where(self, x):
        return self.xp.where(self.partner(x) > 0, x, self.partner(x))

    def step_reshape(self, x):
        shape, rest = [], x.size
        for _ in range(self.rng.integers(3)):
            shape.append(self.pick([n for n in range(1, 80) if rest % n == 0]))
            rest //= shape[-1]
        return self.xp.reshape(x, tuple(self.rng.permutation([*shape, rest]).tolist()))

    def step_transpose(self, x):
        return self.xp.permute_dims(x, tuple(self.rng.permutation(x.ndim).tolist()))

    def key(self, x):
        def part(n):
            start = int(self.rng.integers(n // 2 + 1)) % n
            step = self.pick([1, 1, 2, 3, -1, -2])
            return self.pick(
                [slice(None), slice(start, None, step), slice(None, None, step), start]
            )

        return (*map(part, x.shape), ...)

    def step_slice(self, x):
        return x[self.key(x)]

    def step_assign(self, x):
        result, key = self.xp.asarray(x, copy=True), self.key(x)
        result[key] = self.xp.flip(x)[key]
        return result

    def step_pad(self, x):
        widths = [tuple(self.rng.choice([0, 0, 1, 3], 2).tolist()) for _ in x.shape]
        return arrays.pad(x, widths=widths, fill=1)

    def step_windows(self, x):
        axis = self.axis(x)
        size = min(x.shape[axis], self.pick([2, 3]))
        return arrays.windows(x, axis=axis, size=size, step=self.pick([1, 2]))

    def step_concat(self, x):
        join = self.pick([self.xp.concat, self.xp.stack])
        return join([x, self.xp.flip(x), x][: self.pick([2, 3])], axis=self.axis(x))

    def step_repeat(self, x):
        if self.pick([True, False]):
            return self.xp.repeat(x, self.pick([2, 3]), axis=self.axis(x))
        return self.xp.roll(
            self.xp.tile(x, (2,)), self.pick([-1, 5]), axis=self.axis(x)
        )

    def step_take(self, x):
        axis = self.axis(x)
        picks = self.xp.astype(self.whole(self.pick(self.values)), self.xp.int64)
        picks = self.xp.reshape(picks, (-1,))[:21] % x.shape[axis]
        return self.xp.take(x, picks, axis=axis)

    def step_reduce(self, x):
        name = self.pick(["sum", "sum", "max", "min", "any", "all", "count_nonzero"])
        if name == "sum":
            x = self.whole(
                self.xp.astype(x, self.xp.float32) if x.dtype == "float16" else x
            )
        return getattr(self.xp, name)(
            x, axis=self.axes(x), keepdims=self.pick([True, False])
        )

    def step_normalize(self, x):
        x = self.number(x)
        return x - self.xp.max(x, axis=self.axes(x), keepdims=True)

    def step_argmax(self, x):
        return self.pick([self.xp.argmax, self.xp.argmin])(x, axis=self.axis(x))

    def step_scan(self, x):
        x = self.xp.astype(self.whole(x), self.xp.int32)
        return self.xp.cumulative_sum(x, axis=self.axis(x))

    def step_loop(self, x):
        x, other = self.xp.astype(self.whole(x), self.xp.int32), self.pick(self.values)
        outer = self.xp.max(self.xp.astype(other != 0, self.xp.int32))

        def step(state, slices):
            (a, b), (row,) = state, slices
            return (b + row, self.xp.flip(a) - self.xp.max(row) + outer), (
                a ^ row,
                outer,
            )

        state, stacked = arrays.scan(step, (x[0, ...], x[-1, ...]), (x,))
        return self.pick([*state, *stacked])

    def step_scatter(self, x):
        x = self.number(x)
        matrix = self.xp.reshape(x, (x.shape[0], -1))
        rows = (
            self.xp.astype(self.whole(matrix[:, 0]), self.xp.int32) % (len(x) + 2) - 1
        )
        combine = self.pick(["update", "add", "sub", "mul", "max", "min"])
        return arrays.scatter(matrix, rows, self.xp.flip(matrix), combine=combine)

    def step_matmul(self, x):
        x = self.whole(
            self.xp.astype(x, self.xp.float32) if x.dtype == "float16" else x
        )
        weights = self.rng.integers(0, 4, (x.shape[-1], self.pick(LENGTHS)))
        # Unrounded, a float's sum could start from a fraction that is added to it.
        return self.xp.trunc(x @ weights.astype(x.dtype))
