"""The packed layout (B, T, (Nq + 2·Nkv)·D): Q heads, then K, then V.

Kernels see it as *rows*, one per head of a token. A tile takes consecutive rows whichever token
they belong to, so every head count fills its tiles equally well.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common.integers import next_power_of_2

_VECTOR_BYTES = 16
_MAX_TILE_ROWS = 256


class PackedShape(NamedTuple):
    tokens: int  # B·T
    q_heads: int
    kv_heads: int
    head_dim: int
    dtype: torch.dtype

    @property
    def qk_heads(self) -> int:
        return self.q_heads + self.kv_heads

    @property
    def heads(self) -> int:
        return self.q_heads + 2 * self.kv_heads

    def tile_rows(self, tile_bytes: int) -> int:
        row_bytes = next_power_of_2(self.head_dim) * self.dtype.itemsize
        return min(tile_bytes // row_bytes, _MAX_TILE_ROWS)

    def constants(self) -> dict[str, int]:
        """What a model fixes, and a kernel may therefore be compiled for."""
        return {
            "Q_HEADS": self.q_heads,
            "KV_HEADS": self.kv_heads,
            "HEAD_DIM": self.head_dim,
            "BLOCK_D": next_power_of_2(self.head_dim),
        }


def stride_names(*tensors: str) -> list[str]:
    """The arguments that `stride_arguments` fills, none of which may cause a recompilation."""
    return ["length", *(f"{name}_{axis}" for name in tensors for axis in ("batch", "token"))]


def stride_arguments(packed: dict[str, Tensor], r_rms: Tensor | None = None) -> dict[str, Any]:
    """Describe (B, T, ·) views of one leading shape for `token_offset`.

    Strides of the packed tensors are given in units of ALIGN elements. That tells the compiler
    that 16-byte accesses are safe without specialising on the strides, and also when a stride is
    a multiple of 8 but not of 16, as with a head size of 72.
    """
    first = next(iter(packed.values()))
    batch, length, _ = first.shape
    strides = {name: _leading_strides(tensor, batch, length) for name, tensor in packed.items()}
    align = math.gcd(_VECTOR_BYTES // first.element_size(), *sum(strides.values(), ()))
    strides = {name: (outer // align, inner // align) for name, (outer, inner) in strides.items()}
    if r_rms is not None:
        strides["r_rms"] = _leading_strides(r_rms, batch, length)

    evenly_spaced = all(outer == inner * length for outer, inner in strides.values())
    arguments = {"length": None if evenly_spaced else length, "ALIGN": align}
    for name, (outer, inner) in strides.items():
        arguments[f"{name}_batch"], arguments[f"{name}_token"] = outer, inner
    return arguments


def _leading_strides(tensor: Tensor, batch: int, length: int) -> tuple[int, int]:
    # The stride of a dimension of size 1 is arbitrary, so choose the one that keeps tokens even.
    outer, inner, _ = tensor.stride()
    if length == 1:
        inner = outer if batch > 1 else 0
    return (outer if batch > 1 else inner * length), inner


@triton.jit
def token_offset(token, length, batch_stride, token_stride):
    """Where token number b·T + t starts. `length` is None if all tokens are evenly spaced."""
    if length is None:
        offset = token.to(tl.int64) * token_stride
    else:
        offset = (token // length).to(tl.int64) * batch_stride
        offset += (token % length).to(tl.int64) * token_stride
    return offset
