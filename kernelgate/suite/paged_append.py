"""Cases for the split, norm, rotation and paged cache write of a serving step."""

from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from kernelgate import kernels, refs
from kernelgate.measure import Case, TensorFactory, Tolerance
from kernelgate.refs.paged_append import _without_padding
from kernelgate.suite._inputs import (
    DTYPE_NAMES,
    EXACT,
    ROTATED,
    cos_and_sin,
    fp8_scales,
    norm_weight,
    shuffled,
)

_SPARE_PAGES = 2  # they must stay as they were
_CACHES = "k_cache", "v_cache"
# Before it is rounded, K differs in the last bits of fp32. Now and then that decides a tie.
FP8_STEP = Tolerance(rtol=2**-3, atol=2**-9, p99=0)


def append_case(
    tokens: int,
    q_heads: int = 32,
    kv_heads: int = 8,
    head_dim: int = 128,
    dtype: torch.dtype = torch.bfloat16,
    groups: tuple[str, ...] = (),
    *,
    page_size: int = 16,
    rotated: int | None = None,
    fp8: bool = False,
) -> Case:
    """Each token has a position and a slot of its own, both in random order."""
    width, rotated = (q_heads + 2 * kv_heads) * head_dim, head_dim if rotated is None else rotated
    pages = -(-tokens // page_size) + _SPARE_PAGES
    slots, cache_dtype = pages * page_size, torch.float8_e4m3fn if fp8 else dtype

    def arguments(make: TensorFactory) -> dict[str, Any]:
        table, pairs = make.normal((slots, rotated), dtype), rotated // 2
        table[:, :pairs], table[:, pairs:] = cos_and_sin(make, (slots, pairs), dtype)
        return {
            "qkv": make.normal((tokens, width), dtype),
            "q_weight": norm_weight(make, head_dim, dtype),
            "k_weight": norm_weight(make, head_dim, dtype),
            "cos_sin_cache": table,
            "positions": shuffled(make, slots, tokens),
            "k_cache": make.output((pages, page_size, kv_heads, head_dim), cache_dtype),
            "v_cache": make.output((pages, page_size, kv_heads, head_dim), cache_dtype),
            "slot_mapping": shuffled(make, slots, tokens),
            **(fp8_scales(make, kv_heads) if fp8 else {}),
        }

    heads = f"q{q_heads}kv{kv_heads}d{head_dim}" + (f"-r{rotated}" if rotated != head_dim else "")
    values = tokens * (2 * width + rotated) + 2 * head_dim
    saved = 2 * tokens * kv_heads * head_dim * (dtype.itemsize - cache_dtype.itemsize)
    return Case(
        id=f"qkv_norm_rope_append-{tokens}-{heads}{'-fp8' * fp8}-{DTYPE_NAMES[dtype]}",
        arguments=arguments,
        kernel=kernels.qkv_norm_rope_append,
        reference=refs.qkv_norm_rope_append,
        eager=_without_padding,
        outputs={
            "q": ROTATED[dtype],
            "k_cache": FP8_STEP if fp8 else ROTATED[dtype],
            "v_cache": EXACT,
        },
        bytes_moved=values * dtype.itemsize + tokens * 2 * torch.int64.itemsize - saved,
        quantised_from={name: partial(_unquantised, name) for name in _CACHES if fp8},
        groups=groups,
        interpretable="smoke" in groups,
    )


def _unquantised(name: str, k_scale: Tensor, v_scale: Tensor, **arguments: Any) -> Tensor:
    """What that cache would hold in fp32, in units of its scale."""
    wide = {key: arguments[key].float() for key in ("qkv", *_CACHES)}
    refs.qkv_norm_rope_append(**arguments | wide)
    return cast(Tensor, wide[name] / (k_scale if name == "k_cache" else v_scale)[:, None])


CASES = [
    # Qwen3-8B's heads.
    append_case(1, groups=("smoke", "headline")),
    append_case(64, groups=("headline",)),
    append_case(4096, groups=("headline",)),
    append_case(4096, fp8=True),
    append_case(8192, 16, 16, 80, rotated=32, fp8=True),  # the slowest published heads
    append_case(7, 6, 3, 80, groups=("smoke",), page_size=5, rotated=32, fp8=True),
    append_case(11, 6, 3, 80, torch.float32, ("smoke",), page_size=5, rotated=32),
]
