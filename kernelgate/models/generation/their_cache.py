"""transformers' own cache: which kinds we can hold, and copies of the state beside its keys."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from kernelgate.models.generation.refusals import Refusal

_KNOWN_LAYERS = {
    *("DynamicLayer", "DynamicSlidingWindowLayer", "DummyLayer", "LinearAttentionLayer"),
    *("LinearAttentionAndFullAttentionLayer", "LinearAttentionAndSlidingWindowAttentionLayer"),
}
_CONTENTS = "keys", "values"


def check_cache(cache: Any, model: Any) -> None:
    """Refuse a cache that we cannot hold. Call this after the prompt."""
    from transformers import DynamicCache

    if cache is not None and type(cache) is not DynamicCache:
        raise Refusal(f"its {type(cache).__name__}").of(model)
    if cache is None or not any(has_keys(layer) or has_states(layer) for layer in cache.layers):
        hint = ". Call `model.eval()` first" if model.training else ""
        raise Refusal(f"its state, which is not in transformers' cache{hint}").of(model)
    if cache.offloading:
        raise Refusal("an offloaded cache")
    if others := {type(layer).__name__ for layer in cache.layers} - _KNOWN_LAYERS:
        raise Refusal(f"its cache's {min(others)}").of(model)


def has_keys(layer: Any) -> bool:
    return getattr(layer, "keys", None) is not None and layer.keys.numel() > 0


def has_states(layer: Any) -> bool:
    """Whether the layer has recurrent or convolutional states."""
    return any(
        isinstance(x, dict) and any(isinstance(y, Tensor) for y in x.values())
        for x in vars(layer).values()
    )


def window_of(layer: Any) -> int | None:
    return getattr(layer, "sliding_window", None)


def layout_of(cache: Any) -> object:
    """All but its contents and its length."""
    return [
        (type(layer), window_of(layer), [(x.shape, x.dtype) for x in _states_of(layer)])
        + (
            (layer.keys.shape[:2], layer.keys.shape[3:], layer.values.dtype)
            if has_keys(layer)
            else ()
        )
        for layer in cache.layers
    ]


def copy_of_states(layer: Any) -> Any:
    made = _copy_of(layer)
    vars(made).update({name: None for name in _CONTENTS if name in vars(made)})
    return made


def _copy_of(layer: Any) -> Any:
    """It shares the keys and values, which transformers replaces and never writes into."""
    made = copy.copy(layer)
    vars(made).update(copy.deepcopy({x: y for x, y in vars(layer).items() if x not in _CONTENTS}))
    return made


def copy_states(source: Any, target: Any) -> None:
    for theirs, own in zip(_states_of(source), _states_of(target), strict=True):
        own.copy_(theirs)


@contextmanager
def undoing_a_step(cache: Any) -> Iterator[None]:
    """A whole layer's old keys are not held meanwhile, or the cache would take twice its memory."""
    lengths = [x.keys.shape[2] if has_keys(x) and not window_of(x) else 0 for x in cache.layers]
    saved = [
        (copy_of_states if n else _copy_of)(x) for x, n in zip(cache.layers, lengths, strict=True)
    ]
    try:
        yield
    finally:
        for layer, before, length in zip(cache.layers, saved, lengths, strict=False):
            if length:
                before.keys, before.values = layer.keys[:, :, :length], layer.values[:, :, :length]
            vars(layer).update(vars(before))


@contextmanager
def restoring_after_an_error(cache: Any) -> Iterator[None]:
    """So that a caller can go on with it, as by giving it to plain `generate`."""
    saved = list(map(_copy_of, getattr(cache, "layers", ())))
    try:
        yield
    except BaseException:
        if hasattr(cache, "layers"):
            cache.layers[:] = saved
        raise


def _states_of(layer: Any) -> list[Tensor]:
    values = [value for name, value in sorted(vars(layer).items()) if name not in _CONTENTS]
    parts = [
        x for value in values for x in (value.values() if isinstance(value, dict) else [value])
    ]
    return [part for part in parts if isinstance(part, Tensor)]
