"""The public name of the patch for Hugging Face's Qwen3."""

from kernelgate.models.qwen3 import _DeferredNorm, patch, unpatch  # noqa: F401 (pickles name it)

__all__ = ["patch", "unpatch"]
