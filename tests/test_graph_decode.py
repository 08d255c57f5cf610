"""examples/graph_decode.py."""

import pytest
import torch

from examples.graph_decode import decode
from tests.support import ROOT, python


def drafts_in_each(steps, tolerance):
    """Even in fp32, the two now and then round a key to different neighbours in FP8."""
    steps = list(steps)
    for ours, theirs in steps:
        torch.testing.assert_close(ours.float(), theirs, rtol=tolerance, atol=tolerance)
    return [len(ours) for ours, _ in steps]


def test_drafts_cross_a_page_and_go_on_after_a_sequence_has_filled_its_last(device):
    torch.manual_seed(0)
    counts = drafts_in_each(decode([14, 0, 31], [6, 3, 1], torch.float32, device.type), 2e-2)
    assert counts[0] == 4 + 3 + 1
    assert sum(counts) > 6 + 3 + 1, "no draft was rejected"


@pytest.mark.gpu
def test_a_long_ragged_batch_is_captured_once(monkeypatch):
    torch.manual_seed(0)
    replayed, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replayed.append(g) or replay(g))
    counts = drafts_in_each(decode([4090, 0, 15, 300, 1], [40, 40, 3, 20, 0], torch.bfloat16), 3e-2)
    assert len(counts) >= 10
    assert replayed == replayed[:1] * len(counts)


@pytest.mark.gpu
def test_it_runs_as_a_script():
    done = python(ROOT / "examples/graph_decode.py", cwd=ROOT)
    assert (done.returncode, "step  1: 15 draft tokens" in done.stdout) == (0, True), done.stderr
