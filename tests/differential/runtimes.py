"""The real runtimes, each in a child process, since they abort on some inputs."""

import atexit
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

RESOLVERS = {
    "litert": "BUILTIN_REF",
    "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "xnnpack": "AUTO",
}
PACKAGES = dict.fromkeys(RESOLVERS, "ai_edge_litert") | {"tflm": "tflite_micro"}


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
    return _in_child(runtime, model, [inputs], range(outputs), (), None)[0][0]


def trace(runtime, model, calls, outputs, tensors=(), signature=None):
    """Run a model on each list of inputs in turn, from its initial state.

    For each call, return the outputs at these positions and a dict of those tensors
    that have a value. With a signature, inputs are a dict, and outputs go by name.
    """
    return _in_child(runtime, model, calls, outputs, tensors, signature)


def _in_child(runtime, *question):
    from opsapi.testing import require  # The child, which runs this file, needs none.

    require(runtime, missing(runtime))
    child = _child(PACKAGES[runtime])
    pickle.dump((runtime, *question), child.stdin)
    child.stdin.flush()
    try:
        answer = pickle.load(child.stdout)
    except EOFError:
        _child.cache_clear()
        raise Aborted(f"{runtime} died with status {child.wait()}") from None
    if isinstance(answer, str):
        raise Refused(f"{runtime}: {answer}")
    return answer


def _run_micro(model, calls, outputs, tensors):
    from tflite_micro import runtime as micro

    configs = micro.InterpreterConfig
    config = configs.kPreserveAllTensors if tensors else configs.kAllocationRecording
    interpreter = micro.Interpreter.from_bytes(
        model, arena_size=1 << (27 if tensors else 24), intrepreter_config=config
    )
    for inputs in calls:
        for position, x in enumerate(inputs):
            interpreter.set_input(x, position)
        interpreter.invoke()
        yield (
            [interpreter.get_output(k).copy() for k in outputs],
            {k: interpreter.GetTensor(k, 0)["tensor_data"].copy() for k in tensors},
        )


def _run_litert(runtime, model, calls, outputs, tensors, signature):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=model,
        num_threads=1,
        experimental_op_resolver_type=OpResolverType[RESOLVERS[runtime]],
        experimental_preserve_all_tensors=bool(tensors),
    )
    for inputs in calls:
        if signature is not None:
            results = interpreter.get_signature_runner(signature)(**inputs)
            yield [results[name] for name in outputs], {}
            continue
        _invoke(interpreter, inputs)
        details, found = interpreter.get_output_details(), {}
        for index in tensors:
            with suppress(ValueError):  # It is empty, or a resource.
                found[index] = interpreter.get_tensor(index)
        yield [interpreter.get_tensor(details[k]["index"]) for k in outputs], found


def _invoke(interpreter, inputs):
    pairs = list(zip(interpreter.get_input_details(), inputs, strict=True))
    for detail, x in pairs:
        if tuple(detail["shape"]) != x.shape:
            interpreter.resize_tensor_input(detail["index"], x.shape)
    interpreter.allocate_tensors()
    for detail, x in pairs:
        interpreter.set_tensor(detail["index"], x)
    interpreter.invoke()


def _run(runtime, model, calls, outputs, tensors, signature):
    if runtime == "tflm":
        return list(_run_micro(model, calls, outputs, tensors))
    return list(_run_litert(runtime, model, calls, outputs, tensors, signature))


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
