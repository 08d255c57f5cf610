"""What users of `kernelgate.models` feel: decoding steps, and a block each of Flux and Wan.

Needs a GPU, and the extras `transformers` and `diffusers`. The weights are random. The tests check
these paths on small models, so the cases here only guard their time and memory.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
import transformers
from diffusers.models.transformers.transformer_flux import FluxSingleTransformerBlock
from diffusers.models.transformers.transformer_wan import WanTransformerBlock
from torch import Tensor, nn

from kernelgate import models
from kernelgate.measure import Case, TensorFactory
from kernelgate.models.generation.cache import Cache
from kernelgate.models.generation.fused_path import fused_path_for
from kernelgate.models.generation.request import Request
from kernelgate.models.generation.step import Step

BF16 = torch.bfloat16
FIELDS = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "head_dim"
MODELS = {
    "qwen3-8layers": ("qwen3", 8192, (4096, 12288, 8, 32, 128)),  # of Qwen3-8B's size
    "qwen3-0.6b": ("qwen3", 151936, (1024, 3072, 28, 16, 128)),
    "llama3.2-1b": ("llama", 128256, (2048, 8192, 16, 32, 64)),
}
KV_HEADS = 8


@functools.cache
def language_model(name: str) -> Any:
    family, vocabulary, sizes = MODELS[name]
    fields = dict(zip(FIELDS, sizes, strict=True))
    config = transformers.AutoConfig.for_model(
        family, vocab_size=vocabulary, num_key_value_heads=KV_HEADS, **fields
    )
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=BF16)


def step_case(name: str, batch: int, keys: int) -> Case:
    _, vocabulary, (width, inner, layers, heads, size) = MODELS[name]
    padding = [keys // 32 * row for row in range(batch)]

    @functools.cache
    def step() -> Step:
        cached = torch.randn(batch, KV_HEADS, keys, size, dtype=BF16, device="cuda")
        prefilled = transformers.DynamicCache([(cached, cached)] * layers)
        is_token = (torch.arange(keys) >= torch.tensor(padding)[:, None]).cuda()
        cache = Cache(prefilled, cached, is_fp8=False, has_softcap=False)
        cache.take_over(prefilled, is_token, keys + 1024)
        positions = is_token.sum(1, keepdim=True)
        inputs = {"input_ids": positions, "position_ids": positions}
        request = Request(inputs, inputs, is_token, has_padding=batch > 1)
        path = fused_path_for(language_model(name), cache, request)
        assert path, "the fused path no longer takes this model"
        path.prepare(inputs)
        return Step(path, cache, inputs)

    @torch.no_grad()
    def kernel(tokens: Tensor) -> Tensor:
        step().inputs["input_ids"].copy_(tokens[:, None])
        with step().cache.undoing_a_step():
            return step().forward()

    weights = width * (layers * (2 * (heads + KV_HEADS) * size + 3 * inner) + vocabulary)
    return Case(
        id=f"decoding_step-{name}-{batch}x{keys}",
        arguments=lambda make: [make.integers((batch,), torch.int64, high=vocabulary)],
        kernel=kernel,
        bytes_moved=2 * (weights + layers * 2 * KV_HEADS * size * (batch * keys - sum(padding))),
    )


def block_case(name: str, make_block: Callable[[], nn.Module], arguments: Any) -> Case:
    """Its `eager` and `compile` peers are the block as it comes."""
    plain = make_block().to("cuda", BF16).requires_grad_(False)
    models.patch(patched := copy.deepcopy(plain))
    peers = {"patched and compiled": torch.compile(patched, fullgraph=True)}
    return Case(id=name, arguments=arguments, kernel=patched, eager=plain, peers=peers)


def tables(make: TensorFactory, *shape: int) -> tuple[Tensor, Tensor]:
    angles = make.normal((*shape, 64), torch.float32).repeat_interleave(2, dim=-1)
    return angles.cos(), angles.sin()


CASES = [
    step_case("qwen3-8layers", 1, 4096),
    step_case("qwen3-8layers", 16, 4096),
    step_case("qwen3-0.6b", 1, 1024),
    step_case("llama3.2-1b", 16, 1024),
    block_case(
        "flux_single_block-4096+512",
        lambda: FluxSingleTransformerBlock(3072, 24, 128),
        lambda make: [
            *(make.normal(x, BF16) for x in ((1, 4096, 3072), (1, 512, 3072), (1, 3072))),
            tables(make, 4608),
        ],
    ),
    block_case(
        "wan_1.3b_block-8190",
        lambda: WanTransformerBlock(1536, 8960, 12, cross_attn_norm=True),
        lambda make: [
            *(make.normal(x, BF16) for x in ((1, 8190, 1536), (1, 512, 1536), (1, 6, 1536))),
            tables(make, 1, 8190, 1),
        ],
    ),
]
