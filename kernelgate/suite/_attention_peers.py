"""Decode attention as a PyTorch user would write it, without windows, caps or sinks in a cache.

These return `o` alone, and never repeat K or V for the heads that share them.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.backends import cuda
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

_CAN_USE = {
    SDPBackend.CUDNN_ATTENTION: cuda.can_use_cudnn_attention,
    SDPBackend.FLASH_ATTENTION: cuda.can_use_flash_attention,
    SDPBackend.EFFICIENT_ATTENTION: cuda.can_use_efficient_attention,
}


def eager_dense(q: Tensor, k: Tensor, v: Tensor, scale: float, swa_len: int, **_: Any) -> Tensor:
    k, v = _in_window(k, v, swa_len)
    return _eager(q, k, v, scale, hidden=None)


def eager_paged(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    seq_lens: Tensor,
    block_table: Tensor,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    first_keys: Tensor | None = None,
    **_: Any,
) -> Tensor:
    """Every sequence has the same number of queries."""
    k, v = (_gathered(cache.to(q.dtype), block_table) for cache in (k_cache, v_cache))
    scale = q.shape[2] ** -0.5 * (1 if k_scale is None else k_scale.to(q.dtype).view(-1, 1, 1))
    o = _attend_in_cache(q, k, v, scale, seq_lens, first_keys)
    return o if v_scale is None else o * v_scale.to(q.dtype)


def eager_latent(
    q: Tensor,
    cache: Tensor,
    seq_lens: Tensor,
    block_table: Tensor,
    scale: float,
    value_dim: int,
    **_: Any,
) -> Tensor:
    """Every sequence has the same number of queries."""
    k = _gathered(cache[:, :, None], block_table)
    return _attend_in_cache(q, k, k[..., :value_dim], scale, seq_lens)


def _gathered(cache: Tensor, block_table: Tensor) -> Tensor:
    return cache[block_table].flatten(1, 2).transpose(1, 2)


def _attend_in_cache(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | Tensor,
    lengths: Tensor,
    first_keys: Tensor | None = None,
) -> Tensor:
    q = q.unflatten(0, (len(k), -1)).transpose(1, 2)  # (B, H, T, D)
    count, key = q.shape[2], torch.arange(k.shape[2], device=q.device)
    hidden = key > lengths.view(-1, 1, 1, 1) + torch.arange(-count, 0, device=q.device)[:, None]
    if count > 1:
        hidden = hidden.repeat(1, 1, q.shape[1] // k.shape[1], 1)
    if first_keys is not None:
        hidden = hidden | (key < first_keys.view(-1, 1, 1, 1))
    return _eager(q, k, v, scale, hidden).transpose(1, 2).flatten(0, 1)


def _eager(q: Tensor, k: Tensor, v: Tensor, scale: float | Tensor, hidden: Tensor | None) -> Tensor:
    """Products in the model's dtype and the softmax in fp32, as in Hugging Face's models."""
    scores = _heads_as_queries(q, k) @ k.transpose(2, 3) * scale
    if hidden is not None:
        scores = scores.masked_fill(hidden, -math.inf)
    return (scores.softmax(dim=3, dtype=torch.float32).to(q.dtype) @ v).reshape(*q.shape[:-1], -1)


def _sdpa(
    back_end: SDPBackend,
    shares_heads: bool,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    swa_len: int,
    **_: Any,
) -> Tensor:
    k, v = _in_window(k, v, swa_len)
    queries = q if shares_heads else _heads_as_queries(q, k)
    with sdpa_kernel(back_end):
        parameters = cuda.SDPAParams(queries, k, v, None, 0.0, False, shares_heads)
        if back_end in _CAN_USE and not _CAN_USE[back_end](parameters):
            raise NotImplementedError(f"{back_end.name} refuses these tensors")
        o = scaled_dot_product_attention(queries, k, v, scale=scale, enable_gqa=shares_heads)
    return o.reshape(q.shape)


def _in_window(k: Tensor, v: Tensor, window: int) -> tuple[Tensor, Tensor]:
    """Both as (B, Hkv, keys, D)."""
    return k[:, :, -window:], v.transpose(2, 3)[:, :, -window:]


def _heads_as_queries(q: Tensor, k: Tensor) -> Tensor:
    return q.reshape(len(q), k.shape[1], -1, k.shape[3])


# Each in its faster form. The last two would refuse or repeat shared KV heads.
SDPA_BACK_ENDS = {
    "cudnn": functools.partial(_sdpa, SDPBackend.CUDNN_ATTENTION, True),
    "flash": functools.partial(_sdpa, SDPBackend.FLASH_ATTENTION, True),
    "efficient": functools.partial(_sdpa, SDPBackend.EFFICIENT_ATTENTION, False),
    "math": functools.partial(_sdpa, SDPBackend.MATH, False),
}
