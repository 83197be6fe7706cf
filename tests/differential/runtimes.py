"""The real runtimes, each in a child process, since they abort on some inputs."""

import atexit
import os
import pickle
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

PACKAGES = {
    "litert": "ai_edge_litert",
    "xnnpack": "ai_edge_litert",
    "tflm": "tflite_micro",
}


class Refused(Exception):
    """The runtime has no kernel for the model, or rejects it."""


class Aborted(Exception):
    """The runtime's process died."""


def missing(runtime):
    absent = [p for p in {PACKAGES[runtime], "ai_edge_litert"} if not find_spec(p)]
    return f"{absent[0]} is not installed" if absent else None


@cache
def _child(package):
    streams = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    child = subprocess.Popen([sys.executable, __file__], **streams)
    atexit.register(child.communicate)
    return child


def ask(runtime, model, inputs, outputs):
    """Return the ``outputs`` arrays that a model gives for these inputs."""
    child = _child(PACKAGES[runtime])
    pickle.dump((runtime, model, inputs, outputs), child.stdin)
    child.stdin.flush()
    try:
        answer = pickle.load(child.stdout)
    except EOFError:
        _child.cache_clear()
        raise Aborted(f"{runtime} died with status {child.wait()}") from None
    if isinstance(answer, str):
        raise Refused(f"{runtime}: {answer}")
    return answer


def _run(runtime, model, inputs, outputs):
    if runtime == "tflm":
        from tflite_micro import runtime as micro

        interpreter = micro.Interpreter.from_bytes(model, arena_size=1 << 24)
        for position, x in enumerate(inputs):
            interpreter.set_input(x, position)
        interpreter.invoke()
        return [interpreter.get_output(k).copy() for k in range(outputs)]

    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = (
        OpResolverType.BUILTIN_REF if runtime == "litert" else OpResolverType.AUTO
    )
    interpreter = Interpreter(
        model_content=model, num_threads=1, experimental_op_resolver_type=resolver
    )
    interpreter.allocate_tensors()
    for detail, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], x)
    interpreter.invoke()
    return [
        interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()
    ]


def _serve():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # The runtimes print.
    while sys.stdin.buffer.peek(1):
        question = pickle.load(sys.stdin.buffer)
        try:
            answer = _run(*question)
        except (RuntimeError, ValueError) as error:
            answer = str(error)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
