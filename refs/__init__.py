"""Every kernel in plain PyTorch, with the same name and signature.

A reference rounds where the model rounds. Given float64 tensors it rounds nowhere, except to a
quantised format, which makes it the truth that errors are measured against.
"""

from .attention import decode_attention, fmha_multihead_decode_raw, latent_attention
from .decode_norm_rope import (
    decode_k_norm_rope_kvwrite_bf16,
    decode_k_norm_rope_kvwrite_devpos_bf16,
    decode_q_norm_rope_stage_bf16,
)
from .norm_rope import qk_norm_rope
from .nvfp4 import fake_quantize_kv, fake_quantize_nvfp4, fake_quantize_q
from .paged_append import qkv_norm_rope_append
from .qk_norm import qk_norm_backward, qk_norm_forward
from .qkv_cache import qkv_split_rope_kvcache_bf16
from .qkv_split import qkv_split_joint3_cat_bf16, qkv_split_norm_rope_bf16
from .rope_3d import triton_qk_norm_rope

__all__ = [
    "decode_attention",
    "decode_k_norm_rope_kvwrite_bf16",
    "decode_k_norm_rope_kvwrite_devpos_bf16",
    "decode_q_norm_rope_stage_bf16",
    "fake_quantize_kv",
    "fake_quantize_nvfp4",
    "fake_quantize_q",
    "fmha_multihead_decode_raw",
    "latent_attention",
    "qk_norm_backward",
    "qk_norm_forward",
    "qk_norm_rope",
    "qkv_norm_rope_append",
    "qkv_split_joint3_cat_bf16",
    "qkv_split_norm_rope_bf16",
    "qkv_split_rope_kvcache_bf16",
    "triton_qk_norm_rope",
]
