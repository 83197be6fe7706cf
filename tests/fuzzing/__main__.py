"""Load and run mutated files, and count how each ends."""

import argparse
import gc
import json
import os
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm import tqdm

from fuzzing import caps, seeds, trials

GOOD = ("result", "refused")


def _options():
    parser = argparse.ArgumentParser(prog="python -m fuzzing", description=__doc__)
    add = parser.add_argument
    add("--count", type=int, default=100_000)
    add("--start", type=int, default=0, help="the number of the first trial")
    add("--only", type=int, nargs="+", help="repeat these trials")
    add("--readers", nargs="+", choices=trials.SHARES, default=list(trials.SHARES))
    add("--seconds", type=float, default=caps.MOST_SECONDS, help="the cap of a trial")
    add("--models", type=Path, default=Path("../shared/models"), help="real ones")
    add("--folder", type=Path, default=Path(".fuzz"), help="for seeds and reports")
    return parser.parse_args()


def _summary(reports):
    counts = Counter((r.reader, r.backend, r.outcome) for r in reports)
    for pair in sorted({key[:2] for key in counts}):
        ends = (
            f"{n:,} {key[2]}" for key, n in sorted(counts.items()) if key[:2] == pair
        )
        print(f"{' on '.join(pair)}: {', '.join(ends)}")
    slowest = max(reports, key=lambda report: report.seconds)
    faults = sum(report.outcome not in GOOD for report in reports)
    print(
        f"{len(reports):,} trials, {faults} faults; the slowest, {slowest.number}, "
        f"took {slowest.seconds:.1f} s"
    )
    return faults


def main():
    options, reports = _options(), []
    folder = options.folder
    folder.mkdir(exist_ok=True)
    numbers = options.only or range(options.start, options.start + options.count)
    with (
        TemporaryDirectory() as scratch,
        (folder / "reports.jsonl").open("w", 1) as file,
    ):
        os.environ["OPSAPI_CACHE_DIR"] = scratch
        sound = seeds.gathered(folder, options.models)
        gc.freeze()  # Or each collection would go through all the seeds.
        make = partial(
            trials.trial, seeds=sound, folder=folder, readers=options.readers
        )
        found = caps.reports(numbers, make, options.seconds, folder / "stack.txt")
        for report in tqdm(found, total=len(numbers), disable=None):
            reports.append(report)
            print(json.dumps(report._asdict()), file=file)
            if report.outcome not in GOOD:
                tqdm.write(f"trial {report.number}: {report.outcome}\n{report.trace}")
    return bool(_summary(reports))


if __name__ == "__main__":
    sys.exit(main())
