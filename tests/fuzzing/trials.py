"""Trials by number: which file is damaged, how, and on which backend it runs."""

import io
import json
import shutil
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from diagnosis import test_dumps

from fuzzing import mutation, readers
from fuzzing.mutation import pick
from opsapi import OpsapiError

SHARES = {"tflite": 0.45, "onnx": 0.45, "recording": 0.03, "dump": 0.07}
REAL, COMPILED, BYTEWISE, ODD_INPUT = 0.02, 0.08, 0.2, 0.2
"""Further shares, of the trials of models."""
IMPATIENT, FEW_TRIPS = 0.9, 1000
"""An endless loop takes seconds to reach the default limit, so most stop sooner."""
DIAGNOSED = 0.05
"""The share of dumps that are not only read."""
LONGEST_MESSAGE = 2000


class Trial(NamedTuple):
    reader: str
    backend: str
    run: Callable[[], None]

    def outcome(self):
        try:
            self.run()
        except OpsapiError as error:
            assert str(error).isprintable(), "the message is not one line of text"
            assert len(str(error)) <= LONGEST_MESSAGE, "the message is too long"
            return "refused"
        return "result"


def trial(number, seeds, folder, readers=tuple(SHARES)):
    """Write a mutant into ``folder``. The same number and seeds give the same one."""
    rng = np.random.default_rng(number)
    shares = np.array([SHARES[reader] for reader in readers])
    reader = str(rng.choice(readers, p=shares / shares.sum()))
    if reader == "recording":
        return _recording(rng, folder / "recording")
    if reader == "dump":
        return _dump(rng, folder)
    return _model(reader, seeds, rng, folder / f"mutant.{reader}")


def _model(format, seeds, rng, path):
    real = rng.random() < REAL and seeds["real", format]
    data, inputs = pick(rng, real or seeds["small", format])
    backend = "cpu" if rng.random() < COMPILED / (4 if real else 1) else "numpy"
    fieldwise = mutation.in_tflite if format == "tflite" else mutation.in_onnx
    mutate, mutant = mutation.in_bytes if rng.random() < BYTEWISE else fieldwise, data
    while mutant == data:
        mutant = mutate(data, rng)
    path.write_bytes(mutant)
    inputs = [
        mutation.in_array(x, rng) if rng.random() < ODD_INPUT else x for x in inputs
    ]
    options = {"max_trips": FEW_TRIPS} if rng.random() < IMPATIENT else {}
    run = partial(readers.run_model, path, inputs, backend, **options)
    return Trial(format, backend, run)


@cache
def sound_recording(folder):
    model, x = readers.board()
    shutil.rmtree(folder, ignore_errors=True)
    model.record(x).save(folder, layers=[0, 3, 6])
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def _recording(rng, folder):
    files = dict(sound_recording(folder.with_name("sound")))
    name = pick(rng, ("manifest.json", pick(rng, list(files))))
    if name.endswith(".npy"):
        files[name] = _in_npy(files[name], rng)
    elif rng.random() < BYTEWISE:
        files[name] = mutation.in_bytes(files[name], rng)
    else:
        mutation.in_json(manifest := json.loads(files[name]), rng)
        files[name] = json.dumps(manifest).encode()
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    as_dump = rng.random() < 0.2
    read = readers.read_dump if as_dump else readers.read_recording
    return Trial("recording", "numpy", partial(read, folder))


def _in_npy(data, rng):
    """Damage the header, where all the structure is."""
    end = data.index(b"\n") + 1
    if rng.random() < 0.5:
        return mutation.in_bytes(data[:end], rng) + data[end:]
    header = mutation.in_text(data[10:end].decode().rstrip(), rng).encode() + b"\n"
    return data[:8] + len(header).to_bytes(2, "little") + header + data[end:]


@cache
def sound_dumps():
    """List pairs of a file's name and contents."""
    texts = [*test_dumps.TWO_TENSORS.values(), *test_dumps.ONLY_SCORES.values()]
    dumps = [("board.txt", text) for text in texts]
    scores, pooled = test_dumps.SCORES, test_dumps.POOLED
    dumps += [("output.bin", scores.tobytes()), ("board.bin", scores.tobytes())]
    for array in scores, np.float32(scores), np.int32(scores):
        np.save(file := io.BytesIO(), array)
        dumps.append(("output.npy", file.getvalue()))
    for save in (np.savez, np.savez_compressed) * 2:
        save(file := io.BytesIO(), **{"14": pooled, "output": scores})
        dumps.append(("board.npz", file.getvalue()))
    return dumps


def _dump(rng, folder):
    name, data = pick(rng, sound_dumps())
    if name.endswith(".npy"):
        data = _in_npy(data, rng)
    elif isinstance(data, str) and rng.random() > BYTEWISE:
        data = mutation.in_text(data, rng).encode()
    else:
        data = mutation.in_bytes(data.encode() if isinstance(data, str) else data, rng)
    (folder / name).write_bytes(data)
    read = readers.diagnose if rng.random() < DIAGNOSED else readers.read_dump
    return Trial("dump", "numpy", partial(read, folder / name))
