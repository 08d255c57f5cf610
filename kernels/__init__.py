"""Triton kernels for the attention path. docs/kernels.md says what each computes."""

from .qk_norm import qk_norm_forward
from .qk_norm_grad import get_qknorm_backward_scratch_size, qk_norm_backward

__all__ = ["get_qknorm_backward_scratch_size", "qk_norm_backward", "qk_norm_forward"]
