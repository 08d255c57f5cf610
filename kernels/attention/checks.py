"""Argument checks for decode attention."""

from torch import Tensor

from ..common.checks import (
    MAX_HEAD_DIM,
    MAX_HEADS,
    check_count,
    check_float_dtype,
    check_heads_in_all,
    check_is_tensor,
    check_like,
    check_tensor,
)

MAX_QUERIES = 16
# Keys and tiles of keys are numbered in int32.
MAX_KEYS = 2**30
MAX_KEYS_IN_ALL = 2**34


def check_dimensions(name: str, tensor: Tensor, *axes: str) -> None:
    check_is_tensor(name, tensor)
    if tensor.dim() != len(axes):
        raise ValueError(f"{name}: expected shape ({', '.join(axes)}), got {tuple(tensor.shape)}")


def check_queries(q: Tensor, *axes: str) -> None:
    check_dimensions("q", q, *axes)
    check_float_dtype("q", q.dtype)
    check_tensor("q", q, None, q.dtype, q.device)
    for axis, most in (("H", MAX_HEADS), ("T", MAX_QUERIES), ("D", MAX_HEAD_DIM)):
        if axis in axes and not 1 <= q.shape[axes.index(axis)] <= most:
            raise ValueError(f"q: expected {axis} from 1 to {most}, got shape {tuple(q.shape)}")
    check_heads_in_all("q", q.numel() // q.shape[-1])


def check_kv_heads(name: str, kv_heads: int, heads: int) -> None:
    if kv_heads == 0 or heads % kv_heads:
        raise ValueError(
            f"{name}: expected a count of KV heads that divides the {heads} heads of q, "
            f"got {kv_heads}"
        )


def check_capacity(name: str, sequences: int, keys: int) -> None:
    if keys > MAX_KEYS or sequences * keys > MAX_KEYS_IN_ALL:
        raise ValueError(
            f"{name}: expected room for at most 2³⁰ keys in a sequence and 2³⁴ in the batch, "
            f"got {sequences} sequences of {keys}"
        )


def check_window(name: str, value: int, capacity: int) -> int:
    """A window beyond every key hides none, so "no limit" may be written as any large number."""
    return min(check_count(name, value, least=0, most=2**63 - 1), capacity + MAX_QUERIES)


def check_values(v: Tensor, k: Tensor) -> bool:
    """Check V as (B, Hkv, D, N), and say whether its keys are innermost."""
    sequences, kv_heads, keys, head_dim = k.shape
    check_like("v", v, (sequences, kv_heads, head_dim, keys), k.dtype, k.device)
    if v.stride(2) == 1 or head_dim == 1 or v.numel() == 0:
        return False
    if v.stride(3) != 1 and keys > 1:
        raise ValueError(
            f"v: expected one of its last two dimensions dense (stride 1), got strides {v.stride()}"
        )
    return True
