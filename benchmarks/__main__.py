"""Run benchmark suites, and print their tables in Markdown."""

import argparse
import importlib
import os
import platform
import re
from pathlib import Path

SUITES = {
    "models": "whole models, beside their own runtime and OpenVINO",
    "loading": "loading a model, its memory, and batches",
    "batches": "stacked samples through fully connected layers, beside LiteRT",
    "founding": "8-bit workloads and jit chains, beside torch, LiteRT and ONNX Runtime",
    "operators": "every operator, beside the fastest peer that has it",
    "bandwidth": "float32 workloads, beside np.copyto",
    "overhead": "the cost of a call, and of compiling",
    "eager": "each eager backend, beside the compiled one",
    "gpu": "large workloads on the card, beside a copy",
    "gpu_models": "whole models on the card, beside torch.compile and their ceilings",
    "gpu_operators": "every operator on the card, beside a copy",
}


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    names = (
        re.findall("model name.*: (.*)", cpuinfo.read_text())
        if cpuinfo.exists()
        else []
    )
    return names[0] if names else platform.processor()


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog="\n".join(f"{name:14} {about}" for name, about in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help="default: all but those for a GPU"
    )
    parser.add_argument("--threads", type=int, default=1, help="for every contender")
    parser.add_argument("--only", default="", metavar="REGEX", help="cases to run")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is called {', '.join(unknown)}")
    os.environ["OPSAPI_CACHE_DIR"] = ""
    target = os.environ.get("OPSAPI_CPU_TARGET", "host")
    print(f"{processor()}, target {target}, {options.threads} thread(s)")
    for name in options.suites or [
        name for name in SUITES if not name.startswith("gpu")
    ]:
        print(f"\n## {SUITES[name]}\n", flush=True)
        importlib.import_module(f"benchmarks.{name}").run(options.threads, options.only)


main()
