"""Let atheris mutate files, steered by the readers' coverage.

The arguments are libFuzzer's. An input's first byte says what kind of file the rest is.
"""

import os
import sys
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=[
        "opsapi.formats",
        "opsapi.analysis.diagnosis.dumps",
        "opsapi.network.recording",
    ]
):
    import opsapi.analysis.diagnosis.dumps
    import opsapi.formats.onnx
    import opsapi.formats.tflite  # noqa: F401

from fuzzing import caps, readers, seeds, trials

FOLDER = Path(".fuzz")
MOST_BYTES, EVERY = 4096, 8
KINDS = ("model", "board.txt", "output.npy", "board.npz", "manifest.json")


def one_input(data):
    kind, data = KINDS[data[0] % len(KINDS)] if data else "model", data[1:]
    if kind == "model":
        run = partial(readers.run_model, data, [], "numpy", max_trips=trials.FEW_TRIPS)
    elif kind == "manifest.json":
        (FOLDER / "sound" / kind).write_bytes(data)
        run = partial(readers.read_recording, FOLDER / "sound")
    else:
        (FOLDER / kind).write_bytes(data)
        run = partial(readers.read_dump, FOLDER / kind)
    trials.Trial(kind, "numpy", run).outcome()


def _sound_files():
    models = seeds.gathered(FOLDER, None)
    small = [*models["small", "tflite"], *models["small", "onnx"]]
    files = [("model", seed.data) for seed in small if len(seed.data) < MOST_BYTES][
        ::EVERY
    ]
    files += [pair for pair in trials.sound_dumps() if pair[0] in KINDS]
    return [
        *files,
        ("manifest.json", trials.sound_recording(FOLDER / "sound")["manifest.json"]),
    ]


def main():
    os.makedirs(corpus := FOLDER / "corpus", exist_ok=True)
    for number, (kind, data) in enumerate(_sound_files()):
        data = data.encode() if isinstance(data, str) else data
        (corpus / f"sound{number}").write_bytes(bytes([KINDS.index(kind)]) + data)
    caps.cap_memory()
    capped = [
        f"-timeout={caps.MOST_SECONDS}",
        "-rss_limit_mb=0",
        f"-artifact_prefix={FOLDER}/",
    ]
    atheris.Setup([sys.argv[0], *capped, *sys.argv[1:], str(corpus)], one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
