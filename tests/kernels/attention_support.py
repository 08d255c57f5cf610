import pytest
import torch

from kernelgate import kernels, refs
from kernelgate.kernels.attention.details import launch, schedule, shapes
from kernelgate.kernels.runtime.replay.entry import forget_replays
from kernelgate.suite.attention import LSE_TOLERANCE, O_TOLERANCES


def split_into(monkeypatch, shares):
    """Split however few keys there are, as a card with room for so many shares would."""

    def schedule_for(problem, card):
        if shares == 1:
            return schedule.schedule_for(problem._replace(most_keys=0), card)
        for multiprocessors in range(1, 10_000):
            found = schedule.schedule_for(problem, card._replace(multiprocessors=multiprocessors))
            if found.shares >= shares:
                break
        return found

    monkeypatch.setattr(shapes, "_UNSPLIT_BYTES", 0)
    monkeypatch.setattr(launch, "schedule_for", schedule_for)
    without_hopper_kernel(monkeypatch)


def without_hopper_kernel(monkeypatch):
    monkeypatch.setattr(launch, "hopper_schedule_for", lambda problem, card: None)
    forget_replays()


def lengths(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def as_v(values, dense):
    """(B, Hkv, N, D) as `fmha_multihead_decode_raw` takes it."""
    return values.transpose(2, 3).contiguous() if dense else values.transpose(2, 3)


both_layouts_of_v = pytest.mark.parametrize("dense_v", [False, True], ids=["v-view", "v-dense"])


def assert_matches_reference(arguments):
    """Gives the kernel's results."""
    name = "decode_attention" if "seq_lens" in arguments else "fmha_multihead_decode_raw"
    results = getattr(kernels, name)(**arguments)
    expected = getattr(refs, name)(**{key: v for key, v in arguments.items() if key != "out"})
    tolerances = O_TOLERANCES[arguments["q"].dtype], LSE_TOLERANCE
    for ours, theirs, tolerance in zip(results, expected, tolerances, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=tolerance.rtol, atol=tolerance.atol)
    return results
