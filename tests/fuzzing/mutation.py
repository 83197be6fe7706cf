"""Ways to damage bytes, arrays, text, JSON, and the fields of models."""

import re

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from benchmarks.tflite_model import pack

SMALL = (-3, -2, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 9, 17, 64, 127)
LARGE = (-(2**31), 256, 1000, 2**16, 10**6, 2**24, 2**30, 2**31 - 1)
VAST = (-(2**63), 2**32, 2**40, 2**62, 2**63 - 1)
FLOATS = (0.0, -1.0, 1e-45, 1e-20, 0.5, 1.0, 300.0, 1e6, 1e20, 3e38, np.inf, np.nan)
WORDS = (
    *("", "\n", "\r", "\0", "\x1b[", ",", ";", "\t", '"', "{", "}", "[", "]", "(", "="),
    *(
        "-",
        "0x",
        "@",
        "#",
        "/*",
        "...",
        "e999",
        "nan",
        "-inf",
        "1_0",
        "\u00b2",
        "\u0663",
    ),
    *("tensor ", "layer ", "output", "input", ":", "sep=", "9" * 20, "9" * 5000),
)
JSON = (
    None,
    True,
    -1,
    0,
    2**70,
    0.5,
    np.nan,
    "",
    "x",
    "../x",
    "bfloat16",
    [],
    [[]],
    {},
)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def integer(rng, bits=32):
    kinds = [SMALL] * 4 + [LARGE] * 2 + [VAST] * (bits > 32)
    return pick(rng, pick(rng, kinds))


def in_bytes(data, rng):
    """Overwrite, drop or repeat a few bytes, or cut the end off."""
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at, other = rng.integers(len(data) + 1, size=2)
        size, kind = rng.integers(1, 9), rng.random()
        if kind < 0.7:
            value = pick(rng, (0, 1, 2, 4, 8, 16, 127, 128, 255, rng.integers(256)))
            data[at : at + 1] = [value]
        elif kind < 0.85:
            data[at & ~3 : (at & ~3) + 4] = np.int32(integer(rng)).tobytes()
        elif kind < 0.97:
            data[at : at + pick(rng, (0, size))] = data[other : other + size][: at % 9]
        else:
            del data[at:]
    return bytes(data)


def in_array(x, rng):
    """Change one value, or all to one."""
    x = np.array(x)
    if x.size and x.dtype.kind in "biuf":
        value = (
            pick(rng, FLOATS) if x.dtype.kind == "f" else integer(rng, 8 * x.itemsize)
        )
        where = rng.integers(x.size) if rng.random() < 0.8 else slice(None)
        with np.errstate(all="ignore"):
            x.flat[where] = np.array(value).astype(x.dtype)
    return x


def in_list(items, rng):
    return pick(rng, ([], items[1:], items[:-1], items + items[-1:], items[::-1]))


def in_text(text, rng):
    """Replace or add a few words, or shuffle lines."""
    if rng.random() < 0.15:
        return "".join(in_list(text.splitlines(keepends=True), rng))
    words = re.findall(r"\w+|\W", text)
    for _ in range(rng.integers(1, 4)):
        at = min(rng.integers(len(words) + 1, size=2))
        word = pick(
            rng, pick(rng, (WORDS, WORDS, words or WORDS, [str(integer(rng, 64))]))
        )
        words[at : at + rng.integers(2)] = [word]
    return "".join(words)


def _slots(holder):
    """Yield each list or dict below an object, with each of its keys."""
    fields = holder if isinstance(holder, list | dict) else vars(holder)
    for key in range(len(fields)) if isinstance(fields, list) else list(fields):
        yield fields, key
        if isinstance(fields[key], list | dict) or hasattr(fields[key], "Pack"):
            yield from _slots(fields[key])


def in_json(document, rng):
    """Change or remove one value, in place."""
    slots = list(_slots(document))
    (fields, key), (others, other) = pick(rng, slots), pick(rng, slots)
    if rng.random() < 0.2:
        del fields[key]
    elif isinstance(others[other], list | dict) or rng.random() < 0.6:
        fields[key] = pick(rng, JSON)
    else:
        fields[key] = others[other]


def in_tflite(data, rng):
    """Change a field or two, and keep the file well formed."""
    while True:
        model = schema.ModelT.InitFromPackedBuf(data)
        slots = [pair for pair in _slots(model) if pair[0][pair[1]] is not None]
        settings = _tflite_settings(model) or slots
        for _ in range(rng.integers(1, 3)):
            fields, key = pick(rng, pick(rng, (slots, settings)))
            fields[key] = _tflite_field(key, fields[key], rng)
        try:
            if (mutant := pack(model)) != data:
                return mutant
        except (TypeError, AttributeError, OverflowError):  # The format cannot hold it.
            continue


def _tflite_settings(model):
    """List the slots that decide sizes: options, short constants, and shapes."""
    operators = [op for graph in model.subgraphs for op in graph.operators or ()]
    tables = [t for op in operators for t in (op.builtinOptions, op.builtinOptions2)]
    short = [b for b in model.buffers if b.data is not None and len(b.data) <= 64]
    return [
        *(slot for table in filter(None, tables) for slot in _slots(table)),
        *((vars(buffer), "data") for buffer in short),
        (vars(model.subgraphs[0].tensors[0]), "shape"),
    ]


def _tflite_field(key, value, rng):
    if key in ("builtinCode", "type"):
        return int(rng.integers(210 if key == "builtinCode" else 20))
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return integer(rng) if isinstance(value, int) else pick(rng, FLOATS)
    if isinstance(value, np.ndarray) and rng.random() < 0.8:
        words = key == "data" and value.size % 4 == 0
        return in_array(value.view("int32") if words else value, rng).view(value.dtype)
    if isinstance(value, np.ndarray):
        return np.array(in_list(value.tolist(), rng), value.dtype)
    return in_list(value, rng) if isinstance(value, list) else None


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _messages(inner)


def in_onnx(data, rng):
    """Change a field or two, and keep the file well formed."""
    while True:
        model = onnx.ModelProto.FromString(data)
        for _ in range(rng.integers(1, 3)):
            messages = list(_messages(model))
            kind = pick(
                rng, (onnx.NodeProto, onnx.AttributeProto, onnx.TensorProto, None)
            )
            chosen = [m for m in messages if type(m) is kind] or messages
            try:
                _onnx_message(pick(rng, chosen), messages, rng)
            except (ValueError, TypeError, KeyError, onnx.checker.ValidationError):
                continue  # The format cannot hold it.
        if (mutant := model.SerializeToString()) != data:
            return mutant


def _onnx_message(message, messages, rng):
    if isinstance(message, onnx.TensorProto) and rng.random() < 0.8:
        x = onnx.numpy_helper.to_array(message)
        if rng.random() < 0.25:
            x = np.resize(x, in_list(x.shape, rng) if x.ndim else rng.integers(3))
        message.CopyFrom(onnx.numpy_helper.from_array(in_array(x, rng), message.name))
    elif isinstance(message, onnx.NodeProto) and rng.random() < 0.4:
        _add_attribute(message, rng)
    else:
        present = [field for field, _ in message.ListFields()]
        fields = (
            present if present and rng.random() < 0.9 else message.DESCRIPTOR.fields
        )
        _onnx_field(message, pick(rng, fields), messages, rng)


def _add_attribute(node, rng):
    """Give a node one that its schema has and it lacks."""
    if not onnx.defs.has(node.op_type):
        return
    known = onnx.defs.get_schema(node.op_type).attributes
    name = pick(rng, sorted(known.keys() - {a.name for a in node.attribute}))
    several = [integer(rng, 64) for _ in range(pick(rng, (1, 2, 2, 4)))]
    values = {"INT": several[0], "INTS": several, "FLOAT": pick(rng, FLOATS)}
    value = values.get(known[name].type.name, "SAME_LOWER")
    node.attribute.append(onnx.helper.make_attribute(name, value))


def _onnx_field(message, field, messages, rng):
    value = getattr(message, field.name)
    if field.is_repeated and (field.message_type or not value or rng.random() < 0.3):
        items = in_list(list(value), rng)
        message.ClearField(field.name)
        getattr(message, field.name).extend(items)
    elif field.is_repeated:
        at = rng.integers(len(value))
        value[at] = _onnx_value(field.name, value[at], messages, rng)
    elif field.message_type or rng.random() < 0.05:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, _onnx_value(field.name, value, messages, rng))


def _onnx_value(name, value, messages, rng):
    if name == "op_type":
        return pick(rng, _OPERATORS)
    if name in ("elem_type", "data_type", "version"):
        return int(rng.integers(28))
    if isinstance(value, int | float):
        return integer(rng, 64) if isinstance(value, int) else pick(rng, FLOATS)
    if isinstance(value, bytes):
        return in_bytes(value, rng)
    nodes = [m for m in messages if isinstance(m, onnx.NodeProto)]
    return pick(rng, ["", "\n\x1b", *(n for x in nodes for n in (*x.input, *x.output))])


_OPERATORS = sorted({s.name for s in onnx.defs.get_all_schemas()})
