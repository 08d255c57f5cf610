"""The loop that `generate` calls as its `custom_generate`."""

import math
import threading
import weakref
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kernelgate.models import internals
from kernelgate.models.generation import their_cache
from kernelgate.models.generation.fingerprint import fingerprint, modes_of_torch
from kernelgate.models.generation.refusals import check_model, check_request
from kernelgate.models.generation.request import request_for
from kernelgate.models.generation.step import Step
from kernelgate.models.generation.token_loop import TokenLoop
from kernelgate.models.generation.trust import trusted_step

_GRANULE = 1024  # tokens; the cache has room for a multiple of this

_TAKING = threading.Lock()
_IdleSteps = list[tuple[object, Step]]  # each with the kind of request that it serves
# With the model's fingerprint. There are as many as calls have run at once.
_kept_steps: weakref.WeakKeyDictionary[Any, tuple[object, _IdleSteps]] = weakref.WeakKeyDictionary()

internals.pass_tokenizers_on()


def decode(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    kv_cache_dtype: str = "auto",
    tokenizer: Any = None,
    **model_kwargs: Any,
) -> Any:
    """Decode each token by one CUDA graph. Give this to `generate`, which calls it.

    Args:
        kv_cache_dtype: "fp8", or "auto" for the model's own dtype.
        tokenizer: For `stop_strings`, as in plain `generate`.

    Example:
        reply = model.generate(**inputs, max_new_tokens=100, custom_generate=decode)
    """
    caller = internals.variables_of_generate()
    streamer = caller["streamer"]
    try:
        if kv_cache_dtype not in ("auto", "fp8"):
            raise ValueError(f"kv_cache_dtype: expected 'auto' or 'fp8', got {kv_cache_dtype!r}")
        check_model(model)
        check_request(generation_config, model_kwargs, caller)
        loop = TokenLoop(
            input_ids, logits_processor, stopping_criteria, generation_config, streamer
        )
        # A graph and an event belong to the current device, which need not be the model's.
        with torch.cuda.device(model.device if model.device.type == "cuda" else -1):
            _reply(model, loop, model_kwargs, is_fp8=kv_cache_dtype == "fp8")
        return loop.result(internals.cache_in(model_kwargs))
    finally:
        if streamer is not None:
            streamer.end()  # after an error too, or its reader would wait for ever


def _reply(model: Any, loop: TokenLoop, arguments: dict[str, Any], is_fp8: bool) -> None:
    given = internals.cache_in(arguments)
    is_the_callers = internals.is_the_callers(given)
    with their_cache.restoring_after_an_error(given if is_the_callers else None):
        tokens = loop.choose(internals.prefill(model, loop.ids, loop.config, arguments))
        if not loop.tokens_left:
            loop.has_ended()
            return
        idle = _idle_steps_of(model)  # while the GPU still reads the prompt
        request = request_for(model, loop.ids, arguments, loop.tokens_left - 1, is_fp8)
        kind = request.kind, modes_of_torch(model.device)
        capacity = _room_for(request.is_token.shape[1] + min(loop.tokens_left, _GRANULE))
        if step := _take(idle, kind):
            step.start(request.inputs)
            step.cache.take_over(request.cache, request.is_token, capacity)
        else:
            step = trusted_step(model, request, capacity)
    hands_back = is_the_callers or loop.config.return_dict_in_generate
    # A step starts before the host learns whether it is needed, so that the GPU never waits for the
    # host. But a recurrent state cannot be taken back, and a table of positions has an end.
    positions = getattr(model.config, "max_position_embeddings", None) or math.inf
    ahead_until = 0 if hands_back and step.cache.has_states else positions
    chosen_before = loop.ids.shape[1]
    try:
        _run(step, loop, tokens, request.is_token.shape[1], ahead_until)
    finally:
        if hands_back:
            steps = loop.ids.shape[1] - chosen_before
            step.cache.hand_back(request.cache, F.pad(request.is_token, (0, steps), value=True))
    idle.append((kind, step))


def _run(step: Step, loop: TokenLoop, tokens: Tensor, length: int, ahead_until: float) -> None:
    """`length` is that of the cache, with padding."""
    choice = loop.choice if tokens.device == step.cache.rows.device else None

    def advance() -> Tensor:
        if length >= step.cache.capacity:
            step.cache.make_room(_room_for(length + min(max(loop.tokens_left, 1), length)))
        return step(tokens, choice)

    while True:
        early = advance() if loop.tokens_left and length < ahead_until else None
        if loop.has_ended():
            if early is not None and choice and choice.samples:
                step.noise.take_back()
            return
        result = advance() if early is None else early
        tokens = loop.take(result) if choice else loop.choose(result)
        length += 1


def _room_for(tokens: int) -> int:
    return -(-tokens // _GRANULE) * _GRANULE


def _idle_steps_of(model: Any) -> _IdleSteps:
    """Give the idle steps that were made from the model as it now stands."""
    now = fingerprint(model)
    if (kept := _kept_steps.get(model)) is None or kept[0] != now:
        kept = _kept_steps[model] = now, []
    return kept[1]


def _take(idle: _IdleSteps, kind: object) -> Step | None:
    """If none is of this kind, the oldest is let go, so that a new one has its memory."""
    with _TAKING:
        place = next((place for place, (served, _) in enumerate(idle) if served == kind), 0)
        served, step = idle.pop(place) if idle else (None, None)
    return step if served == kind else None
