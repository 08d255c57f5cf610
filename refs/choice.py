"""Choosing the next token from its logits, by sorting."""

from typing import Any

import torch
from torch import Tensor


def choose_tokens(logits: Tensor, noise: Tensor | None, sampling: Any) -> Tensor:
    if noise is None:
        return logits.argmax(-1)
    scores = logits / sampling.temperature
    ordered = scores.sort(descending=True).values
    if sampling.top_k:
        least = ordered[:, : sampling.top_k][:, -1:]
        ordered = ordered.where(ordered >= least, -torch.inf)
    probabilities = ordered.softmax(-1)
    is_kept = probabilities >= sampling.min_p * probabilities[:, :1]
    if sampling.top_p < 1:
        is_kept[:, 1:] &= probabilities.cumsum(-1)[:, :-1] < sampling.top_p
    floor = ordered.where(is_kept & (probabilities > 0), torch.inf).amin(-1, keepdim=True)
    return torch.where(scores >= floor, scores.softmax(-1) / noise, -1).argmax(-1)
