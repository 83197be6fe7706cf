"""Put a photograph through six int8 workloads, on every backend that is present."""

import statistics
import sys
import time

import numpy as np
from skimage import data

import opsapi
from opsapi import Constant, TensorInfo, Workload, workloads
from opsapi.arrays import HOST, move


def pipeline(photo):
    """Normalize, rectify, and average each of four interleaved sub-images."""

    def int8(shape, scale, zero_point):
        return TensorInfo(shape, "int8", scale=scale, zero_point=zero_point)

    pixels = int8(photo.shape, 1 / 255, -128)
    normal = int8(photo.shape, 0.0171, -9)
    active = int8(photo.shape, 0.0113, -71)
    tiles = int8((4, photo.shape[1] // 2, photo.shape[2] // 2, 3), 0.0113, -71)
    means = int8((4, 3), 0.002, -128)
    moments = photo.mean(axis=(0, 1, 2)), photo.var(axis=(0, 1, 2))
    constants = map(Constant, (*moments, np.zeros(3, "f4"), np.ones(3, "f4")))
    slopes = Constant(np.float32([0.1, 0.2, 0.3]))
    return [
        Workload(workloads.Quantize(), [TensorInfo(photo.shape, "float32")], [pixels]),
        Workload(
            workloads.BatchNormalization(eps=1e-3, layout="NHWC"),
            [pixels, *constants],
            [normal],
        ),
        Workload(workloads.Prelu(), [normal, slopes], [active]),
        Workload(workloads.SpaceToBatchNd(block_shape=(2, 2), layout="NHWC"), [active]),
        Workload(workloads.Reduce(operation="mean", axes=(1, 2)), [tiles], [means]),
        Workload(workloads.Dequantize(), [means]),
    ]


def run(works, x):
    """Return every workload's result, and its median time in milliseconds."""
    results, times = [], []
    for work in works:
        with opsapi.profile() as profile:
            for _ in range(11):
                (y,) = work.execute(x)
        times.append(
            statistics.median(event.duration for event in profile.events) * 1e3
        )
        results.append(move(y, HOST))
        x = y
    return results, times


def main():
    photo = data.astronaut()[None].astype("f4") / 255
    print(f"A {photo.shape[1]}x{photo.shape[2]} photograph; milliseconds per call.\n")
    columns = ["set-up", "quantize", "norm", "prelu", "blocks", "mean", "decode"]
    print(f"{'backend':8}" + "".join(f"{c:>10}" for c in columns) + "   against numpy")
    reference, agreed = None, True
    for name in opsapi.available_backends():
        start = time.perf_counter()
        with opsapi.use_backend(name):
            works = pipeline(photo)
        set_up = (time.perf_counter() - start) * 1e3
        results, times = run(
            works, move(photo, opsapi.backends.get_backend(name).place)
        )
        reference = reference or results
        same = all(map(np.array_equal, results, reference))
        agreed &= same
        verdict = "identical" if same else "DIFFERENT"
        print(
            f"{name:8}{set_up:10.0f}"
            + "".join(f"{t:10.3f}" for t in times)
            + f"   {verdict}"
        )
    print(f"\nThe mean activation of each sub-image's colours:\n{reference[-1]}")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
