"""A step for nearly any model: its own forward, over our cache and our attention."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kernelgate.models import internals
from kernelgate.models.generation.cache import Cache
from kernelgate.models.generation.fingerprint import attributes_of
from kernelgate.models.generation.refusals import Refusal
from kernelgate.models.generation.stores import Attending, Store, attend
from kernelgate.models.generation.twin import twin_of

_NAME = "kernelgate"
_FAR = 2**17  # a position at which to try a mask


class GeneralPath:
    def __init__(self, model: Any, cache: Cache, cache_name: str, has_gaps: bool) -> None:
        """`has_gaps` if some padding is not on the left."""
        from transformers import AttentionInterface, AttentionMaskInterface

        AttentionInterface.register(_NAME, _attention)
        AttentionMaskInterface.register(_NAME, _mask)
        self._cache, self._cache_name, self._has_gaps = cache, cache_name, has_gaps
        own = internals.attention_name(model.config.get_text_config(decoder=True))
        self._is_like_sdpa = own == "sdpa"  # which leaves out a soft cap and sinks
        self._twin = twin_of(model, _NAME)
        self._attended = 0

    def restart(self) -> None:
        pass

    def prepare(self, inputs: Mapping[str, Any]) -> None:
        pass

    def host_state(self) -> object:
        """What Python may change in a step, and would not in a replay."""
        return attributes_of([*self._twin.modules(), *self._cache.for_the_model.layers])

    def forward(self, inputs: Mapping[str, Any]) -> Tensor:
        self._attended, cache = 0, {self._cache_name: self._cache.for_the_model}
        token = _running.set(self)
        try:
            logits: Tensor = self._twin(**inputs, **cache, return_dict=True).logits[:, -1]
        except (Refusal, torch.OutOfMemoryError):
            raise
        except Exception as error:
            self._refuse_own_attention()
            cause = f"{type(error).__name__}: {str(error).strip()[:200]}"
            raise Refusal(
                f"its forward, which fails over a cache of fixed size ({cause})"
            ) from error
        finally:
            _running.reset(token)
        self._refuse_own_attention()
        return logits

    def attend(self, q: Tensor, keys: Tensor, values: Tensor, how: Attending) -> Tensor:
        """`q` is (batch, heads, size), and the others (batch, slots, heads, size)."""
        self._attended += 1
        cache, slots = self._cache, keys.shape[1]
        if all(store.slots != slots for store in cache.written):
            raise Refusal("attention over other keys than its cache's")
        if how.window and (self._has_gaps or how.window < slots < cache.capacity):
            raise Refusal(
                "a window with padding that is not on the left, or one unlike its cache's"
            )
        if self._is_like_sdpa:
            how = how._replace(softcap=0.0, sinks=None)
        extent = cache.extent(slots)
        for store in cache.written:
            if _are_of(store, keys, values):
                return store.attend(q.to(store.dtype), extent, how)
        if keys.dtype is torch.uint8 or any(x.keys.dtype is torch.uint8 for x in cache.written):
            raise Refusal("an FP8 cache for a model that computes with its cached keys or values")
        size, dtype = max(keys.shape[-1], values.shape[-1]), values.dtype
        q, keys, padded = (_dense(x.to(dtype), size) for x in (q, keys, values))
        return attend(q, keys, padded, extent.lengths, how)[0][..., : values.shape[-1]]

    def _refuse_own_attention(self) -> None:
        if self._attended < len(self._cache.written):
            raise Refusal(
                "its attention, which does not go through transformers' AttentionInterface"
            )


_running: ContextVar[GeneralPath] = ContextVar("running")


@dataclass(frozen=True)
class _Mask:
    """It is no tensor, so that a model which would compute with its mask fails."""

    window: int  # 0 for none
    is_causal: bool  # and hides nothing else. Some models make masks that no layer uses


def _mask(
    mask_function: Callable[..., Tensor], local_size: int | None = None, **_: object
) -> _Mask:
    """Tried on the CPU at a far position, since the prompt may be too short to show its shape."""
    window = local_size or 0
    places = torch.arange(_FAR + 2 * window + 2, device="cpu")
    expected = places >= len(places) - (window or len(places))
    with suppress(RuntimeError, IndexError):
        visible = mask_function(places[0], places[0], places[-1], places)
        return _Mask(window, bool(visible.eq(expected).all()))
    return _Mask(window, is_causal=False)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: _Mask | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    if dropout:
        raise Refusal("dropout in attention. Call `model.eval()` first")
    if position_bias is not None or not isinstance(attention_mask, _Mask | None):
        raise Refusal("a bias on attention's scores")
    if attention_mask and not attention_mask.is_causal:
        raise Refusal("its mask, which is neither causal nor a sliding window")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    how = Attending(scale, attention_mask.window if attention_mask else 0, softcap or 0.0, s_aux)
    q = _dense(query.squeeze(2), query.shape[-1])
    return _running.get().attend(q, key.transpose(1, 2), value.transpose(1, 2), how)[:, None], None


def _are_of(store: Store, keys: Tensor, values: Tensor) -> bool:
    pairs = (store.keys, keys), (store.values, values)
    return keys.shape == values.shape and all(own.is_set_to(given) for own, given in pairs)


def _dense(x: Tensor, size: int) -> Tensor:
    if x.shape[-1] < size:
        return F.pad(x, (0, size - x.shape[-1]))
    return x if x.stride(-1) == 1 else x.contiguous()
