"""Making a step for a model as it now stands, and holding it against the model's own forward."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from kernelgate.models import internals
from kernelgate.models.generation import their_cache
from kernelgate.models.generation.cache import Cache
from kernelgate.models.generation.fused_path import fused_path_for
from kernelgate.models.generation.general_path import GeneralPath
from kernelgate.models.generation.refusals import Refusal
from kernelgate.models.generation.request import Request
from kernelgate.models.generation.step import Step

# The most that a sequence's logits may differ by, as a share of their spread.
_IN_FP32, _IN_16_BITS, _IN_FP8 = 1e-3, 0.06, 0.2
# Rounding can tip a router towards another expert, so one token's logits may differ by more.
_TOKENS_TRIED = 3
_STEP_OF_BF16 = 2**-7


def trusted_step(model: Any, request: Request, capacity: int) -> Step:
    """Its cache has taken the request's over."""
    first = request.inputs["input_ids"][:, 0]
    tokens = [
        (first + more) % model.get_input_embeddings().num_embeddings
        for more in range(_TOKENS_TRIED)
    ]
    before = _loose_tensors(model)
    expected = [_own_logits(model, request, one) for one in tokens]
    if any(getattr(module, name) is not tensor for module, name, tensor in before):
        raise Refusal("its state, which is not in transformers' cache").of(model)
    config = model.config.get_text_config(decoder=True)
    has_softcap = bool(getattr(config, "attn_logit_softcapping", None))
    try:
        cache = Cache(request.cache, first, request.is_fp8, has_softcap)
        cache.take_over(request.cache, request.is_token, capacity)
        limit = _IN_FP8 if request.is_fp8 else _IN_FP32 if _is_exact(model, cache) else _IN_16_BITS
        # Its layers may not be what they seem. If so, the general path runs them as they are.
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            if path := fused_path_for(model, cache, request):
                step = Step(path, cache, request.inputs)
                if _difference(step, tokens, expected, limit) <= limit:
                    return step
        cache_name = internals.cache_name_in(request.own_inputs)
        assert cache_name
        step = Step(GeneralPath(model, cache, cache_name, request.has_gaps), cache, request.inputs)
        difference = _difference(step, tokens, expected, limit)
    except Refusal as refusal:
        raise refusal.of(model) from refusal.__cause__
    if not difference <= limit:
        advice = " Leave out kv_cache_dtype='fp8'." if request.is_fp8 else ""
        advice += " Call `model.eval()` first." if model.training else ""
        raise Refusal(
            f"{type(model).__name__} as it stands: a step's logits would differ from its own "
            f"forward's by {difference:.1%}.{advice}"
        )
    return step


def _own_logits(model: Any, request: Request, tokens: Tensor) -> Tensor:
    with their_cache.undoing_a_step(request.cache):
        inputs = request.own_inputs | {"input_ids": tokens[:, None]}
        logits: Tensor = model(**inputs, return_dict=True).logits[:, -1]
    return logits.float()


def _loose_tensors(model: Any) -> list[tuple[Any, str, Tensor]]:
    """Attributes that are neither weights nor buffers. A RoPE may count its length in a scalar."""
    return [
        (module, name, value)
        for module in model.modules()
        for name, value in vars(module).items()
        if isinstance(value, Tensor) and value.ndim > 1
    ]


def _difference(step: Step, tokens: list[Tensor], expected: list[Tensor], limit: float) -> float:
    """Give the worst sequence's difference, with the token that suits it best."""
    least = torch.full([len(tokens[0])], torch.inf, device=tokens[0].device)
    for one, theirs in zip(tokens, expected, strict=True):
        ours, is_used = step.tried_with(one), theirs > torch.finfo(torch.float16).min
        # A constant changes no probability, and neither does a token that both rule out.
        gap = (ours - theirs).where(is_used | (ours > torch.finfo(torch.float16).min), 0)
        spread = theirs.where(is_used, theirs.median(1, keepdim=True).values).std(1)
        # Logits that share a large offset, as GPT-2's do, are rounded coarsely in 16 bits.
        rounding = _STEP_OF_BF16 * theirs.where(is_used, 0).abs().mean(1) * (limit > _IN_FP32)
        least = least.fmin((gap.std(1) - rounding) / spread.clamp(min=1e-30))
        if least.max() <= limit:
            break
    return float(least.max())


def _is_exact(model: Any, cache: Cache) -> bool:
    dtypes = {x.dtype for x in (*model.parameters(), *cache.stores.values())}
    is_narrowed = torch.is_autocast_enabled(model.device.type) or "forward" in vars(model)
    uses_tf32 = model.device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return dtypes == {torch.float32} and not (is_narrowed or uses_tf32)
