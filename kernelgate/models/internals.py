"""Every private name of transformers that this package uses, and every patch of it."""

import copy
import functools
import importlib.util
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

_CACHE_NAMES = "cache", "past_key_values", "cache_params"  # by release, and by family


def _private(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        import transformers

        raise RuntimeError(
            f"kernelgate.models.decode needs {type(owner).__name__}.{name}, which transformers "
            f"{transformers.__version__} lacks. Upgrade kernelgate, or use transformers 5.27."
        )
    return getattr(owner, name)


def replace_rotation(modeling: Any, rotation: Callable[..., Any]) -> None:
    """Replace the rotation of all models of the family whose module is `modeling`."""
    modeling.apply_rotary_pos_emb = rotation


def cache_name_in(holder: Mapping[str, Any]) -> str | None:
    return next((name for name in _CACHE_NAMES if holder.get(name) is not None), None)


def cache_in(holder: Mapping[str, Any]) -> Any:
    return holder[name] if (name := cache_name_in(holder)) else None


def is_the_callers(cache: Any) -> bool:
    return bool(getattr(cache, "_is_user_defined", False))


def prefill(model: Any, ids: Tensor, config: Any, arguments: dict[str, Any]) -> Tensor:
    """The prompt's last logits. `arguments` become those of the next step."""
    outputs = _private(model, "_prefill")(ids, config, arguments)
    arguments |= _private(model, "_update_model_kwargs_for_generation")(outputs, arguments)
    logits: Tensor = outputs.logits[:, -1]
    return logits


def pad_token(generation_config: Any) -> Tensor:
    token: Tensor = _private(generation_config, "_pad_token_tensor")
    return token


def attention_name(config: Any) -> str:
    return _private(config, "_attn_implementation") or "eager"


def with_attention(config: Any, name: str) -> Any:
    """A shallow copy. transformers' own setter would also change the configs inside it."""
    _private(config, field := "_attn_implementation_internal")
    changed = copy.copy(config)
    vars(changed)[field] = name
    return changed


def set_contents(layer: Any, keys: Tensor, values: Tensor, length: int) -> None:
    """Fill a layer of transformers' cache, which has then seen `length` tokens."""
    layer.keys, layer.values = keys, values
    if getattr(layer, "is_sliding", False):
        _private(layer, "cumulative_length")
        layer.cumulative_length = length


def variables_of_generate() -> Mapping[str, Any]:
    """`generate` hands a custom loop neither its streamer, nor what selects another loop."""
    from transformers import GenerationMixin

    code, frame = inspect.unwrap(GenerationMixin.generate).__code__, inspect.currentframe()
    while frame and frame.f_code is not code:
        frame = frame.f_back
    if frame is None:
        raise RuntimeError("use kernelgate.models.decode as the `custom_generate` of `generate`")
    return {name: frame.f_locals[name] for name in ("streamer", "assistant_model", "synced_gpus")}


def pass_tokenizers_on() -> None:
    """Give a custom loop the tokenizer, which `generate` drops and `stop_strings` needs."""
    if importlib.util.find_spec("transformers") is None:
        return
    from transformers import GenerationMixin

    name = "_extract_generation_mode_kwargs"
    extract: Callable[..., dict[str, Any]] | None = getattr(GenerationMixin, name, None)
    if extract is None:
        return  # `patch` needs none of this, and `generate` says so if it lacks a tokenizer

    @functools.wraps(extract)
    def keeping(model: Any, loop: Any, given: dict[str, Any], *more: Any, **named: Any) -> Any:
        tokenizer = given.get("tokenizer")
        found = extract(model, loop, given, *more, **named)
        if (
            tokenizer is not None
            and callable(loop)
            and "tokenizer" in inspect.signature(loop).parameters
        ):
            found["tokenizer"] = tokenizer
        return found

    setattr(GenerationMixin, name, keeping)
