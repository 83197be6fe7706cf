"""The format of stored vectors. It imports nothing of opsapi."""

import json
from dataclasses import dataclass, field

import numpy as np

from benchmarks.tflite_model import Tensor

_SIDES = ("inputs", "outputs")


@dataclass
class Case:
    """One layer, its inputs, and what a runtime made of them."""

    layer: str
    fields: dict
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    tags: list[str] = field(default_factory=list)

    @property
    def dtype(self):
        return next(iter(self.inputs.values())).array.dtype.name

    def __str__(self):
        return "-".join([self.layer, self.dtype, *self.tags])


def save(path, cases):
    """Write a JSON index, and the bytes of all tensors in the order of that index."""
    index, data = [], []
    for case in cases:
        entry = dict(vars(case))
        for side in _SIDES:
            tensors = entry[side]
            entry[side] = {name: _entry(t) for name, t in tensors.items()}
            data += [t.array.tobytes() for t in tensors.values()]
        index.append(entry)
    text = json.dumps(index, default=lambda value: value.tolist()).encode()
    np.savez_compressed(
        path, index=np.frombuffer(text, "u1"), data=np.frombuffer(b"".join(data), "u1")
    )


def load(directory):
    """Return the cases of every archive in a directory."""
    return [case for path in sorted(directory.glob("*.npz")) for case in _read(path)]


def _entry(tensor):
    entry = {"dtype": tensor.array.dtype.name, "shape": tensor.array.shape}
    return entry | {k: v for k, v in vars(tensor).items() if k != "array"}


def _read(path):
    with np.load(path) as file:
        index, data = json.loads(file["index"].tobytes()), file["data"]
    for entry in index:
        for side in _SIDES:
            for name, described in entry[side].items():
                dtype, shape = described.pop("dtype"), described.pop("shape")
                array = np.ndarray(shape, dtype, data).copy()
                entry[side][name] = Tensor(array, **described)
                data = data[array.nbytes :]
        yield Case(**entry)
