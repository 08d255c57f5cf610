"""Choosing tokens, against a reference that sorts."""

import pytest
import torch

from kernelgate.kernels.choice.functions import Sampling, choose_tokens
from kernelgate.refs import choice as refs

SETTINGS = [
    Sampling(),
    Sampling(temperature=0.6, top_k=20, top_p=0.95),
    Sampling(top_k=1),
    Sampling(top_k=4000, temperature=3),
    Sampling(top_k=10**6, top_p=0.5),
    Sampling(top_p=0.0),
    Sampling(temperature=2.0, min_p=0.2),
]


def drawn(device, sequences, tokens):
    generator = torch.Generator().manual_seed(tokens)
    logits = torch.randn(sequences, tokens, generator=generator)
    noise = torch.empty(sequences, tokens).exponential_(generator=generator)
    return logits.to(device), noise.to(device)


@pytest.mark.parametrize("sampling", SETTINGS, ids=repr)
def test_it_chooses_as_a_sort_does(sampling, device):
    logits, noise = drawn(device, *((16, 151936) if device.type == "cuda" else (2, 4500)))
    logits[0] -= 50
    logits[1, ::3] = -torch.inf
    expected = refs.choose_tokens(logits.double(), noise.double(), sampling)
    assert choose_tokens(logits, noise, sampling).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("sampling", "kept"),
    [
        (Sampling(top_k=2), 2),
        (Sampling(top_k=3), 4),  # the third ties with the fourth
        (Sampling(top_p=0.39), 1),
        (Sampling(top_p=0.41), 2),
        (Sampling(top_k=2, top_p=0.57), 1),  # of what top-k has left, the first has 57.1%
        (Sampling(min_p=0.7), 2),
        (Sampling(min_p=0.1), 5),
    ],
    ids=repr,
)
def test_the_last_token_that_is_kept(sampling, kept, device):
    logits = torch.tensor([[0.4, 0.3, 0.11, 0.11, 0.05, 0.03]], device=device).log()
    favouring_the_last = 100.0 ** -torch.arange(6, device=device)[None]
    assert choose_tokens(logits, favouring_the_last, sampling).item() == kept - 1


def test_greedy_takes_the_first_of_equals_and_nan_as_argmax_does(device):
    logits, _ = drawn(device, 3, 9000)
    logits[0, [5000, 5001, 8999]], logits[1, 7000], logits[2] = 9.0, torch.nan, -torch.inf
    assert choose_tokens(logits, None, Sampling()).tolist() == [5000, 7000, 0]


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_row_without_probabilities_gives_no_token(value, device):
    logits, noise = drawn(device, 2, 50)
    logits[0, : 50 if value < 0 else 1] = value
    tokens = choose_tokens(logits, noise, Sampling(top_k=5))
    assert (tokens >= 0).tolist() == [False, True]
