"""examples/graph_decode.py."""

import pytest
import torch

from examples.graph_decode import decode
from tests.support import ROOT, python


def assert_each_step_matches(steps, sequences_in_each, tolerance):
    steps = list(steps)
    assert [len(ours) for ours, _ in steps] == sequences_in_each
    for ours, theirs in steps:
        torch.testing.assert_close(ours.float(), theirs, rtol=tolerance, atol=tolerance)


def test_steps_cross_a_page_and_go_on_after_a_sequence_has_filled_its_last(device):
    torch.manual_seed(0)
    steps = decode([15, 0, 31], [2, 3, 1], torch.float32, device.type)
    assert_each_step_matches(steps, [3, 2, 1], 1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)])
def test_a_long_ragged_batch_is_captured_once(dtype, tolerance, monkeypatch):
    torch.manual_seed(0)
    replayed, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replayed.append(g) or replay(g))
    steps = decode([4090, 0, 15, 300, 1], [40, 40, 3, 20, 0], dtype)
    assert_each_step_matches(steps, [4] * 3 + [3] * 17 + [2] * 20, tolerance)
    assert replayed == replayed[:1] * 40


@pytest.mark.gpu
def test_it_runs_as_a_script():
    done = python(ROOT / "examples/graph_decode.py", cwd=ROOT)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 20), done.stderr
