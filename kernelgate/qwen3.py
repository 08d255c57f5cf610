"""The public name of the patch for Hugging Face's Qwen3."""

from kernelgate.models.qwen3 import _DeferredRMSNorm, patch, unpatch

__all__ = ["patch", "unpatch"]

_DeferredNorm = _DeferredRMSNorm  # its name in models that were pickled with an earlier release
