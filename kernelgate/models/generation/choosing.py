"""Which choices of a token a graph can make, and the random numbers for them."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.kernels.choice.functions import Sampling


class Choice(NamedTuple):
    samples: bool
    sampling: Sampling


def choice_for(processors: Any, samples: bool) -> Choice | None:
    """`None` unless our kernels do all that these processors do, in their order."""
    from transformers import generation

    names = "Temperature", "TopK", "TopP", "MinP"
    left, settings = list(processors), {}
    for name, field in zip(names, Sampling._fields, strict=True):
        if samples and left and type(left[0]) is getattr(generation, f"{name}LogitsWarper"):
            given = vars(left.pop(0))
            if (
                given.get("min_tokens_to_keep", 1) > 1
                or given.get("filter_value", -math.inf) > -math.inf
            ):
                return None
            settings[field] = given[field]
    return None if left else Choice(bool(samples), Sampling(**settings))


class Noise:
    """The numbers that `torch.multinomial` would draw, so that a seed gives `generate`'s tokens."""

    def __init__(self, logits: Tensor) -> None:
        self.values = torch.empty_like(logits)
        device, generators = logits.device, torch.cuda.default_generators
        self._generator = generators[device.index] if logits.is_cuda else torch.default_generator

    def draw(self) -> None:
        self._before = self._generator.get_state()
        self.values.exponential_()
        self._after = self._generator.get_state()

    def take_back(self) -> None:
        """Undo the last draw, which no token used, unless somebody else has drawn since."""
        if torch.equal(self._generator.get_state(), self._after):
            self._generator.set_state(self._before)
