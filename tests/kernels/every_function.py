"""A small case for each public function, for tests of how all of them are called."""

import dataclasses

import pytest
import torch

from kernelgate.measure import TensorFactory
from kernelgate.suite import attention, norm_rope, nvfp4, paged_append, qk_norm
from kernelgate.suite.latent import latent_case
from tests.kernels import rope_support


def _with_output(case, like):
    def arguments(make):
        made = case.arguments(make)
        return made | {"out": make.output(made[like].shape, made[like].dtype)}

    return dataclasses.replace(case, arguments=arguments)


def _in_bytes(case):
    """PyTorch's own checks cannot compute with float8."""

    def arguments(make):
        made = case.arguments(make)
        return made | {name: made[name].view(torch.uint8) for name in ("k_cache", "v_cache")}

    return dataclasses.replace(case, arguments=arguments)


_PACKED = qk_norm.Shape(2, 3, 4, 2, 16, torch.bfloat16)
_HEADS = norm_rope.Shape(2, 3, 4, 2, 16)
_TILES = (1, 2, 20, 32)
_PAGED = attention.cache_case([40, 7], (4, 2, 16), sinks=True)
_DRAFTS = attention.cache_case([40, 7], (4, 2, 16), fp8=True, queries=[3, 1], padding=[2, 0])

FUNCTIONS = {
    "qk_norm_forward": qk_norm.forward_case(_PACKED),
    "qk_norm_backward": qk_norm.backward_case(_PACKED),
    "qkv_split_norm_rope_bf16": rope_support.split(),
    "qkv_split_joint3_cat_bf16": rope_support.joint3(),
    "qkv_split_rope_kvcache_bf16": rope_support.cache(),
    "decode_q_norm_rope_stage_bf16": rope_support.decode_q(),
    "decode_k_norm_rope_kvwrite_bf16": rope_support.decode_kv(),
    "decode_k_norm_rope_kvwrite_devpos_bf16": rope_support.devpos(),
    "triton_qk_norm_rope": rope_support.rope_3d(),
    "qk_norm_rope": norm_rope.forward_case(_HEADS),
    "qk_norm_rope_across": norm_rope.forward_case(_HEADS._replace(across_heads=True)),
    "qk_norm_rope_backward": norm_rope.backward_case(_HEADS),
    "qkv_norm_rope_append": paged_append.append_case(3, 4, 2, 16),
    "fake_quantize_nvfp4": nvfp4.nvfp4_case(_TILES, block=16),
    "fake_quantize_nvfp4_out": _with_output(nvfp4.nvfp4_case(_TILES, block=16), "x"),
    "fmha_multihead_decode_raw": attention.fmha_case((2, 4, 2, 40, 16), queries=2, bias=True),
    "decode_attention": _with_output(_PAGED, "q"),
    "decode_attention_fp8_drafts": _with_output(_in_bytes(_DRAFTS), "q"),
    "latent_attention": latent_case([40, 7], (4, 24, 16), page_size=16, sinks=True),
    "latent_attention_out": _with_output(latent_case([40, 7], (4, 16, 16), queries=[2, 1]), "q"),
    "qkv_norm_rope_append_fp8": _in_bytes(paged_append.append_case(3, 4, 2, 16, fp8=True)),
}
TRITON_KERNELS = {
    "fake_quantize_q": nvfp4.q_case(_TILES, block=16),
    "fake_quantize_kv": nvfp4.kv_case(_TILES, block=16),
}
CASES = FUNCTIONS | TRITON_KERNELS
every_function = pytest.mark.parametrize("name", FUNCTIONS)
every_function_and_kernel = pytest.mark.parametrize("name", CASES)


def tensors_in(arguments):
    return {name: value for name, value in arguments.items() if torch.is_tensor(value)}


def outputs_given(case, device):
    """The names of the arguments that the case makes as outputs."""
    make = TensorFactory(device)
    return [n for n, x in tensors_in(case.arguments(make)).items() if not make._is_input(x)]
