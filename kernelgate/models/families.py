"""The families of transformers that we know. Nothing here imports one that is not in use."""

import importlib
from dataclasses import dataclass
from typing import Any

from torch import nn


@dataclass(frozen=True)
class Family:
    name: str
    package: str  # under transformers.models
    prefix: str  # of its classes' names
    has_qk_norm: bool = False
    across_heads: bool = False
    weight_offset: float = 0.0
    eps_name: str = "variance_epsilon"
    repeats_angles: bool = True  # its tables hold each angle twice
    decodes: bool = True  # by the fused path
    caps_logits: bool = False  # by `final_logit_softcapping`, which other families ignore
    has_sinks: bool = False
    has_gated_mlp: bool = True
    # A layer's names for those before and after attention, and before and after the MLP.
    norms: tuple[str | None, ...] = "input_layernorm", None, "post_attention_layernorm", None

    @property
    def modeling(self) -> Any:
        return importlib.import_module(self.modeling_name)

    @property
    def modeling_name(self) -> str:
        return f"transformers.models.{self.package}.modeling_{self.package}"

    @property
    def attention(self) -> Any:
        return getattr(self.modeling, f"{self.prefix}Attention")

    @property
    def norm(self) -> Any:
        return getattr(self.modeling, f"{self.prefix}RMSNorm")


FAMILIES = (
    Family("Llama", "llama", "Llama"),
    Family("Mistral", "mistral", "Mistral"),
    Family("Qwen2", "qwen2", "Qwen2"),
    Family("Qwen3", "qwen3", "Qwen3", has_qk_norm=True),
    Family("Qwen3-MoE", "qwen3_moe", "Qwen3Moe", has_qk_norm=True),
    # Its positions have three axes.
    Family("Qwen3-VL", "qwen3_vl", "Qwen3VLText", has_qk_norm=True, decodes=False),
    Family(
        "OLMo 2",
        "olmo2",
        "Olmo2",
        has_qk_norm=True,
        across_heads=True,
        norms=(None, "post_attention_layernorm", None, "post_feedforward_layernorm"),
    ),
    Family(
        "Gemma 3",
        "gemma3",
        "Gemma3",
        has_qk_norm=True,
        weight_offset=1.0,
        eps_name="eps",
        caps_logits=True,
        norms=(
            *("input_layernorm", "post_attention_layernorm"),
            *("pre_feedforward_layernorm", "post_feedforward_layernorm"),
        ),
    ),
    Family(
        "gpt-oss", "gpt_oss", "GptOss", repeats_angles=False, has_sinks=True, has_gated_mlp=False
    ),
)
_BY_ATTENTION = {(one.modeling_name, f"{one.prefix}Attention"): one for one in FAMILIES}


def family_of(layer: nn.Module) -> Family | None:
    """If it is an attention layer of one."""
    names = ((kind.__module__, kind.__name__) for kind in type(layer).__mro__)
    return next((_BY_ATTENTION[name] for name in names if name in _BY_ATTENTION), None)
