"""A decoding step of transformers' DeepSeek-V3 attention, from a cache of latents.

The model expands each cached latent into a key and a value for every head. Here the matrices that
expand it are absorbed into the query and the output, so that attention reads the latents alone.

Run it with `python examples/deepseek_attention.py`. Without a GPU, set TRITON_INTERPRET=1.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import DeepseekV3Config
from transformers.models.deepseek_v3 import modeling_deepseek_v3 as deepseek

from kernelgate import kernels

PAGE_SIZE = 16
Angles = tuple[Tensor, Tensor]


def rotated(layer: Any, x: Tensor, angles: Angles) -> Tensor:
    """`x` is (B, heads, L, channels)."""
    interleaved = layer.config.rope_interleave
    rope: Any = (
        deepseek.apply_rotary_pos_emb_interleave if interleaved else deepseek.apply_rotary_pos_emb
    )
    turned: Tensor = rope(x, x, *angles)[0]
    return turned


def latents_of(layer: Any, hidden: Tensor, angles: Angles) -> Tensor:
    """What the cache holds for each token: the compressed K and V, then the key's rotated part."""
    widths = [layer.kv_lora_rank, layer.qk_rope_head_dim]
    compressed, positional = layer.kv_a_proj_with_mqa(hidden).split(widths, dim=-1)
    positional = rotated(layer, positional[:, None], angles)[:, 0]
    return torch.cat([layer.kv_a_layernorm(compressed), positional], dim=-1)


def decode_step(
    layer: Any, hidden: Tensor, angles: Angles, cache: Tensor, lengths: Tensor, table: Tensor
) -> Tensor:
    """`hidden` is (B, 1, width), and the cache already holds its latents."""
    heads, plain = layer.num_heads, layer.qk_nope_head_dim
    to_key, to_value = layer.kv_b_proj.weight.view(heads, -1, layer.kv_lora_rank).split(
        [plain, layer.v_head_dim], dim=1
    )
    q = layer.q_b_proj(layer.q_a_layernorm(layer.q_a_proj(hidden))).view(len(hidden), heads, 1, -1)
    absorbed = torch.einsum("bhd,hdc->bhc", q[:, :, 0, :plain], to_key)
    o, _ = kernels.latent_attention(
        torch.cat([absorbed, rotated(layer, q[..., plain:], angles)[:, :, 0]], dim=-1),
        cache,
        lengths,
        block_table=table,
        scale=layer.scaling,
        value_dim=layer.kv_lora_rank,
    )
    output: Tensor = layer.o_proj(torch.einsum("bhc,hdc->bhd", o, to_value).flatten(1))
    return output


@torch.no_grad()
def errors(dtype: torch.dtype, device: str, **settings: Any) -> tuple[float, float]:
    """Relative errors against the model in float64: of this step, and of the model in `dtype`."""
    sizes: dict[str, Any] = {"hidden_size": 256, "q_lora_rank": 64}
    sizes |= {"num_attention_heads": 16, "num_key_value_heads": 16, "attn_implementation": "sdpa"}
    config = DeepseekV3Config(**sizes | settings)
    layer: Any = deepseek.DeepseekV3Attention(config, layer_idx=0).to(device, dtype)
    layer.q_b_proj.weight *= 8  # or every key would get much the same weight
    sequences, pages = 2, 6
    hidden = torch.randn(sequences, pages * PAGE_SIZE, config.hidden_size).to(device, dtype)
    positions = torch.arange(hidden.shape[1], device=device).expand(sequences, -1)
    cos, sin = deepseek.DeepseekV3RotaryEmbedding(config).to(device)(hidden, positions)

    table = torch.randperm(sequences * pages, device=device).view(sequences, pages)
    latents = latents_of(layer, hidden, (cos, sin))
    cache = latents.new_empty(sequences * pages, PAGE_SIZE, latents.shape[-1])
    cache[table] = latents.unflatten(1, (pages, PAGE_SIZE))
    lengths = torch.tensor([90, 37], device=device)
    last = torch.arange(sequences, device=device), lengths - 1
    angles = cos[last][:, None], sin[last][:, None]
    ours = decode_step(layer, hidden[last][:, None], angles, cache, lengths, table)

    theirs = layer(hidden, (cos, sin), None)[0][last]
    truth = layer.double()(hidden.double(), (cos.double(), sin.double()), None)[0][last]
    return float((ours - truth).norm() / truth.norm()), float(
        (theirs - truth).norm() / truth.norm()
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    ours, theirs = errors(torch.bfloat16, "cuda" if torch.cuda.is_available() else "cpu")
    print(f"Error against float64: {ours:.2%} from the latents, {theirs:.2%} for the model itself")
