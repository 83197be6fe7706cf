"""How near a quantized face landmark model stays to the float one.

``python -m benchmarks.quantizing FOLDER`` needs ``face_landmark_fp16.tflite``,
``face_landmark_int8.tflite`` and ``astronaut.png`` there.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import opsapi

FACE = 224, 125, 160
"""The centre of the astronaut's face, and the side of a crop that suits the model."""

SETTINGS: dict[str, dict[str, Any]] = {
    "int8": {},
    "int8, percentile 99.99": {"percentile": 99.99},
    "int8, a scale per tensor": {"per_channel": False},
    "int16": {"activations": "int16"},
}


def crops(photo: Path, count: int, seed: int, face: Any = FACE) -> Any:
    """Cut out a face, moved, scaled, turned, mirrored and dimmed at random."""
    rng, image, found = np.random.default_rng(seed), Image.open(photo), []
    for _ in range(count):
        half = face[2] / 2 * rng.uniform(0.85, 1.15)
        x, y = face[:2] + half * rng.uniform(-0.1, 0.1, 2)
        turned = image.rotate(rng.uniform(-15, 15), Image.BILINEAR, center=(x, y))
        crop = turned.crop((x - half, y - half, x + half, y + half)).convert("RGB")
        pixels = np.asarray(crop.resize((192, 192), Image.BILINEAR), "float32")
        found.append(pixels[:, :: rng.choice([1, -1])] * (rng.uniform(0.7, 1) / 255))
    return np.stack(found)


def errors(results: Any, expected: Any) -> list[float]:
    """Return each output's root mean square error."""
    pairs = zip(results, expected, strict=True)
    return [float(np.sqrt(np.mean((a - b) ** 2))) for a, b in pairs]


def main(folder: Path) -> None:
    model = opsapi.load(folder / "face_landmark_fp16.tflite")
    samples, others = (crops(folder / "astronaut.png", 50, seed) for seed in (0, 1))
    expected = model.execute(others)
    models = {
        name: opsapi.quantize(model, samples, **o) for name, o in SETTINGS.items()
    }
    models["The published int8 file"] = opsapi.load(
        folder / "face_landmark_int8.tflite"
    )
    print("| Model | Landmarks, in pixels | Face score, as a logit |\n|---|---|---|")
    for name, quantized in models.items():
        results = sorted(quantized.execute(others), key=np.size, reverse=True)
        print("| {} | {:.2f} | {:.2f} |".format(name, *errors(results, expected)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
