"""Cases for decode attention."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kernelgate import kernels, refs
from kernelgate.measure import Case, TensorFactory, Tolerance
from kernelgate.suite._attention_peers import SDPA_BACK_ENDS, eager_dense, eager_paged
from kernelgate.suite._inputs import DTYPE_NAMES, FP8_SCALE, fp8_scales, shuffled

# The bound on each element finds a single wrong one, and allows for weights that are rounded to the
# dtype. Over many keys `o` is far smaller than that bound, and the ratio does the work.
O_TOLERANCES = {
    torch.bfloat16: Tolerance(rtol=2**-7, atol=2**-7, error_ratio=2),
    torch.float16: Tolerance(rtol=2**-10, atol=2**-10, error_ratio=2),
    torch.float32: Tolerance(rtol=1e-5, atol=1e-5, error_ratio=2),
}
LSE_TOLERANCE = Tolerance(rtol=1e-6, atol=1e-5)


def fmha_case(
    shape: tuple[int, int, int, int, int],
    dtype: torch.dtype = torch.bfloat16,
    group: str = "all",
    *,
    queries: int = 1,
    n_comp: int = 0,
    swa_len: int = 0,
    bias: bool = False,
    dense_v: bool = False,
) -> Case:
    """`shape` is (B, H, Hkv, N, D). Unless `dense_v`, V is a transposed view, laid out like K."""
    batch, heads, kv_heads, keys, head_dim = shape

    def arguments(make: TensorFactory) -> dict[str, Any]:
        return {
            "q": make.normal((batch, heads, queries, head_dim), dtype),
            "k": make.normal((batch, kv_heads, keys, head_dim), dtype),
            "v": make.normal((batch, kv_heads, head_dim, keys), dtype)
            if dense_v
            else make.normal((batch, kv_heads, keys, head_dim), dtype).transpose(2, 3),
            "scale": head_dim**-0.5,
            "n_comp": n_comp,
            "swa_len": swa_len,
            "is_causal": True,
            "sink_bias": make.normal((batch, heads), torch.float32) if bias else None,
        }

    keys_read = min(n_comp + swa_len + queries - 1, keys) if swa_len else keys
    options = {"t": queries * (queries > 1), "comp": n_comp, "window": swa_len}
    options |= {"bias": bias, "dense_v": dense_v}
    is_plain = queries == 1 and not n_comp and not bias
    return Case(
        id=_name("fmha_decode", f"{batch}x{keys}", heads, kv_heads, head_dim, options, dtype),
        arguments=arguments,
        kernel=kernels.fmha_multihead_decode_raw,
        reference=refs.fmha_multihead_decode_raw,
        eager=eager_dense if is_plain else None,
        peers={"sdpa": SDPA_BACK_ENDS} if is_plain else {},
        outputs={"o": O_TOLERANCES[dtype], "lse": LSE_TOLERANCE},
        bytes_moved=_bytes(batch * heads * queries, batch * kv_heads * keys_read, head_dim, dtype)
        + bias * batch * heads * 4,
        groups=(group,),
        interpretable=group == "smoke",
    )


def cache_case(
    lengths: Sequence[int],
    head_shape: tuple[int, int, int] = (32, 8, 128),
    dtype: torch.dtype = torch.bfloat16,
    group: str = "all",
    *,
    page_size: int = 16,
    room: int = 0,
    window: int = 0,
    softcap: int = 0,
    sinks: bool = False,
    fp8: bool = False,
    queries: Sequence[int] = (),
    padding: Sequence[int] = (),
) -> Case:
    """`head_shape` is (H, Hkv, D). A page size of 0 gives a dense cache.

    `room` is how many keys the table or the dense cache has room for, if more than the longest.
    `queries` and `padding` have a count for each sequence, and the lengths include both.
    """
    heads, kv_heads, head_dim = head_shape
    batch, capacity = len(lengths), max(room, *lengths)
    page_counts = [-(-length // page_size) if page_size else 0 for length in lengths]
    cache_shape = (sum(page_counts), page_size) if page_size else (batch, capacity)
    tokens, cache_dtype = sum(queries) or batch, torch.float8_e4m3fn if fp8 else dtype
    spread = 1 / FP8_SCALE if fp8 else 1.0

    def arguments(make: TensorFactory) -> dict[str, Any]:
        made: dict[str, Any] = {
            "q": make.normal((tokens, heads, head_dim), dtype),
            "k_cache": make.normal((*cache_shape, kv_heads, head_dim), cache_dtype, std=spread),
            "v_cache": make.normal((*cache_shape, kv_heads, head_dim), cache_dtype, std=spread),
            "seq_lens": torch.tensor(lengths, dtype=torch.int32, device=make.device),
        }
        if page_size:
            made["block_table"] = shuffled_table(make, page_counts, -(-capacity // page_size))
        if sinks:
            made["sinks"] = make.normal((heads,), torch.float32, mean=2.0)
        if fp8:
            made |= fp8_scales(make, kv_heads)
        if queries:
            made |= {"query_starts": make.cu_seqlens(queries), "max_queries": max(queries)}
        if padding:
            made["first_keys"] = torch.tensor(padding, dtype=torch.int32, device=make.device)
        optional = {"window": window, "softcap": float(softcap)}
        return made | {name: value for name, value in optional.items() if value}

    size = f"{batch}x{lengths[0]}" if len(set(lengths)) == 1 else f"{batch}ragged{sum(lengths)}"
    options: dict[str, int | str] = {"t": "or".join(map(str, sorted(set(queries))))}
    options |= {"page": page_size, "room": room, "window": window}
    options |= {"softcap": softcap, "sinks": sinks, "padded": sum(padding), "fp8": fp8}
    keys_read = [
        min(length - hidden, window + count - 1 if window else length) * (count > 0)
        for length, hidden, count in zip(
            lengths, padding or [0] * batch, queries or [1] * batch, strict=True
        )
    ]
    is_plain = page_size and not (window or softcap or sinks) and len(set(queries)) < 2
    entries = sum(-(-keys // page_size) for keys in keys_read) if page_size else 0
    return Case(
        id=_name("decode_attention", size, heads, kv_heads, head_dim, options, dtype),
        arguments=arguments,
        kernel=kernels.decode_attention,
        reference=refs.decode_attention,
        eager=eager_paged if is_plain else None,
        outputs={"o": O_TOLERANCES[dtype], "lse": LSE_TOLERANCE},
        bytes_moved=_bytes(tokens * heads, 0, head_dim, dtype)
        + 2 * kv_heads * sum(keys_read) * head_dim * cache_dtype.itemsize
        + (batch + entries + sinks * heads + len(queries) + len(padding)) * 4,
        groups=(group,),
        interpretable=group == "smoke",
    )


def shuffled_table(make: TensorFactory, page_counts: Sequence[int], width: int) -> Tensor:
    """Unused entries are 0."""

    def fill() -> tuple[Tensor]:
        pages = shuffled(make, sum(page_counts), sum(page_counts)).int()
        table = pages.new_zeros(len(page_counts), width)
        for row, own in zip(table, pages.split(list(page_counts)), strict=True):
            row[: len(own)] = own
        return (table,)

    return make._once(("table", *page_counts, width), fill)[0]


def _bytes(rows: int, keys: int, head_dim: int, dtype: torch.dtype) -> int:
    """Count the bytes of `q`, `o`, `lse`, and the keys and values that are visible."""
    return 2 * (rows + keys) * head_dim * dtype.itemsize + rows * 4


def _name(
    operation: str,
    size: str,
    heads: int,
    kv_heads: int,
    head_dim: int,
    options: Mapping[str, int | str],
    dtype: torch.dtype,
) -> str:
    chosen = [
        name if value is True else f"{name}{value}" for name, value in options.items() if value
    ]
    parts = [operation, size, f"q{heads}kv{kv_heads}d{head_dim}", *chosen, DTYPE_NAMES[dtype]]
    return "-".join(parts)


# As many keys as the case with one sequence of 32,768, which it should take about as long as.
_VERY_UNEQUAL = (100, 4000, 1, 500, 8191, 25, 0, 2000, 300, 10, 1000, 2, 200, 50, 5, 16384)
_SERVING_SIZES = (1, 4096), (1, 32768), (16, 4096), (64, 1024), (64, 4096)

CASES = [
    fmha_case((1, 1, 1, 128, 64)),
    fmha_case((1, 32, 8, 4096, 128)),
    fmha_case((1, 32, 8, 32768, 128), group="headline"),
    fmha_case((16, 32, 8, 4096, 128), group="headline"),
    fmha_case((64, 32, 8, 1024, 128)),
    fmha_case((8, 64, 8, 8192, 64)),
    fmha_case((1, 128, 1, 1152, 512)),
    fmha_case((32, 128, 1, 1152, 512), group="headline"),
    fmha_case((1, 32, 8, 4096, 128), dense_v=True),
    fmha_case((16, 32, 8, 4096, 128), dense_v=True),
    fmha_case((1, 1, 1, 32768, 64), swa_len=128),
    cache_case([4096]),
    cache_case([32768]),
    cache_case([4096] * 16, group="headline"),
    cache_case([1024] * 64),
    cache_case(_VERY_UNEQUAL),
    *(cache_case([keys] * batch, fp8=True) for batch, keys in _SERVING_SIZES),
    *(cache_case([4096] * 16, queries=[t] * 16, fp8=fp8) for fp8 in (False, True) for t in (4, 8)),
    # These two read as many keys as 16 × 4,096.
    cache_case([4096] * 16, queries=[1, 8] * 8),
    cache_case([8192] * 16, padding=[4096 + 500 * shift - 3750 for shift in range(16)]),
    # The slowest published shapes: StarCoder2's heads with 16 drafts, and StarCoder's in FP8.
    cache_case([4096] * 16, (36, 4, 128), page_size=64, window=4096, queries=[16] * 16),
    cache_case([4096] * 128, (48, 1, 128), fp8=True),
    # Falcon 7B's are slower still. A larger batch would need over 20 GB for its reference.
    cache_case([4096] * 48, (71, 1, 64), page_size=64, queries=[16] * 48),
    cache_case(range(8, 4096, 16), (71, 1, 64), page_size=64, queries=[2] * 256, fp8=True),
    # Every option, at sizes that are not round.
    fmha_case((1, 14, 2, 900, 72), group="smoke", queries=3, n_comp=70, swa_len=500, bias=True),
    cache_case(
        (1100, 0, 37), (8, 1, 64), torch.float16, "smoke", window=900, softcap=3, sinks=True
    ),
    cache_case([300], (3, 1, 80), torch.float32, "smoke", page_size=0, room=400),
    cache_case(
        (900, 5, 37),
        (6, 2, 80),
        group="smoke",
        window=800,
        sinks=True,
        fp8=True,
        queries=(3, 0, 5),
        padding=(0, 0, 7),
    ),
]
