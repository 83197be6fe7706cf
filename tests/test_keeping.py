"""What is slow to make is made once, and what is no longer needed is freed."""

import gc
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import python
from network.nets import ADD, classifier, floats, positives, source

import opsapi
from opsapi import Model, Network, _jit
from opsapi.backends import EagerBackend
from opsapi.keeping import Kept
from opsapi.network import garbage


def test_those_used_last_are_kept():
    kept, made = Kept(2), []
    for key in "abacab":
        assert kept.get(key, lambda key=key: made.append(key) or key) == key
    assert (made, len(kept)) == (list("abcb"), 2)


def test_a_failure_is_not_kept():
    kept = Kept()
    with pytest.raises(ZeroDivisionError):
        kept.get("a", lambda: 1 / 0)
    assert kept.get("a", lambda: 1) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_makes_what_its_parent_is_still_making():
    kept, begun, ended = Kept(), threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(kept.get, "a", lambda: begun.set() or ended.wait())
        begun.wait()
        if not (child := os.fork()):
            os._exit(kept.get("a", lambda: 7))
        ended.set()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_a_fork_waits_for_the_imports_of_a_first_load():
    code = """
import os, signal, sys, threading, time, numpy as np, opsapi
def run():
    opsapi.load("examples/digits/int8.tflite").execute(np.zeros((1, 8, 8, 1), "f4"))
sys.setswitchinterval(1e-5)
(first := threading.Thread(target=run)).start()
for module in "opsapi.formats.tflite", "opsapi.compiler.cpu":
    while module not in sys.modules and first.is_alive():
        time.sleep(1e-4)
    if not (child := os.fork()):
        signal.alarm(120)
        run()
        os._exit(0)
print([os.wait()[1] for _ in range(2)])
"""
    assert python(code).strip() == "[0, 0]"


def test_threads_that_meet_a_new_shape_build_and_prepare_it_once():
    seen = []

    class Slow(EagerBackend):
        def prepare(self, *task):
            seen.append("prepared")
            time.sleep(0.05)
            return super().prepare(*task)

    def build(net, x):
        seen.append(x.shape)
        time.sleep(0.05)
        return net.add(ADD, x, x)

    model = Model(source(build, ("float32", (2, None))), backend=Slow(name="slow"))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(model.execute, np.ones((8, 2, 5), "float32")))
    assert seen == [(2, 1), (2, 5), "prepared"]


def test_jit_keeps_few_kinds_of_call(monkeypatch):
    monkeypatch.setattr(_jit, "MOST_KEPT", 2)
    traced = []
    twice = opsapi.jit(lambda x: traced.append(x.shape[0]) or x + x)
    for length in 1, 2, 1, 3, 2:
        assert twice(np.ones(length)).tolist() == [2] * length
    assert traced == [1, 2, 3, 2]


@pytest.fixture
def idle_collector():
    usual = gc.get_threshold()
    gc.set_threshold(0)
    yield
    gc.set_threshold(*usual)


def test_dropped_models_do_not_pile_up(idle_collector, monkeypatch, tmp_path):
    Model(classifier()).save(path := tmp_path / "tiny.tflite")
    monkeypatch.setattr(garbage, "MOST_BYTES", 0)
    first = weakref.ref(opsapi.load(path, backend="numpy").network)
    opsapi.load(path, backend="numpy")
    assert first() is None


def test_a_deferred_node_keeps_no_array_of_a_call(idle_collector):
    net = Network()
    net.output(positives(net, net.input(floats(3))))
    model, x = Model(net, backend="numpy"), np.float32([1, -1, 2])
    assert model.execute(x)[0].tolist() == [1, 2]
    x = weakref.ref(x)
    assert x() is None
