"""Making the attention layers of diffusers' Flux and Wan use `qk_norm_rope`.

A patched layer's processor first makes Q and K. Then diffusers' own processor runs, without tables,
on a view of the layer whose projections and norms only hand those over.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from diffusers.models.transformers.transformer_flux import FluxAttnProcessor
from diffusers.models.transformers.transformer_wan import WanAttnProcessor
from torch import Tensor, nn

from kernelgate.models.fusing import common_eps, is_watched, norm_and_rotate, warn_unfused

_OWN = "to_q", "to_k", "to_v", "norm_q", "norm_k", "to_qkv"
_OF_TEXT = "add_q_proj", "add_k_proj", "add_v_proj", "norm_added_q", "norm_added_k", "to_added_qkv"


class FusedFluxProcessor(FluxAttnProcessor):  # type: ignore[misc]
    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        image_rotary_emb: Any = None,
    ) -> Any:
        has_text = attn.added_kv_proj_dim is not None and encoder_hidden_states is not None
        if image_rotary_emb is not None and _can_fuse(
            "Flux", attn, [_OWN] + ([_OF_TEXT] if has_text else [])
        ):
            cos, sin = (table.to(hidden_states.device)[None, :, ::2] for table in image_rotary_emb)
            text = cos.shape[1] - hidden_states.shape[1] if has_text else 0  # its tokens come first
            parts = _made(attn, _OWN, hidden_states, cos[:, text:], sin[:, text:], False)
            if has_text:
                parts |= _made(
                    attn, _OF_TEXT, encoder_hidden_states, cos[:, :text], sin[:, :text], False
                )
            attn, image_rotary_emb = _View(attn, parts), None
        given = hidden_states, encoder_hidden_states, attention_mask, image_rotary_emb
        return FluxAttnProcessor.__call__(self, attn, *given)


class FusedWanProcessor(WanAttnProcessor):  # type: ignore[misc]
    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        rotary_emb: Any = None,
    ) -> Any:
        is_self_attention = rotary_emb is not None and encoder_hidden_states is None
        if is_self_attention and _can_fuse("Wan", attn, [_OWN]):
            cos, sin = rotary_emb[0][:, :, 0, ::2], rotary_emb[1][:, :, 0, 1::2]
            attn, rotary_emb = _View(attn, _made(attn, _OWN, hidden_states, cos, sin, True)), None
        given = hidden_states, encoder_hidden_states, attention_mask, rotary_emb
        return WanAttnProcessor.__call__(self, attn, *given)


_PROCESSORS = {"Flux": FusedFluxProcessor, "Wan": FusedWanProcessor}


def check_layer(path: str, layer: Any, family: str) -> None:
    fused = _PROCESSORS[family]
    if type(layer.processor) not in (fused, fused.__base__):
        raise TypeError(
            f"{path}.processor: expected a {fused.__bases__[0].__name__}, "
            f"got a {type(layer.processor).__name__}"
        )


def patch_layer(layer: Any, family: str) -> None:
    _become(layer, _PROCESSORS[family])


def unpatch_layer(layer: Any, family: str) -> None:
    if type(layer.processor) is _PROCESSORS[family]:
        _become(layer, _PROCESSORS[family].__bases__[0])


def _become(layer: Any, kind: type) -> None:
    """A copy keeps the chosen back end, and another model may share the original."""
    layer.processor = copy.copy(layer.processor)
    layer.processor.__class__ = kind


def _can_fuse(family: str, attn: Any, streams: Sequence[tuple[str, ...]]) -> bool:
    for norm in [getattr(attn, name) for names in streams for name in names[3:5]]:
        is_plain = type(norm) is nn.RMSNorm and norm.weight is not None and norm.eps is not None
        if not is_plain or is_watched(norm) or norm._forward_pre_hooks:
            warn_unfused(family, "one of its norms has a hook, or is not the usual one")
            return False
    return True


def _made(
    attn: Any, names: tuple[str, ...], states: Any, cos: Tensor, sin: Tensor, across_heads: bool
) -> dict[str, Callable[[Tensor], Tensor]]:
    """Stand-ins for one stream's projections and norms."""
    if attn.fused_projections:
        q, k, v = getattr(attn, names[5])(states).chunk(3, dim=-1)
    else:
        q, k, v = (getattr(attn, name)(states) for name in names[:3])
    q_norm, k_norm = (getattr(attn, name) for name in names[3:5])
    q, k = (x.unflatten(-1, (-1, 2 * cos.shape[-1])) for x in (q, k))
    q, k = norm_and_rotate(
        *(q, k, q_norm.weight, k_norm.weight, cos, sin),
        eps=common_eps(q_norm.eps, k_norm.eps),
        interleaved=True,
        across_heads=across_heads,
    )
    stand_ins = lambda _: q.flatten(2), lambda _: k.flatten(2), lambda _: v, _same, _same
    return dict(zip(names[:5], stand_ins, strict=True))


def _same(x: Tensor) -> Tensor:
    return x


class _View:
    fused_projections = False

    def __init__(self, layer: nn.Module, parts: dict[str, Any]) -> None:
        self._layer, self._parts = layer, parts

    def __getattr__(self, name: str) -> Any:
        return self._parts[name] if name in self._parts else getattr(self._layer, name)
