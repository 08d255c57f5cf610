"""Processes that share a card prepare together, and time alone."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import torch

from kernelgate.card_lock import CardLock, Use, sharing_the_card
from kernelgate.measure.timing import turns
from kernelgate.measure.timing.compiled_peer import compiled_peer


def double(x):
    return 2 * x


def test_one_that_times_never_meets_another_on_the_card(tmp_path):
    uses, met = {}, set()

    def work(number):
        with closing(CardLock(tmp_path)) as lock:
            for use in random.Random(number).choices(list(Use), k=60):
                lock.switch_to(use)
                uses[number] = use
                time.sleep(0.001)
                met.update((use, x) for other, x in uses.copy().items() if other != number)
                del uses[number]

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(work, range(5)))
    assert {pair for pair in met if Use.NONE not in pair} == {(Use.SHARED, Use.SHARED)}


def test_those_that_wait_to_time_go_before_one_that_would_prepare(tmp_path):
    order = []

    def take(use):
        with closing(CardLock(tmp_path)) as lock:
            lock.switch_to(use)
            order.append(use)

    threads = [threading.Thread(target=take, args=[use]) for use in (Use.ALONE, Use.SHARED)]
    with sharing_the_card(tmp_path):
        for thread in threads:
            thread.start()
            thread.join(0.5)
    for thread in threads:
        thread.join()
    assert order == [Use.ALONE, Use.SHARED]


@pytest.fixture
def switches(tmp_path, monkeypatch):
    turns.join(tmp_path)
    steps, switch_to = [], CardLock.switch_to
    monkeypatch.setattr(CardLock, "switch_to", lambda *x: steps.append(x[1]) or switch_to(*x))
    yield steps
    turns.leave()


def compile_with(steps, while_compiling=lambda: None, while_running=lambda: None):
    def backend(graph, examples):
        while_compiling()
        steps.append("compiled")
        return lambda *inputs: while_running() or steps.append("ran") or graph(*inputs)

    compiled_peer(double, {"x": torch.zeros(2)}, backend)


def test_a_peer_is_compiled_while_others_have_the_card(switches):
    compile_with(switches)
    assert switches == [Use.NONE, "compiled", Use.SHARED, "ran"]


def test_inductor_times_alone_and_gives_the_card_back_to_compile(switches, monkeypatch):
    from torch._inductor.runtime.benchmarking import benchmarker

    monkeypatch.setattr(type(benchmarker), "benchmark_gpu", lambda _: switches.append("timed"))
    compile_with(switches, while_compiling=lambda: benchmarker.benchmark_gpu())
    assert switches == [Use.NONE, Use.ALONE, "timed", Use.NONE, "compiled", Use.SHARED, "ran"]


def test_an_autotuner_chooses_alone(switches, monkeypatch):
    monkeypatch.setattr(torch.cuda.Event, "record", lambda _: switches.append("timed"))
    compile_with(switches, while_running=lambda: torch.cuda.Event.record(None))
    assert switches[2:] == [Use.SHARED, Use.ALONE, "timed", "ran", Use.SHARED]


def test_a_peer_that_fails_to_compile_leaves_the_card_shared(switches):
    with pytest.raises(Exception, match="ZeroDivisionError"):
        compile_with(switches, while_compiling=lambda: 1 / 0)
    assert switches == [Use.NONE, Use.SHARED]
