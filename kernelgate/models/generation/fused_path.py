"""A faster step for the families whose layers we know: norm, RoPE and the write are one launch."""

from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor

from kernelgate.kernels import qkv_norm_rope_append
from kernelgate.models.families import Family, family_of
from kernelgate.models.generation import their_cache
from kernelgate.models.generation.cache import Cache
from kernelgate.models.generation.refusals import is_trusted
from kernelgate.models.generation.stores import Attending, Fp8Store

# The other kinds of RoPE read the length on the host, which a graph cannot.
_STATIC_ROPES = {"default", "linear", "llama3", "yarn"}


def family_to_fuse(model: Any, inputs: Mapping[str, Any], has_gaps: bool) -> Family | None:
    """Its family, if the modules whose arithmetic this path does itself are as they came."""
    decoder = model.get_decoder()
    layers = getattr(decoder, "layers", [])
    families = {
        family_of(layer.self_attn) if hasattr(layer, "self_attn") else None for layer in layers
    }
    family = families.pop() if len(families) == 1 else None
    if family is None or not family.decodes or torch.is_autocast_enabled(model.device.type):
        return None
    bypassed = [model, decoder, *layers, *(layer.self_attn for layer in layers)]
    bypassed += [module for name, module in decoder.named_modules() if name.endswith("norm")]
    is_as_it_came = (
        all("forward" not in vars(one) and is_trusted(type(one).forward) for one in bypassed)
        and is_trusted(family.modeling.apply_rotary_pos_emb)
        and all(
            x.self_attn.is_causal and not (x.training and x.self_attn.attention_dropout)
            for x in layers
        )
    )
    is_plain = "position_ids" in inputs and not (has_gaps and any(_windows_of(model)))
    return family if is_as_it_came and is_plain else None


def _windows_of(model: Any) -> list[int | None]:
    """A caller's cache may keep all keys, where the model's mask still has a window."""
    from transformers import DynamicCache

    return list(map(their_cache.window_of, DynamicCache(config=model.config).layers))


class FusedPath:
    """It refers to the model's parts but not to the model, so that it does not keep that alive."""

    def __init__(self, model: Any, family: Family, cache: Cache) -> None:
        self.family, self.cache, self.windows = family, cache, _windows_of(model)
        self.decoder, self.head = model.get_decoder(), model.get_output_embeddings()
        self.softcap = (
            getattr(model.config, "final_logit_softcapping", None) if family.caps_logits else None
        )
        self.layers = self.decoder.layers[: len(self.windows)]
        self.tables: dict[str | None, Tensor] = {}  # by kind of layer: a row for each sequence
        kinds = self.decoder.rotary_emb.rope_type
        self._has_static_rope = _STATIC_ROPES.issuperset(
            kinds.values() if isinstance(kinds, dict) else [kinds]
        )

    def prepare(self, inputs: Mapping[str, Any]) -> None:
        if not self._has_static_rope:
            self._fill_tables(inputs)

    def _fill_tables(self, inputs: Mapping[str, Any]) -> None:
        """Compute RoPE's tables by the model's own module."""
        like = self.decoder.norm.weight.new_empty(0, dtype=torch.float32)
        positions = inputs["position_ids"].expand(len(self.cache.rows), 1)
        for kind in self.tables or {self._table_kind(layer.self_attn) for layer in self.layers}:
            cos, sin = self.decoder.rotary_emb(like, positions, *([kind] if kind else []))
            pairs = cos.shape[-1] // 2 if self.family.repeats_angles else cos.shape[-1]
            halves = cos[:, 0, :pairs], sin[:, 0, :pairs]
            self.tables[kind] = torch.cat(halves, dim=1, out=self.tables.get(kind))

    def host_state(self) -> object:
        return None

    def forward(self, inputs: Mapping[str, Any]) -> Tensor:
        if self._has_static_rope:
            self._fill_tables(inputs)
        x = self.decoder.embed_tokens(inputs["input_ids"])
        for layer in self.layers:
            attended = self._attend(layer.self_attn, self._norm(layer, "input_layernorm", x))
            if hasattr(layer, "post_feedforward_layernorm"):  # as in Gemma and OLMo
                x = x + self._norm(layer, "post_attention_layernorm", attended)
                mixed = layer.mlp(self._norm(layer, "pre_feedforward_layernorm", x))
                x = x + self._norm(layer, "post_feedforward_layernorm", mixed)
            else:
                x = x + attended
                mixed = layer.mlp(self._norm(layer, "post_attention_layernorm", x))
                x = x + (mixed[0] if isinstance(mixed, tuple) else mixed)
        logits: Tensor = self.head(self._norm(self.decoder, "norm", x))[:, 0]
        return logits if self.softcap is None else torch.tanh(logits / self.softcap) * self.softcap

    def _attend(self, layer: Any, x: Tensor) -> Tensor:
        family, store, rows = self.family, self.cache.stores[layer.layer_idx], self.cache.rows
        q, k, v = layer.q_proj(x), layer.k_proj(x), layer.v_proj(x)
        weights = [None, None]
        options: dict[str, Any] = {}
        if family.across_heads:
            q, k = self._norm(layer, "q_norm", q), self._norm(layer, "k_norm", k)
        elif family.has_qk_norm:
            weights = [layer.q_norm.weight, layer.k_norm.weight]
            options = {"eps": getattr(layer.q_norm, family.eps_name)}
        extent = self.cache.extent(store.slots)
        keys, values, slots = store.keys, store.values, extent.slots
        if isinstance(store, Fp8Store):  # which scales the token itself
            new = q.new_empty(2, len(rows), 1, *keys.shape[2:])
            keys, values, slots = new[0], new[1], rows
        # Each sequence is one page. Joining the results, not the weights, needs no copy of those.
        q = qkv_norm_rope_append(
            *(torch.cat([q, k, v], dim=-1)[:, 0], weights[0], weights[1]),
            *(self.tables[self._table_kind(layer)], rows, keys, values, slots),
            weight_offset=family.weight_offset,
            **options,
        )
        if isinstance(store, Fp8Store):
            store.write_both(new[:, :, 0], extent)
        window, sinks = self.windows[layer.layer_idx] or 0, getattr(layer, "sinks", None)
        o = store.attend(q, extent, Attending(layer.scaling, window, sinks=sinks))
        return cast(Tensor, layer.o_proj(o.flatten(1)[:, None]))

    def _norm(self, owner: Any, name: str, x: Tensor) -> Tensor:
        """Normalise in one launch, where transformers takes eight. A layer may lack the norm."""
        if (norm := getattr(owner, name, None)) is None:
            return x
        if self.family.weight_offset or norm.weight.dtype != x.dtype:
            return cast(Tensor, self.family.norm.forward(norm, x))
        return torch.rms_norm(x, x.shape[-1:], norm.weight, getattr(norm, self.family.eps_name))

    def _table_kind(self, layer: Any) -> str | None:
        has_kinds = hasattr(self.decoder.rotary_emb, "layer_types")
        return layer.layer_type if has_kinds else None
