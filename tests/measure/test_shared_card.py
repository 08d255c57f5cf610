"""Another process on the card must not make a case look faster than it is."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from kernelgate.measure.timing import graph
from kernelgate.records import requests
from tests.measure.simulated_graphs import simulated_graphs
from tests.measure.support import result_of
from tests.measure.test_methods import negating

NEIGHBOUR = """
import sys, time, torch
x, pause = torch.zeros(1024, device="cuda"), float(sys.argv[1])
print(x.add_(1).sum().item(), flush=True)
while True:
    x.add_(1)
    if pause:
        time.sleep(pause)
"""


@contextmanager
def neighbour(pause):
    command = [sys.executable, "-c", NEIGHBOUR, str(pause)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield
        finally:
            process.kill()


@pytest.mark.parametrize(("is_settled", "times"), [(True, [1, 2, 3]), (False, [5, 7, 9])])
def test_rounds_that_lost_the_drivers_state_are_taken_again(is_settled, times):
    with simulated_graphs():
        graph.process_canary().is_settled.return_value = is_settled
        rounds = graph._rounds(iter(range(1, 10)).__next__, graph.Effort(0, 3, 0), False)
        assert (rounds, graph.settle_driver.call_count) == (times, 1 if is_settled else 4)


@pytest.mark.gpu
@pytest.mark.alone
@pytest.mark.parametrize("pause", [0.05, 0.01, 0.002, 0])
def test_a_time_beside_another_process_is_true_or_marked(device, pause):
    def measured():
        return result_of(negating(4096), device, requests.WITHOUT_PEERS)

    alone = measured()
    with neighbour(pause):
        beside = [measured() for _ in range(5)]
    true = [one.time.median_us for one in beside if not one.shared_card]
    assert not alone.shared_card
    assert true == pytest.approx([alone.time.median_us] * len(true), rel=0.04)
    if pause != 0.002:  # which is near the border between the two
        assert len(true) == (5 if pause else 0)
