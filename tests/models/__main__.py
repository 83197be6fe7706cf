"""Compare .tflite and .onnx files, or folders of them, with their own runtimes."""

import argparse
import sys
from itertools import chain
from pathlib import Path

from models.comparison import Comparison
from models.findings import Finding
from models.onnx_comparison import OnnxComparison
from opsapi import OpsapiError

CHECKS = ("litert", "xnnpack", "tflm", "signatures", "batches")
VERDICTS = {True: "ok", False: "DIFFERS", None: "not run"}


def findings(path, checks, **options):
    try:
        if path.suffix == ".onnx":
            yield from OnnxComparison(path, **options).findings()
            return
        comparison = Comparison(path.read_bytes(), **options)
        for check in checks:
            own = getattr(comparison, check, None)
            yield from own() if own else comparison.against(check)
    except OpsapiError as error:
        yield Finding("opsapi", False, str(error))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--backends", nargs="+", default=("numpy", "cpu"))
    parser.add_argument("--noise", type=int, default=2, help="samples of noise")
    parser.add_argument("--pictures", type=int, default=2, help="the most photos")
    options = vars(parser.parse_args())
    found = (
        sorted([*path.glob("*.tflite"), *path.glob("*.onnx")]) or [path]
        for path in options.pop("paths")
    )
    failures = 0
    for path in chain(*found):
        print(path.name)
        for check, passed, detail in findings(path, **options):
            print(f"  {VERDICTS[passed]:8}{check:28}{detail}", flush=True)
            failures += passed is False
    print(f"{failures} checks failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
