"""How long `diagnose` takes: ``python -m benchmarks.diagnosing MODEL.tflite``.

The dumps are of the model's own runs, on noise: under another profile, and with
values changed in a way that nothing explains, so that the search never ends early.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import opsapi


def tensors_of(recording):
    nodes = recording.network.nodes
    return {y.index: recording.tensor(y) for node in nodes for y in node.outputs}


def dumps(model, x, folder):
    recording = model.record(x)
    clean = tensors_of(recording)
    other = tensors_of(model.using(arithmetic="xnnpack").record(x))
    yield "clean, every tensor", clean
    yield "another profile, every tensor", other
    yield (
        "another profile, 16 values of each",
        {k: y.flat[:16] for k, y in other.items()},
    )
    yield "another profile, the output", {"output": other[list(other)[-1]]}

    late = list(clean)[3 * len(clean) // 4]
    for where, key in (
        ("largest", max(clean, key=lambda k: clean[k].size)),
        ("late", late),
    ):
        changed = clean[key].copy()
        changed.flat[::7] ^= 64
        odd = tensors_of(recording.resume({key: changed}))
        yield f"unexplained in the {where} tensor, every tensor", odd
    yield "the same, 16 values of each", {k: y.flat[:16] for k, y in odd.items()}
    yield "the same, the output", {"output": odd[list(odd)[-1]]}
    yield "unexplained in every tensor", {k: y ^ 3 for k, y in clean.items()}

    for form, spell in ("hex", "{:02x}".format), ("decimal", str):
        with open(path := folder / f"{form}.log", "w") as log:
            for key, y in odd.items():
                values = (y.view(np.uint8) if form == "hex" else y).ravel().tolist()
                print(f"tensor {key}", file=log)
                for start in range(0, len(values), 32):
                    print(*map(spell, values[start : start + 32]), file=log)
        yield f"unexplained, every tensor in a log, in {form}", path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a .tflite file of 8-bit tensors")
    model = opsapi.load(parser.parse_args().model, backend="numpy")
    (info,) = model.inputs
    x = np.random.default_rng(0).integers(0, 256, info.shape).astype(info.dtype)
    print("wall s  CPU s  dump")
    with tempfile.TemporaryDirectory() as folder:
        for name, dump in dumps(model, x, Path(folder)):
            wall, cpu = time.perf_counter(), time.process_time()
            opsapi.diagnose(model, x, dump)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"{wall:6.1f} {cpu:6.1f}  {name}", flush=True)


if __name__ == "__main__":
    main()
