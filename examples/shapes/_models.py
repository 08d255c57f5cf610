"""The attention layers of published models. Models that share a layer's shape are listed once."""

from collections.abc import Iterable
from typing import NamedTuple


class Layer(NamedTuple):
    heads: int
    kv_heads: int
    head_dim: int
    window: int = 0
    softcap: int = 0
    sinks: bool = False
    rotated: int | None = None  # channels; by default all
    interleaved: bool = False
    norm_across_heads: bool = False


LANGUAGE_MODELS = {
    "Falcon 7B": Layer(71, 1, 64),
    "Falcon 40B": Layer(128, 8, 64),
    "Gemma 2 9B": Layer(16, 8, 256, window=4096, softcap=50),
    "Gemma 2 27B": Layer(32, 16, 128, window=4096, softcap=50),
    "Gemma 3 1B": Layer(4, 1, 256, window=512),
    "Gemma 3 4B": Layer(8, 4, 256, window=1024),
    "Gemma 3 27B": Layer(32, 16, 128, window=1024),
    "GLM-4 9B": Layer(32, 2, 128, rotated=64, interleaved=True),
    "GLM-4.5": Layer(96, 8, 128, rotated=64),
    "gpt-oss, with a window": Layer(64, 8, 64, window=128, sinks=True),
    "gpt-oss, without": Layer(64, 8, 64, sinks=True),
    "Llama 2 7B": Layer(32, 32, 128),
    "Llama 3 8B, Qwen3-8B": Layer(32, 8, 128),
    "Llama 3 70B, Qwen3-32B": Layer(64, 8, 128),
    "Llama 3.1 405B": Layer(128, 8, 128),
    "Llama 3.2 1B": Layer(32, 8, 64),
    "Llama 3.2 3B": Layer(24, 8, 128),
    "Mistral 7B": Layer(32, 8, 128, window=4096),
    "Mixtral 8x22B": Layer(48, 8, 128),
    "OLMo 2 7B": Layer(32, 32, 128, norm_across_heads=True),
    "OLMo 2 32B": Layer(40, 8, 128, norm_across_heads=True),
    "Phi-2": Layer(32, 32, 80, rotated=32),
    "Phi-3 mini": Layer(32, 32, 96),
    "Phi-4": Layer(40, 10, 128),
    "Qwen2.5-0.5B": Layer(14, 2, 64),
    "Qwen2.5-1.5B": Layer(12, 2, 128),
    "Qwen2.5-7B": Layer(28, 4, 128),
    "Qwen3-0.6B": Layer(16, 8, 128),
    "Qwen3-14B": Layer(40, 8, 128),
    "Qwen3-30B-A3B": Layer(32, 4, 128),
    "Qwen3-235B-A22B": Layer(64, 4, 128),
    "Qwen3-Next": Layer(16, 2, 256, rotated=64),
    "SmolLM2 135M": Layer(9, 3, 64),
    "SmolLM3": Layer(16, 4, 128),
    "StarCoder": Layer(48, 1, 128),
    "StarCoder2 7B": Layer(36, 4, 128, window=4096),
}
# These keep no cache.
IMAGE_AND_VIDEO_MODELS = {
    "CogVideoX 5B": Layer(48, 48, 64, interleaved=True),
    "FLUX.1": Layer(24, 24, 128, interleaved=True),
    "Lumina 2": Layer(24, 8, 96, interleaved=True),
    "Qwen2.5-VL's vision tower": Layer(16, 16, 80),
    "Qwen3-VL's vision tower": Layer(16, 16, 72),
    "Wan 1.3B": Layer(12, 12, 128, interleaved=True, norm_across_heads=True),
    "Wan 14B": Layer(40, 40, 128, interleaved=True, norm_across_heads=True),
}
# Each head reads the one latent of 576 channels.
LATENT_MODELS = {
    "DeepSeek-V2-Lite": Layer(16, 1, 576),
    "DeepSeek-V3": Layer(128, 1, 576),
    "Kimi K2": Layer(64, 1, 576),
}


def whole_and_split(layers: Iterable[Layer]) -> list[Layer]:
    """Give what one of 1, 2, 4 or 8 cards holds. With too few KV heads, cards repeat them."""
    return [
        layer._replace(heads=layer.heads // cards, kv_heads=max(layer.kv_heads // cards, 1))
        for layer in layers
        for cards in (1, 2, 4, 8)
        if layer.heads % cards == 0
        if layer.kv_heads % cards == 0 or cards % layer.kv_heads == 0
        if cards == 1 or not layer.norm_across_heads  # whose sum needs all heads on one card
    ]
