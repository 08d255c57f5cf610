"""Every kernel in plain PyTorch, with the same name and signature.

A reference rounds where the model rounds. Given float64 tensors it rounds nowhere, which makes it
the truth that errors are measured against.
"""

from .qk_norm import qk_norm_backward, qk_norm_forward

__all__ = ["qk_norm_backward", "qk_norm_forward"]
