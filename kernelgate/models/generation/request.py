"""What the model would be given for the reply's first step, by its own rules."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelgate.models import internals
from kernelgate.models.generation import their_cache
from kernelgate.models.generation.refusals import Refusal


@dataclass(frozen=True)
class Request:
    own_inputs: dict[str, Any]  # of the model's forward, with transformers' cache
    inputs: dict[str, Any]  # the same without the cache and the mask
    is_token: Tensor  # (batch, length so far), and false for padding
    has_padding: bool
    has_gaps: bool = False  # some padding is not on the left
    has_own_positions: bool = False  # some position is negative, or past the tokens so far
    is_fp8: bool = False

    @property
    def cache(self) -> Any:
        return internals.cache_in(self.own_inputs)

    @property
    def kind(self) -> object:
        """A step that was made and checked for one request serves those of the same kind."""
        inputs = {
            name: (value.shape, value.dtype) if isinstance(value, Tensor) else repr(value)
            for name, value in self.inputs.items()
        }
        return (
            inputs,
            their_cache.layout_of(self.cache),
            self.has_padding,
            self.has_gaps,
            self.has_own_positions,
            self.is_fp8,
        )


def request_for(
    model: Any, ids: Tensor, arguments: dict[str, Any], steps: int, is_fp8: bool
) -> Request:
    """`ids` end in the reply's first token, and up to `steps` more steps follow."""
    own = model.prepare_inputs_for_generation(ids, next_sequence_length=1, **arguments)
    own = {name: value for name, value in own.items() if name != "return_dict"}
    cache = internals.cache_in(own)
    their_cache.check_cache(internals.cache_in(arguments), model)
    longest = ids[:, -1:].expand(-1, ids.shape[1] + steps)
    last = model.prepare_inputs_for_generation(longest, next_sequence_length=1, **arguments)
    for given in own, last:
        tokens = given.get("input_ids")
        if internals.cache_in(given) is None or tokens is None or tokens.shape[1] != 1:
            raise Refusal("its cache, which it would drop in a reply this long").of(model)
    left_out = "attention_mask", internals.cache_name_in(own)
    inputs = {name: x for name, x in own.items() if name not in left_out and x is not None}
    is_token = _tokens_so_far(own.get("attention_mask"), cache, inputs["input_ids"])
    positions = inputs.get("position_ids", inputs["input_ids"][:0])
    is_unusual = (
        ~is_token,
        is_token.long().diff() < 0,
        (positions < 0) | (positions > is_token.shape[1]),
    )
    has_padding, has_gaps, has_own_positions = torch.stack([x.any() for x in is_unusual]).tolist()
    return Request(own, inputs, is_token, has_padding, has_gaps, has_own_positions, is_fp8)


def _tokens_so_far(mask: object, cache: Any, tokens: Tensor) -> Tensor:
    lengths = {layer.get_seq_length() for layer in cache.layers if their_cache.has_keys(layer)}
    if len(lengths) > 1:
        raise Refusal("a cache whose layers differ in length")
    if mask is None or not lengths:
        return tokens.new_ones(len(tokens), max(lengths, default=1), dtype=torch.bool)
    if not isinstance(mask, Tensor) or mask.shape != (len(tokens), lengths.pop() + 1):
        raise Refusal("an attention mask that is not one value for each token")
    return mask[:, :-1].to(tokens.device, torch.bool)
