"""Seeded cases for Arm NN. Each function yields one round of a layer's variants."""

from dataclasses import replace
from itertools import product

import numpy as np

from benchmarks.tflite_model import Tensor

from .recurrent_draws import lstm, q_lstm
from .sources import Source, single, sources

LAYOUTS = ("NHWC", "NCHW")


def image(layout, batch, extent, channels):
    return (
        (batch, *extent, channels) if layout == "NHWC" else (batch, channels, *extent)
    )


def dot_product(draw, shapes, terms, axis):
    """Draw the inputs and the output of sums of ``terms`` products."""
    x_shape, w_shape, y_shape, channels = shapes
    x, y = draw.tensor(x_shape), draw.tensor(y_shape, 4 * terms**0.5)
    per_axis = {} if axis is None else {"dtype": "int8", "zero_point": 0, "axis": axis}
    w = draw.tensor(w_shape, 1, constant=True, **per_axis)
    bias = draw.tensor(channels, dtype="float32", constant=True)
    if x.scale is not None:
        if draw.style != "random":
            _aim_at_ties(draw, x, w, y, terms)
        if per_axis:
            spread = draw.rng.uniform(0.3, 1, channels)
            exact = draw.rng.choice([0.5, 1], channels)
            w.scale = single(w.scale * (spread if draw.style == "random" else exact))
        unit = single(np.float32(x.scale) * np.float32(w.scale))
        codes = draw.rng.integers(-20, 20, channels) * y.scale / np.max(unit)
        bias = Tensor(codes.astype("i4"), unit, 0, None if axis is None else 0, True)
    inputs = {"x": x, "weights": w, "bias": bias}
    if draw.rng.random() < 0.2:
        del inputs["bias"]
    return inputs, y


def _aim_at_ties(draw, x, w, y, terms):
    """Keep the sums small, and make the output's step a few of their units."""
    for tensor, reach in ((x, 20), (w, 3)):
        steps = draw.rng.integers(-reach, reach, tensor.array.shape, endpoint=True)
        tensor.array = (steps + tensor.zero_point).astype(tensor.array.dtype)
    y.scale = single(x.scale * w.scale * draw.pick(2, 4, 6))


def convolution(rng, layer, size):
    depthwise, transposed = (layer.startswith(word) for word in ("Depth", "Transpose"))
    for draw, layout, per_axis in product(sources(rng), LAYOUTS, (False, True)):
        if per_axis and draw.dtype not in ("uint8", "int8"):
            continue
        fields, extent, kernel, result = _geometry(draw, transposed)
        batch, (depth, filters) = size * draw.pick(1, 2), draw.sizes(2, 5)
        if depthwise:
            filters = depth * draw.pick(1, 2)
            w_shape, terms, axis = (1, *kernel, filters), np.prod(kernel), 3
        else:
            w_shape = image(layout, filters, kernel, depth)
            terms, axis = np.prod(kernel) * depth, 0
        x_shape = image(layout, batch, extent, depth)
        shapes = x_shape, w_shape, image(layout, batch, result, filters), filters
        inputs, y = dot_product(draw, shapes, terms, axis if per_axis else None)
        tags = [layout, *["per_axis"] * per_axis]
        yield draw.case(layer, fields | {"layout": layout}, inputs, y, *tags)


def _geometry(draw, transposed):
    kernel, stride = np.array(draw.sizes(1, 3)), np.array(draw.sizes(1, 2))
    padding = draw.rng.integers(0, kernel[:, None], (2, 2))
    fields = {"stride": stride, "padding": padding}
    if transposed:
        extent = np.array(draw.sizes(3, 5))
        result = (extent - 1) * stride + kernel - padding.sum(1)
        return fields, extent, kernel, result
    extent, dilation = np.array(draw.sizes(6, 9)), np.array(draw.sizes(1, 2))
    result = (extent + padding.sum(1) - (kernel - 1) * dilation - 1) // stride + 1
    return fields | {"dilation": dilation}, extent, kernel, result


def fully_connected(rng, layer, size):
    for draw, terms in product(sources(rng), (7, 50)):
        batch, units = 12 * size, draw.pick(9, 12, 16)
        shapes = (batch, terms), (units, terms), (batch, units), units
        yield draw.case(layer, {}, *dot_product(draw, shapes, terms, None))


def pooling(rng, layer, size):
    variants = product(("max", "average", "l2"), ("ignore", "exclude"), sources(rng))
    for operation, method, draw in variants:
        layout, rounding = draw.pick(*LAYOUTS), draw.pick("floor", "ceiling")
        window, extent = np.array(draw.sizes(2, 4)), np.array(draw.sizes(6, 10))
        stride = rng.integers(1, window, endpoint=True)
        padding = rng.integers(0, window[:, None], (2, 2))
        span = (extent + padding.sum(1) - window) / stride
        result = (np.floor if rounding == "floor" else np.ceil)(span).astype(int) + 1
        result -= (result - 1) * stride >= extent + padding[:, 0]
        x = draw.tensor(image(layout, 2 * size, extent, 3))
        y = draw.coarser(x, image(layout, 2 * size, result, 3))
        if operation == "average" and draw.style != "random":
            y.scale = x.scale
        fields = {"operation": operation, "window": window, "stride": stride}
        fields |= {"padding": padding, "padding_method": method}
        fields |= {"rounding": rounding, "layout": layout}
        yield draw.case(layer, fields, {"x": x}, y, operation, method, rounding)


def resize(rng, layer, size):
    grids = ("asymmetric", "align_corners", "half_pixel_centers")
    for method, grid, draw in product(("bilinear", "nearest"), grids, sources(rng)):
        layout, extent = draw.pick(*LAYOUTS), np.array(draw.sizes(2, 7))
        result = draw.sizes(1, 12)
        if draw.style != "random":
            result = 2 * extent - (grid == "align_corners")
        x = draw.tensor(image(layout, size, extent, 3))
        y = draw.coarser(x, image(layout, size, result, 3))
        if method == "bilinear" and draw.style != "random":
            y.scale = x.scale
        fields = {"method": method, "size": result, "layout": layout}
        fields |= {name: name == grid for name in grids[1:]}
        yield draw.case(layer, fields, {"x": x}, y, method, grid)


def softmax(rng, layer, size):
    floats = [Source(rng, "float32", "random")]
    styles = ("random", "ties")
    for draw in floats if layer == "LogSoftmax" else sources(rng, styles):
        for axis in (-1, 1):
            shape = (3 * size, *draw.sizes(4, 16))
            x, y = draw.tensor(shape), draw.tensor(shape)
            if x.scale is not None:
                info = np.iinfo(draw.dtype)
                y.zero_point = 0 if info.bits == 16 else info.min
                y.scale = 1 / (info.max + 1 - y.zero_point)
            if draw.style == "ties":  # Each of n equal maxima gets 1/n.
                x.array, x.scale = np.where(x.array % 2, info.max, info.min), 1.0
                x.array = x.array.astype(draw.dtype)
                if draw.dtype != "uint8":  # Arm NN overwrites that type's scale.
                    y.scale = single(1 / 60)
            fields = {"beta": single(draw.pick(1, 0.5, 1.7)), "axis": axis}
            yield draw.case(layer, fields, {"x": x}, y)


def binary(rng, layer, size):
    shape = (4 * size, 5, 12)
    for draw, other in product(sources(rng), (shape, (1, 5, 1))):
        a, b = draw.tensor(shape), draw.tensor(other, positive=layer == "Division")
        y = draw.coarser(a, shape)
        if draw.style != "random" and layer in ("Multiplication", "Division"):
            steps = rng.integers(1, 8, other, endpoint=True)
            b.array = (b.zero_point + steps).astype(draw.dtype)
            times = layer == "Multiplication"
            y.scale = single(a.scale * b.scale * 8 if times else a.scale / b.scale)
        yield draw.case(layer, {}, {"a": a, "b": b}, y)


ACTIVATIONS = {  # Arm NN's A and B, and how far the results reach.
    "sigmoid": (0, 0, 1),
    "tanh": (1.5, 0.75, 2),
    "linear": (1.5, -0.25, 8),
    "relu": (0, 0, 8),
    "bounded_relu": (3, -1, 8),
    "soft_relu": (0, 0, 4),
    "leaky_relu": (0.25, 0, 8),
    "abs": (0, 0, 8),
    "sqrt": (0, 0, 2),
    "square": (0, 0, 16),
    "elu": (0.7, 0, 8),
    "hard_swish": (0, 0, 8),
}
UNARY = {"abs": 8, "exp": 32, "sqrt": 2, "rsqrt": 4, "neg": 8}


def unary(rng, layer, size):
    functions = ACTIVATIONS if layer == "Activation" else UNARY
    for name, draw in product(functions, sources(rng, ("random", "near_ties"))):
        if layer == "Activation":
            a, b, reach = ACTIVATIONS[name]
            fields = {"function": name, "a": single(a), "b": single(b)}
        else:
            fields, reach = {"operation": name}, UNARY[name]
        shape = (size, 128)
        x = draw.tensor(shape, positive=name.endswith("sqrt"))
        yield draw.case(layer, fields, {"x": x}, draw.tensor(shape, reach), name)


def local_normalization(rng, layer, size):
    # Arm NN reads NHWC as NCHW within channels, and encodes with the input's scale.
    variants = [("across", "NHWC"), ("across", "NCHW"), ("within", "NCHW")]
    for (channels, layout), draw in product(variants, sources(rng, ["random"])):
        shape = image(layout, size, draw.sizes(3, 6), 7)
        fields = {"channels": channels, "size": draw.pick(3, 5), "layout": layout}
        fields |= {"alpha": single(0.1), "beta": draw.pick(0.5, 0.75), "k": 1.5}
        x = draw.tensor(shape)
        yield draw.case(layer, fields, {"x": x}, replace(x), channels, layout)


def normalization(rng, layer, size):
    instance = layer == "InstanceNormalization"
    for layout, draw in product(LAYOUTS, sources(rng, [] if instance else ["random"])):
        shape = image(layout, 2 * size, draw.sizes(3, 6), 7)
        fields = {"eps": single(draw.pick(1e-12, 1e-3)), "layout": layout}
        if instance:
            fields |= {"gamma": 1.5, "beta": -0.25}
        x, y = draw.tensor(shape), draw.tensor(shape, 1)
        yield draw.case(layer, fields, {"x": x}, y, layout)


def concat(rng, layer, size):
    for draw, axis in product(sources(rng), (1, 2)):
        lengths = draw.sizes(1, 6, 3)
        *shapes, whole = (
            np.insert([2 * size, 9], axis, n) for n in (*lengths, sum(lengths))
        )
        inputs = {f"x{k}": draw.tensor(shape) for k, shape in enumerate(shapes)}
        yield draw.case(
            layer, {"axis": axis}, inputs, draw.coarser(inputs["x0"], whole)
        )


def pad(rng, layer, size):
    for draw, rescaled in product(sources(rng, ["random"]), (False, True)):
        x, padding = draw.tensor((size, 4, 5, 3)), rng.integers(0, 3, (4, 2))
        y = draw.tensor(x.array.shape + padding.sum(1))
        y = y if rescaled else replace(x, array=y.array)
        fields = {"padding": padding, "value": draw.pick(0, 3)}
        yield draw.case(layer, fields, {"x": x}, y, *["rescaled"] * rescaled)


DRAWS = {
    "Convolution2d": convolution,
    "DepthwiseConvolution2d": convolution,
    "TransposeConvolution2d": convolution,
    "FullyConnected": fully_connected,
    "Pooling2d": pooling,
    "Resize": resize,
    "Softmax": softmax,
    "LogSoftmax": softmax,
    "Addition": binary,
    "Subtraction": binary,
    "Multiplication": binary,
    "Division": binary,
    "Maximum": binary,
    "Minimum": binary,
    "Activation": unary,
    "ElementwiseUnary": unary,
    "Normalization": local_normalization,
    "L2Normalization": normalization,
    "InstanceNormalization": normalization,
    "Concat": concat,
    "Pad": pad,
    "Lstm": lstm,
    "QLstm": q_lstm,
}
