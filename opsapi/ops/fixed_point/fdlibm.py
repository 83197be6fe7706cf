"""The float32 expm1, tanh and erfc of glibc 2.36, for host arrays.

They follow the methods of Sun's fdlibm, with every step rounded to float32. Their last
bit is often not the correctly rounded one, and LiteRT's tables show it.
"""

from __future__ import annotations

import numpy as np

from opsapi.arrays import FLOAT32, INT32, Array
from opsapi.ops.fixed_point.glibc import expf
from opsapi.ops.reproducible import polynomial

_LOG_2 = 0.69313812256, 9.0580006145e-06
_EXPM1 = (1, -3.3333335072e-2, 1.5873016091e-3, -7.9365076090e-5, 4.0082177293e-6,
          -2.0109921195e-7)  # fmt: skip
_ERF_OF_ONE = np.float32(0.84506291151)
# The numerator and the denominator for each range of erfc, from the constant term up.
_NEAR_ZERO = (
    (0.12837916613, -0.32504209876, -2.8481749818e-2, -5.770270247e-3,
     -2.3763017452e-5),
    (1, 0.39791721106, 6.50222525e-2, 5.0813062117e-3, 1.3249473704e-4,
     -3.9602282413e-6),
)  # fmt: skip
_NEAR_ONE = (
    (-2.3621185683e-3, 0.41485610604, -0.37220788002, 0.31834661961, -0.11089469492,
     3.5478305072e-2, -2.1663755178e-3),
    (1, 0.10642088205, 0.54039794207, 7.1828655899e-2, 0.12617121637, 1.3637083583e-2,
     1.1984500103e-2),
)  # fmt: skip
_FAR = (
    (-9.8649440333e-3, -0.6938585639, -10.558626175, -62.375331879, -162.39666748,
     -184.60508728, -81.287437439, -9.8143291473),
    (1, 19.65127182, 137.65776062, 434.56588745, 645.38726807, 429.00814819,
     108.63500214, 6.5702495575, -6.0424413532e-2),
)  # fmt: skip
_FARTHEST = (
    (-9.864943102e-3, -0.79928326607, -17.757955551, -160.63638306, -637.56646729,
     -1025.0950928, -483.51919556),
    (1, 30.338060379, 325.79251099, 1536.7296143, 3199.8581543, 2553.050293,
     474.52853394, -22.440952301),
)  # fmt: skip


def expm1f(x: Array, /) -> Array:
    """Compute ``exp(x) - 1`` as glibc does for ``x <= 0`` and ``2 <= x <= 15``."""
    x = np.clip(x, -30, 30)
    k = np.trunc(1.4426950216 * x + np.copysign(np.float32(0.5), x))
    k = np.where(np.abs(x) > 0.34657359, k, 0)
    high, low = x - k * _LOG_2[0], k * _LOG_2[1]
    r = high - low
    lost, half_square = (high - r) - low, r * (0.5 * r)
    series = polynomial(half_square, _EXPM1)
    t = 3 - series * (0.5 * r)
    share = half_square * ((series - t) / (6 - r * t))
    # exp(r + lost) - 1, where r is what remains of x after k halvings or doublings.
    rest, power = r - (r * (share - lost) - lost - half_square), np.exp2(k)
    return np.select(
        [k == 0, k == -1, k < 0],
        [rest, 0.5 * rest - 0.5, (1 + rest) * power - 1],
        (1 - 1 / power + rest) * power,
    )


def tanhf(x: Array, /) -> Array:
    size = np.abs(x)
    t = expm1f(np.where(size < 1, -2 * size, 2 * size))
    return np.copysign(np.where(size < 1, -t / (t + 2), 1 - 2 / (t + 2)), x)


def erfcf(x: Array, /) -> Array:
    size = np.minimum(np.abs(x), 28)
    small = x * _ratio(x * x, _NEAR_ZERO)
    small = np.where(x < 0.25, 1 - (x + small), 0.5 - (small + (x - 0.5)))
    rise = _ratio(size - 1, _NEAR_ONE)
    middle = np.where(x < 0, 1 + (_ERF_OF_ONE + rise), 1 - _ERF_OF_ONE - rise)
    tail = _tail(np.maximum(size, 1))
    large = np.where(x < 0, 2 - tail, tail)
    return np.select([size < 0.84375, size < 1.25], [small, middle], large)


def _tail(x: Array) -> Array:
    u = 1 / (x * x)
    rest = np.where(x < 2.857142, _ratio(u, _FAR), _ratio(u, _FARTHEST))
    head = (x.view(INT32) & -(2**13)).view(FLOAT32)  # Its square is exact.
    return expf(-head * head - 0.5625) * expf((head - x) * (head + x) + rest) / x


def _ratio(x: Array, parts: tuple[tuple[float, ...], tuple[float, ...]]) -> Array:
    return polynomial(x, parts[0]) / polynomial(x, parts[1])
