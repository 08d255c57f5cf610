"""A faster step for layers whose structure we know: four projections and attention."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kernelgate.kernels import qkv_norm_rope_append
from kernelgate.models.families import Family
from kernelgate.models.generation import their_cache
from kernelgate.models.generation.cache import Cache
from kernelgate.models.generation.fingerprint import attributes_of
from kernelgate.models.generation.fused_parts import Parts
from kernelgate.models.generation.refusals import is_trusted
from kernelgate.models.generation.request import Request
from kernelgate.models.generation.stores import Attending, Fp8Store
from kernelgate.models.generation.structure import family_like

# The other kinds of RoPE change with the length.
_STATIC_ROPES = {"default", "linear", "llama3", "yarn"}


def fused_path_for(model: Any, cache: Cache, request: Request) -> "FusedPath | None":
    """`None` unless we know what all the modules do whose `forward` this path replaces."""
    decoder, windows = model.get_decoder(), _windows_of(model)
    is_plain = "position_ids" in request.inputs and not (request.has_gaps and any(windows))
    if not is_plain or torch.is_autocast_enabled(model.device.type):
        return None
    if not family_like(decoder, "Model", "TextModel"):
        return None
    cap = getattr(decoder.config, "final_logit_softcapping", None)
    if whole := family_like(model, "ForCausalLM"):
        cap = cap if whole.caps_logits else None
    elif cap or not _only_adds_other_inputs(model, decoder):
        return None
    parts, layers = Parts(len(cache.rows), decoder.embed_tokens.weight.dtype), []
    for layer in decoder.layers[: len(windows)]:
        attention = layer.self_attn
        family, around = family_like(attention, "Attention"), family_like(layer, "DecoderLayer")
        has_dropout = attention.training and attention.attention_dropout
        if not (family and around and attention.is_causal) or has_dropout:
            return None
        layers.append(_Layer(layer, family, around, parts, windows[attention.layer_idx] or 0))
    return FusedPath(model, cache, layers, parts, cap, request.has_own_positions)


def _only_adds_other_inputs(model: Any, decoder: Any) -> bool:
    """As a model for pictures does, whose later steps are its decoder's."""
    is_as_it_came = "forward" not in vars(model) and is_trusted(type(model).forward)
    return is_as_it_came and model.config is not decoder.config


def _windows_of(model: Any) -> list[int | None]:
    """A caller's cache may keep all keys, where the model's mask still has a window."""
    from transformers import DynamicCache

    return list(map(their_cache.window_of, DynamicCache(config=model.config).layers))


class FusedPath:
    """It refers to the model's parts but not to the model, so that it does not keep that alive."""

    def __init__(
        self,
        model: Any,
        cache: Cache,
        layers: list["_Layer"],
        parts: Parts,
        cap: float | None,
        has_own_positions: bool,
    ) -> None:
        decoder = model.get_decoder()
        self.cache, self.layers, self.softcap = cache, layers, cap
        self.embedding, self.rotary = decoder.embed_tokens, decoder.rotary_emb
        self.head = parts.projections([model.get_output_embeddings()], decoder.norm, torch.float32)
        self.kept = parts.kept
        self.tables: dict[str | None, Tensor] = {}  # of RoPE, by kind of layer
        kinds = self.rotary.rope_type
        is_static = _STATIC_ROPES.issuperset(kinds.values() if isinstance(kinds, dict) else [kinds])
        # Then a table has a row for each position. Otherwise, it has one for each sequence.
        self._keeps_tables = is_static and not has_own_positions
        self._filled_rows = 0

    def restart(self) -> None:
        self._filled_rows = 0

    def prepare(self, inputs: Mapping[str, Any]) -> None:
        rows, capacity = self.cache.rows, self.cache.capacity
        if not self._keeps_tables:
            self._fill_tables(inputs["position_ids"].expand(len(rows), 1))
        elif self._filled_rows != capacity:
            # They move only with the capacity, for which a new graph is made too.
            self.tables = {kind: one for kind, one in self.tables.items() if len(one) == capacity}
            self._filled_rows = capacity
            self._fill_tables(torch.arange(capacity, device=rows.device)[:, None])

    def host_state(self) -> object:
        return attributes_of(inner for module in self.kept for inner in module.modules())

    def forward(self, inputs: Mapping[str, Any]) -> Tensor:
        places = self.cache.rows
        if self._keeps_tables:
            places = inputs["position_ids"][:, 0].expand(len(places)).contiguous()
        x = self.embedding(inputs["input_ids"])[:, 0]
        for layer in self.layers:
            x = layer(x, self.tables[self._table_kind(layer)], places, self.cache)
        logits = self.head(x)
        return logits if self.softcap is None else torch.tanh(logits / self.softcap) * self.softcap

    def _fill_tables(self, positions: Tensor) -> None:
        """Compute RoPE's tables by the model's own module."""
        like = positions.new_empty(0, dtype=torch.float32)
        for kind, layer in {self._table_kind(layer): layer for layer in self.layers}.items():
            cos, sin = self.rotary(like, positions, *([kind] if kind else []))
            pairs = cos.shape[-1] // 2 if layer.family.repeats_angles else cos.shape[-1]
            halves = cos[:, 0, :pairs], sin[:, 0, :pairs]
            self.tables[kind] = torch.cat(halves, dim=1, out=self.tables.get(kind))

    def _table_kind(self, layer: "_Layer") -> str | None:
        return layer.attention.layer_type if hasattr(self.rotary, "layer_types") else None


class _Layer:
    """Its attention is like that of `family`, and its norms lie as in the layers of `around`."""

    def __init__(
        self, layer: Any, family: Family, around: Family, parts: Parts, window: int
    ) -> None:
        attention = self.attention = layer.self_attn
        self.family = family
        sinks = attention.sinks if family.has_sinks else None
        self.how = Attending(attention.scaling, window, sinks=sinks)
        norms = (getattr(layer, name) if name else None for name in around.norms)
        before_attention, after_attention, before_mlp, after_mlp = norms
        linears = attention.q_proj, attention.k_proj, attention.v_proj
        self.qkv = parts.projections(linears, before_attention)
        self.output = parts.followed_by(
            parts.projections([attention.o_proj], None), after_attention
        )
        self.mlp = parts.followed_by(parts.mlp(layer.mlp, before_mlp), after_mlp)

        # The append normalises each head, if we know the norms and they are alike.
        self.qk_norms: dict[str, Any] = {"q_weight": None, "k_weight": None}
        self.earlier_norms = []
        if family.has_qk_norm:
            q, k = map(parts.known_norm, both := (attention.q_norm, attention.k_norm))
            if q and k and q[1:] == k[1:] and not family.across_heads:
                self.qk_norms = {"q_weight": q.weight, "k_weight": k.weight, "eps": q.eps}
                self.qk_norms["weight_offset"] = q.offset
            else:
                self.earlier_norms = list(map(parts.norm, both))

    def __call__(self, x: Tensor, table: Tensor, places: Tensor, cache: Cache) -> Tensor:
        x = self.output(self._attend(self.qkv(x), table, places, cache), x)
        return self.mlp(x, x)

    def _attend(self, qkv: Tensor, table: Tensor, places: Tensor, cache: Cache) -> Tensor:
        store, rows = cache.stores[self.attention.layer_idx], cache.rows
        extent = cache.extent(store.slots)
        keys, values, slots = store.keys, store.values, extent.slots
        if self.earlier_norms:
            qkv = self._normalised(qkv, *keys.shape[2:])
        if isinstance(store, Fp8Store):  # which scales the token itself
            new = qkv.new_empty(2, len(rows), 1, *keys.shape[2:])
            keys, values, slots = new[0], new[1], rows
        # Each sequence is one page.
        q = qkv_norm_rope_append(
            qkv, cos_sin_cache=table, positions=places,
            k_cache=keys, v_cache=values, slot_mapping=slots, **self.qk_norms,
        )  # fmt: skip
        if isinstance(store, Fp8Store):
            store.write_both(new[:, :, 0], extent)
        return store.attend(q, extent, self.how).flatten(1)

    def _normalised(self, qkv: Tensor, kv_heads: int, size: int) -> Tensor:
        *both, v = qkv.split([qkv.shape[1] - 2 * kv_heads * size, *[kv_heads * size] * 2], dim=1)
        q, k = (
            norm(x if self.family.across_heads else x.reshape(-1, size)).view(x.shape)
            for norm, x in zip(self.earlier_norms, both, strict=True)
        )
        return torch.cat([q, k, v], dim=1)
