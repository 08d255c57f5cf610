"""The launches of one choice."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common.integers import ceil_div, next_power_of_2
from ..runtime.hardware import hardware_for
from ..runtime.launch import launch
from .kernels import DIGIT_BITS, DIGITS, Search, find_best, narrow_floor, pick_token

_BLOCK = 1024
_SHIFTS = range(32 - DIGIT_BITS.value, -1, -DIGIT_BITS.value)


class Sampling(NamedTuple):
    """They act in this order. Tokens that tie with the last one kept are kept too."""

    temperature: float = 1.0
    top_k: int = 0  # 0 for all
    top_p: float = 1.0
    min_p: float = 0.0


def choose_tokens(logits: Tensor, noise: Tensor | None, sampling: Sampling) -> Tensor:
    """Give each row's best token, or with exponential `noise` of the same shape, a sampled one.

    Both are dense and fp32. A row that cannot be sampled from, as one with NaN, gives -1.
    """
    (sequences, tokens), device = logits.shape, logits.device
    hardware = hardware_for("logits", logits)
    block = min(_BLOCK, next_power_of_2(tokens))
    programs = sequences * ceil_div(tokens, block)
    sizes = {"TOKENS": tokens, "BLOCK": block, "num_warps": 1, **hardware.overlapping()}
    scores = {"logits": logits, "temperature": float(sampling.temperature), **sizes}
    places = logits.new_empty(programs, dtype=torch.int32)

    def best_of_blocks(**more: Any) -> Tensor:
        best = logits.new_empty(programs)
        unused = dict.fromkeys(("noise", "tops", "by_count", "by_mass", "min_p", "sums", "SUMS"))
        launch(find_best, programs, device, **scores, **unused | more, best=best, places=places)
        return best

    def search(all_sums: Tensor, **goal: Any) -> Search | None:
        given, last = dict.fromkeys(("tops", "by_count", "count", "mass")) | goal | scores, None
        for shift, sums in zip(_SHIFTS, all_sums, strict=True):
            found = Search(sums, places.new_empty(sequences))
            launch(narrow_floor, programs, device, **given, last=last, shift=shift, found=found)
            last = found
        return last

    if noise is None:
        best = best_of_blocks()
    else:
        _, top_k, top_p, min_p = sampling
        sums = places.new_empty((2, len(_SHIFTS), sequences, DIGITS.value), dtype=torch.int64)
        tops = best_of_blocks(sums=sums, SUMS=2 * len(_SHIFTS) * DIGITS.value)
        by_count = search(sums[0], count=top_k) if 0 < top_k < tokens else None
        of_mass = {"tops": tops, "by_count": by_count, "mass": float(top_p)}
        by_mass = search(sums[1], **of_mass) if top_p < 1 else None
        kept = {"by_count": by_count, "by_mass": by_mass, "min_p": float(min_p)}
        best = best_of_blocks(noise=noise, tops=tops, **kept)
    chosen = logits.new_empty(sequences, dtype=torch.int64)
    found = {"best": best, "places": places, "tokens": chosen, "SAMPLES": noise is not None}
    launch(pick_token, sequences, device, **found, **sizes)
    return chosen
