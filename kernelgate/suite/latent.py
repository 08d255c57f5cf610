"""Cases for DeepSeek's latent attention."""

from collections.abc import Sequence
from typing import Any

import torch

from kernelgate import kernels, refs
from kernelgate.measure import Case, TensorFactory
from kernelgate.suite._attention_peers import eager_latent
from kernelgate.suite._inputs import DTYPE_NAMES
from kernelgate.suite.attention import LSE_TOLERANCE, O_TOLERANCES, shuffled_table


def latent_case(
    lengths: Sequence[int],
    head_shape: tuple[int, int, int] = (16, 576, 512),
    dtype: torch.dtype = torch.bfloat16,
    group: str = "all",
    *,
    page_size: int = 64,
    sinks: bool = False,
    queries: Sequence[int] = (),
    chosen_from: int = 0,
) -> Case:
    """`head_shape` is (H, D, `value_dim`). `chosen_from` is how many keys a sequence caches."""
    heads, latent_dim, value_dim = head_shape
    batch, tokens = len(lengths), sum(queries) or len(lengths)
    page_counts = [-(-length // page_size) for length in lengths]
    cached = [-(-chosen_from // page_size)] * batch if chosen_from else page_counts

    def arguments(make: TensorFactory) -> dict[str, Any]:
        made: dict[str, Any] = {
            "q": make.normal((tokens, heads, latent_dim), dtype),
            "cache": make.normal((sum(cached), page_size, latent_dim), dtype),
            "seq_lens": torch.tensor(lengths, dtype=torch.int32, device=make.device),
            "block_table": shuffled_table(make, cached, max(cached))[:, : max(page_counts)].clone(),
            "scale": latent_dim**-0.5,
            "value_dim": value_dim,
        }
        if sinks:
            made["sinks"] = make.normal((heads,), torch.float32, mean=2.0)
        if queries:
            made |= {"query_starts": make.cu_seqlens(queries), "max_queries": max(queries)}
        return made

    counts = queries or [1] * batch
    keys_read = sum(length for length, count in zip(lengths, counts, strict=True) if count)
    scores = heads * sum(
        max(length - back, 0)
        for length, count in zip(lengths, counts, strict=True)
        for back in range(count)
    )
    size = f"{batch}x{lengths[0]}" if len(set(lengths)) == 1 else f"{batch}ragged{sum(lengths)}"
    parts = [
        size + (f"of{chosen_from}" if chosen_from else ""),
        f"q{heads}d{latent_dim}v{value_dim}",
        *(["t" + "or".join(map(str, sorted(set(queries))))] if queries else []),
        f"page{page_size}",
        *["sinks"] * sinks,
    ]
    return Case(
        id="-".join(["latent_attention", *parts, DTYPE_NAMES[dtype]]),
        arguments=arguments,
        kernel=kernels.latent_attention,
        reference=refs.latent_attention,
        eager=None if sinks or len(set(queries)) > 1 else eager_latent,
        outputs={"o": O_TOLERANCES[dtype], "lse": LSE_TOLERANCE},
        bytes_moved=(tokens * heads * (latent_dim + value_dim) + keys_read * latent_dim) * 2
        + (tokens * heads + batch + sum(page_counts) + sinks * heads + len(queries)) * 4,
        flops=2 * scores * (latent_dim + value_dim),
        groups=(group,),
        interpretable=group == "smoke",
    )


CASES = [
    latent_case([32768]),
    latent_case([4096] * 32),
    latent_case([4096] * 32, (128, 576, 512)),
    latent_case([4096] * 32, queries=[2] * 32),
    latent_case([2048] * 32, page_size=1, chosen_from=32768),
    latent_case(
        (900, 5, 37), (5, 104, 80), group="smoke", page_size=16, sinks=True, queries=(3, 0, 2)
    ),
]
