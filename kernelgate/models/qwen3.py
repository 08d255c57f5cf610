"""The patch for Qwen3 alone, which `kernelgate.qwen3` exports."""

from torch import nn

from kernelgate.models.families import QWEN3
from kernelgate.models.language import deferred_norm
from kernelgate.models.patching import Layer, layers_of, patch_layers, unpatch_layers

try:
    _DeferredRMSNorm = deferred_norm(QWEN3)  # its name in models pickled with an earlier release
except ModuleNotFoundError as error:
    error.add_note("kernelgate.qwen3 needs the `transformers` extra: pip install '.[transformers]'")
    raise


def patch(model: nn.Module) -> None:
    """As `kernelgate.models.patch`, for the Qwen3 layers of `model` and no others."""
    patch_layers(_qwen3_layers(model))


def unpatch(model: nn.Module) -> None:
    """Undo `patch`. After the last model, transformers is as it was."""
    unpatch_layers(_qwen3_layers(model))


def _qwen3_layers(model: nn.Module) -> list[Layer]:
    if layers := [layer for layer in layers_of(model) if layer.family is QWEN3]:
        return layers
    raise ValueError(f"model: expected Qwen3Attention layers, got a {type(model).__name__}")
