"""Build the driver, run the drawn cases through Arm NN, and store the results."""

import subprocess
import sysconfig
import zlib
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..cases import save
from .draws import DRAWS

HERE = Path(__file__).parent
BACKENDS = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "armnn22")
DATA_TYPES = {"float32": 1, "uint8": 2, "int32": 3, "int16": 5, "int8": 8}
QSYMM_S8 = 7


@contextmanager
def arm_nn():
    """Give a function that fills in the outputs of a case."""
    with TemporaryDirectory() as directory:
        driver = Path(directory, "driver")
        build = ["g++", "-std=c++17", "-O1", HERE / "driver.cpp", "-larmnn"]
        subprocess.run([*build, "-o", driver], check=True)
        yield partial(answered, driver)


def answered(driver, case):
    data = subprocess.check_output([driver, BACKENDS], input=b"".join(request(case)))
    for y in case.outputs.values():
        y.array = np.ndarray(y.array.shape, y.array.dtype, data)
        data = data[y.array.nbytes :]
    return case


def request(case):
    yield line(case.layer)
    for name, value in case.fields.items():
        values = np.ravel(value)
        yield line("field", name, *(values * 1 if values.dtype == bool else values))
    for name, x in case.inputs.items():
        if (case.layer, name) == ("DepthwiseConvolution2d", "weights"):
            x = by_multiplier(x, case)
        symmetric = x.axis is not None or (case.layer == "QLstm" and x.constant)
        yield tensor("constant" if x.constant else "input", name, x, symmetric)
    for name, y in case.outputs.items():
        yield tensor("output", name, y, symmetric=False)


def line(*words):
    return f"{' '.join(map(str, words))}\n".encode()


def tensor(kind, name, x, symmetric):
    dtype, shape = x.array.dtype.name, x.array.shape
    number = QSYMM_S8 if symmetric and dtype == "int8" else DATA_TYPES[dtype]
    scales = np.atleast_1d(0 if x.scale is None else x.scale)
    axis = -1 if x.axis is None else x.axis
    words = [number, x.zero_point, axis, len(shape), *shape, len(scales), *scales]
    return line(kind, name, *words) + x.array.tobytes()


def by_multiplier(weights, case):
    """Turn depthwise weights (1, H, W, C * M) into 20.08's (M, C, H, W)."""
    channels = case.inputs["x"].array.shape[case.fields["layout"].index("C")]
    split = weights.array.reshape(*weights.array.shape[1:3], channels, -1)
    axis = None if weights.axis is None else 0
    return replace(weights, array=split.transpose(3, 2, 0, 1), axis=axis)


def drawn(layer, seed=0, size=1):
    """Draw a round of a layer's cases. ``size`` multiplies their batches."""
    rng = np.random.default_rng([seed, zlib.crc32(layer.encode())])
    return DRAWS[layer](rng, layer, size)


if __name__ == "__main__":
    with arm_nn() as answer:
        for layer in DRAWS:
            save(HERE / f"{layer}.npz", map(answer, drawn(layer)))
