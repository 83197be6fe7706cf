"""Running trials in a child process, under caps of memory and time."""

import faulthandler
import multiprocessing
import resource
import signal
import time
import traceback
from typing import NamedTuple

MOST_BYTES, MOST_SECONDS = 8 * 2**30, 20
WAITING = 10
"""Time is that of the processor. A child that waits this many times as long hangs."""


class Report(NamedTuple):
    number: int
    reader: str
    backend: str
    outcome: str
    """ "result" or "refused"; or a fault: "exception", "hang" or "crash"."""
    seconds: float
    trace: str = ""


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))


def reports(numbers, make, seconds, log):
    """Yield a report of each ``make(number)``. A child that dies is replaced."""
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(numbers):
        ours, theirs = context.Pipe(duplex=False)
        arguments = numbers[done:], make, seconds, log, theirs
        child = context.Process(target=_work, args=arguments, daemon=True)
        child.start()
        theirs.close()
        for report in _received(ours, child, seconds, log):
            done += 1
            yield report


def _received(pipe, child, seconds, log):
    started = None
    while pipe.poll(seconds * WAITING):
        try:
            report = pipe.recv()
        except EOFError:
            break
        started = None if report.outcome else report
        if report.outcome:
            yield report
    else:
        child.kill()
    child.join()
    if started:
        late = -child.exitcode in (signal.SIGPROF, signal.SIGKILL)
        yield started._replace(
            outcome="hang" if late else "crash", trace=log.read_text()
        )
    elif child.exitcode:
        raise RuntimeError("the fuzzer itself has failed")


def _work(numbers, make, seconds, log, pipe):
    cap_memory()
    with log.open("w") as file:
        faulthandler.enable(file)
        faulthandler.register(signal.SIGPROF, file, chain=True)
        for number in numbers:
            trial = make(number)
            report = Report(number, trial.reader, trial.backend, "", seconds)
            pipe.send(report)
            start = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, seconds)
            try:
                report = report._replace(outcome=trial.outcome())
            except Exception:
                report = report._replace(
                    outcome="exception", trace=traceback.format_exc()
                )
            signal.setitimer(signal.ITIMER_PROF, 0)
            pipe.send(report._replace(seconds=time.process_time() - start))
