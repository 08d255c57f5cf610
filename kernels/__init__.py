"""Triton kernels for the attention path. docs/api.md lists them."""

if __name__ == "kernels":
    from kernelgate._name_clash import give_way

    give_way(__file__)
else:
    from .attention.functions import decode_attention, fmha_multihead_decode_raw
    from .attention.latent import latent_attention
    from .nvfp4.functions import fake_quantize_nvfp4
    from .nvfp4.qkv_kernels import fake_quantize_kv, fake_quantize_q
    from .qk_norm.functions import (
        get_qknorm_backward_scratch_size,
        qk_norm_backward,
        qk_norm_forward,
    )
    from .rope.decode_norm_rope import (
        decode_k_norm_rope_kvwrite_bf16,
        decode_k_norm_rope_kvwrite_devpos_bf16,
        decode_q_norm_rope_stage_bf16,
    )
    from .rope.norm_rope import qk_norm_rope
    from .rope.paged_append import qkv_norm_rope_append
    from .rope.qkv_cache import qkv_split_rope_kvcache_bf16
    from .rope.qkv_split import qkv_split_joint3_cat_bf16, qkv_split_norm_rope_bf16
    from .rope.rope_3d import triton_qk_norm_rope

__all__ = [
    "decode_attention",
    "decode_k_norm_rope_kvwrite_bf16",
    "decode_k_norm_rope_kvwrite_devpos_bf16",
    "decode_q_norm_rope_stage_bf16",
    "fake_quantize_kv",
    "fake_quantize_nvfp4",
    "fake_quantize_q",
    "fmha_multihead_decode_raw",
    "get_qknorm_backward_scratch_size",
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
