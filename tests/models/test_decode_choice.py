"""Tokens that are chosen inside the step are those of `generate`."""

import pytest
import torch

from kernelgate import models
from kernelgate.models.generation import step
from tests.models.support import language_model, prompts


@pytest.fixture
def choices(monkeypatch):
    made, choose = [], step.choose_tokens
    monkeypatch.setattr(step, "choose_tokens", lambda *given: made.append(1) or choose(*given))
    return made


def replies(model, device, **options):
    """Each with a number that is drawn after it."""
    results = []
    for loop in ({"custom_generate": models.decode}, {}):
        torch.manual_seed(3)
        ids = model.generate(**prompts(device) | {"max_new_tokens": 4} | options | loop)
        results.append((ids.tolist(), torch.rand(1, device=device).item()))
    return results


@pytest.mark.parametrize(
    ("options", "is_inside"),
    [
        ({"do_sample": False}, True),
        ({"temperature": 1.7, "top_k": 20, "top_p": 0.9, "min_p": 0.05}, True),
        ({"top_k": None}, True),
        ({"repetition_penalty": 1.5}, False),
        ({"typical_p": 0.5}, False),
    ],
    ids=repr,
)
def test_a_seed_gives_generates_tokens(options, is_inside, choices, device):
    ours, theirs = replies(language_model("Llama", device), device, **{"do_sample": True} | options)
    assert ours == theirs
    assert bool(choices) == is_inside


def test_a_reply_that_ends_early_draws_no_more_numbers_than_generate(device):
    model, options = language_model("Llama", device), {"do_sample": True, "top_k": None}
    ids, _ = replies(model, device, **options)[1]
    ends = [ids[0][-4], ids[1][-2]]
    ours, theirs = replies(model, device, **options, eos_token_id=ends, max_new_tokens=9)
    assert ours == theirs
    assert ours[0][0][7:] == [ends[0], 0, 0]


def test_a_kept_step_follows_each_calls_settings(device):
    model = language_model("Gemma 2", device)
    for options in ({"do_sample": True, "top_k": 9}, {"do_sample": True, "top_k": 2}, {}):
        ours, theirs = replies(model, device, **options, max_new_tokens=3)
        assert ours == theirs


def test_logits_that_turn_to_nan_are_an_error(device):
    model = language_model("Llama", device)
    inputs = {name: x[:1] for name, x in prompts(device).items()}

    def spoil(ids, scores, **_):
        if ids.shape[1] == 9:
            model.lm_head.weight.data[5] = torch.nan
        return torch.zeros(1, dtype=torch.bool, device=device)

    with pytest.raises(RuntimeError, match="NaN"):
        model.generate(
            **inputs, max_new_tokens=6, do_sample=True, top_k=None,
            stopping_criteria=[spoil], custom_generate=models.decode,
        )  # fmt: skip
