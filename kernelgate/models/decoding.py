"""The loop that `generate` calls as its `custom_generate`."""

import sys
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from kernelgate.models.decodable import (
    cache_in,
    check_request,
    family_to_decode,
    fingerprint,
    left_padding,
)
from kernelgate.models.families import Family
from kernelgate.models.step import Step

_GRANULE = 1024  # tokens; the cache has room for a multiple of this

_kept_steps: weakref.WeakKeyDictionary[Any, tuple[object, Step]] = weakref.WeakKeyDictionary()


def decode(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    kv_cache_dtype: str = "auto",
    **model_kwargs: Any,
) -> Any:
    """For `model.generate(..., custom_generate=decode)`: each step is one CUDA graph.

    Args:
        kv_cache_dtype: "fp8", or "auto" for the model's own dtype. Give it to `generate`, which
            makes the other arguments.
    """
    # `generate` sends the prompt to its streamer, but hands a custom loop neither that nor these.
    caller = sys._getframe(1).f_locals
    streamer = caller.get("streamer")
    try:
        if kv_cache_dtype not in ("auto", "fp8"):
            raise ValueError(f"kv_cache_dtype: expected 'auto' or 'fp8', got {kv_cache_dtype!r}")
        family = family_to_decode(model)
        check_request(generation_config, model_kwargs, caller)
        loop = _Loop(input_ids, logits_processor, stopping_criteria, generation_config, streamer)
        # A graph and an event belong to the current device, which need not be the model's.
        with torch.cuda.device(model.device if model.device.type == "cuda" else -1):
            _prefill_and_run(model, family, loop, kv_cache_dtype == "fp8", model_kwargs)
        return loop.result()
    finally:
        if streamer is not None:
            streamer.end()  # after an error too, or its reader would wait for ever


def _prefill_and_run(
    model: Any, family: Family, loop: "_Loop", is_fp8: bool, inputs: dict[str, Any]
) -> None:
    padding = left_padding(inputs.get("attention_mask"), loop.ids).to(model.device)
    outputs = model._prefill(loop.ids, loop.config, inputs)
    cache, logits = cache_in(outputs), outputs.logits[:, -1]
    length, given = cache.get_seq_length(), inputs.get("position_ids")
    positions = length - padding if given is None else given[:, -1].to(padding.device) + 1
    windows = [getattr(layer, "sliding_window", None) for layer in cache.layers]
    with _step_for(model, family, windows, len(padding), is_fp8) as step:
        step.start(
            cache.layers, length, padding, _room_for(length + min(loop.steps_left, _GRANULE))
        )
        prompt_length = length
        while True:
            tokens = loop.choose(logits)
            # Before the host learns whether it is needed, so that the GPU never waits for the host.
            if loop.steps_left:
                if length == step.capacity:
                    step.grow(_room_for(length + min(loop.steps_left, length)))
                logits = step(tokens.to(padding.device), positions.expand(len(tokens)))
                length, positions = length + 1, positions + 1
            if loop.has_ended():
                break
        if step.has_saturated(prompt_length, length):
            warnings.warn(
                "keys or values of the reply outgrew the FP8 cache's scales, and were clipped. "
                "Leave out kv_cache_dtype='fp8' for this prompt.",
                stacklevel=1,
            )


def _room_for(tokens: int) -> int:
    return -(-tokens // _GRANULE) * _GRANULE


@contextmanager
def _step_for(
    model: Any, family: Family, windows: list[int | None], batch: int, is_fp8: bool
) -> Iterator[Step]:
    """The last call's if it still fits. It is taken out meanwhile, as another thread may call."""
    key = fingerprint(model), windows, batch, is_fp8
    kept_key, step = _kept_steps.pop(model, (None, None))
    if step is None or kept_key != key:
        step = Step(model, family, windows, batch, is_fp8)
    yield step
    _kept_steps[model] = key, step


class _Loop:
    """Chooses tokens as `generate`'s own loop does."""

    def __init__(
        self, ids: Tensor, processor: Any, criteria: Any, config: Any, streamer: Any
    ) -> None:
        self.ids, self.config = ids, config
        self._processor, self._criteria, self._streamer = processor, criteria, streamer
        self._pads = any(hasattr(criterion, "eos_token_id") for criterion in criteria)
        self._is_done = torch.zeros(len(ids), dtype=torch.bool, device=ids.device)
        keeps = config.return_dict_in_generate
        self._scores: tuple[Tensor, ...] | None = () if keeps and config.output_scores else None
        self._logits: tuple[Tensor, ...] | None = () if keeps and config.output_logits else None
        self._arrival = torch.cuda.Event() if ids.is_cuda else None

    @property
    def steps_left(self) -> int:
        return max(int(self.config.max_length) - self.ids.shape[1], 0)

    def choose(self, logits: Tensor) -> Tensor:
        logits = logits.to(self.ids.device, torch.float32, copy=True)
        scores = self._processor(self.ids, logits)
        if self._scores is not None:
            self._scores += (scores,)
        if self._logits is not None:
            self._logits += (logits,)
        if self.config.do_sample:
            tokens = torch.multinomial(scores.softmax(-1), 1)[:, 0]
        else:
            tokens = scores.argmax(-1)
        if self._pads:
            tokens = torch.where(self._is_done, self.config._pad_token_tensor, tokens)
        self.ids = torch.cat([self.ids, tokens[:, None]], dim=1)
        self._is_done = self._is_done | self._criteria(self.ids, self._scores)
        self._on_host = [x.to("cpu", non_blocking=True) for x in (tokens, self._is_done)]
        if self._arrival:
            self._arrival.record()
        return tokens

    def has_ended(self) -> bool:
        """Waits for the last choice, and for nothing after it."""
        if self._arrival:
            self._arrival.synchronize()
        tokens, is_done = self._on_host
        if self._streamer is not None:
            self._streamer.put(tokens)
        return bool(is_done.all()) or not self.steps_left

    def result(self) -> Any:
        from transformers.generation import GenerateDecoderOnlyOutput

        if not self.config.return_dict_in_generate:
            return self.ids
        return GenerateDecoderOnlyOutput(
            sequences=self.ids, scores=self._scores, logits=self._logits
        )
