"""The sound models that mutants are made from, each with inputs that it runs on."""

import pickle
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx_suite import cases

import opsapi
from fuzzing.harvest import MOST_BYTES

ROOT = Path(__file__).parents[2]
MOST_REAL_BYTES = 100_000
OF_EACH_KIND = 6

_TESTS = [
    *("importers", "onnx_models", "saving/test_layers.py"),
    *(f"models/test_{n}.py" for n in ("chains", "control", "operators", "storage")),
    *(f"differential/test_{n}.py" for n in ("detection", "movement", "recurrent")),
]


class Seed(NamedTuple):
    data: bytes
    inputs: list

    @property
    def format(self):
        return "tflite" if self.data[4:8] == b"TFL3" else "onnx"


def gathered(folder, models):
    """Return small seeds and real models, by format. ``folder`` keeps the former."""
    kept = folder / "seeds.pickle"
    if not kept.exists():
        kept.write_bytes(pickle.dumps(_varied([*_of_tests(folder), *_of_node_cases()])))
    groups = {
        "small": pickle.loads(kept.read_bytes()),
        "real": list(_real(models)) if models else [],
    }
    return {
        (size, format): [seed for seed in seeds if seed.format == format]
        for size, seeds in groups.items()
        for format in ("tflite", "onnx")
    }


def _of_tests(folder):
    path = folder / "harvest.pickle"
    if not path.exists():
        plugin = ["-p", "fuzzing.harvest", f"--seeds={path}"]
        chosen = ["-k", "not (cpu or damaged or published or tflm or xnnpack)"]
        tests = [ROOT / "tests" / name for name in _TESTS]
        subprocess.run([sys.executable, "-m", "pytest", "-q", *plugin, *chosen, *tests])
    return [Seed(*pair) for pair in pickle.loads(path.read_bytes())]


def _of_node_cases():
    """Yield each case as it is, and with all inputs but the first as constants."""
    for case in cases():
        inputs, model = case.data_sets[0][0], onnx.ModelProto()
        if not all(isinstance(x, np.ndarray | np.generic) for x in inputs):
            continue
        inputs = list(map(np.asarray, inputs))
        if case.model.ByteSize() + sum(x.nbytes for x in inputs) > MOST_BYTES:
            continue
        model.CopyFrom(case.model)
        yield Seed(model.SerializeToString(), inputs)
        for x, port in zip(inputs[1:], model.graph.input[1:], strict=True):
            model.graph.initializer.append(onnx.numpy_helper.from_array(x, port.name))
        del model.graph.input[1:]
        yield Seed(model.SerializeToString(), inputs[:1])


def _varied(seeds):
    """Keep a few of each kind, so that none is drowned by the common."""
    groups, seeds = {}, list({seed.data: seed for seed in seeds}.values())
    for position in np.random.default_rng(0).permutation(len(seeds)):
        groups.setdefault(_kind(seeds[position]), []).append(seeds[position])
    return [seed for group in groups.values() for seed in group[:OF_EACH_KIND]]


def _kind(seed):
    """Return the operators, and for a .tflite, whose kernels go by it, the type."""
    if seed.format == "onnx":
        nodes = onnx.ModelProto.FromString(seed.data).graph.node
        # The expansions of functions are many, and differ little.
        return (
            frozenset(n.op_type for n in nodes) if len(nodes) < 12 else len(nodes) // 8
        )
    model = schema.Model.GetRootAs(seed.data)
    codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
    names = frozenset((code.BuiltinCode(), code.CustomCode()) for code in codes)
    return names, *(x.dtype for x in seed.inputs[:1])


def _real(models):
    for path in sorted([*models.glob("*.tflite"), *models.glob("*.onnx")]):
        if path.stat().st_size < MOST_REAL_BYTES:
            inputs = opsapi.load(path, backend="numpy").inputs
            yield Seed(path.read_bytes(), [np.ones(x.shape, x.dtype) for x in inputs])
