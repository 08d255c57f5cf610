"""The built-in kernels on the shapes of published models. They all need a GPU.

    kernelgate bench --no-peers --group sample --json report.json
    python over_floor.py report.json

The group `sample` has one batch for each layer. Without it, each layer gets every batch.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from _models import IMAGE_AND_VIDEO_MODELS, LANGUAGE_MODELS, LATENT_MODELS, Layer, whole_and_split
from _reads import READS

from kernelgate.measure import Case
from kernelgate.suite import norm_rope, qk_norm
from kernelgate.suite.attention import cache_case
from kernelgate.suite.latent import latent_case
from kernelgate.suite.paged_append import append_case
from kernelgate.suite.rope_3d import rope_3d_case

BYTES = 128 * 2**20  # that a case should move, so that its launch counts for little
MOST_SEQUENCES = 512


class Batch(NamedTuple):
    keys: int  # of a sequence, on average
    page_size: int = 16
    is_ragged: bool = False
    fp8: bool = False
    drafts: int = 0

    def lengths(self, bytes_per_key: int, window: int = 0) -> list[int]:
        keys = min(self.keys, 2 * window or self.keys)  # a server frees what lies far behind
        read = min(keys, window or keys) * bytes_per_key
        count = min(-(-BYTES // read), MOST_SEQUENCES)
        if not self.is_ragged or count == 1:
            return [keys] * count
        # From nearly none to nearly twice the average, long and short ones in turn.
        rising = [keys * (2 * place + 1) // count for place in range(count)]
        return [rising[place // 2 if place % 2 else -1 - place // 2] for place in range(count)]


BATCHES = [
    Batch(4096),
    Batch(256),
    Batch(32768),
    Batch(2048, is_ragged=True),
    Batch(2048, page_size=1),
    Batch(4096, page_size=256),
    Batch(4096, fp8=True),
    Batch(4096, drafts=4),
    Batch(4096, page_size=64, drafts=16),
    Batch(2048, page_size=64, is_ragged=True, fp8=True, drafts=2),
]


def attention(layer: Layer) -> Iterator[Case]:
    for batch in BATCHES:
        row_bytes = 2 * layer.kv_heads * layer.head_dim * (1 if batch.fp8 else 2)
        lengths = batch.lengths(row_bytes, layer.window)
        yield cache_case(
            lengths,
            (layer.heads, layer.kv_heads, layer.head_dim),
            page_size=batch.page_size,
            window=layer.window,
            softcap=layer.softcap,
            sinks=layer.sinks,
            fp8=batch.fp8,
            queries=[batch.drafts] * len(lengths) if batch.drafts else (),
        )


def latent_attention(layer: Layer) -> Iterator[Case]:
    for batch in (one for one in BATCHES if not one.fp8 and one.drafts <= 4):
        lengths = batch.lengths(2 * layer.head_dim)
        yield latent_case(
            lengths,
            (layer.heads, layer.head_dim, 512),
            page_size=64 if batch.page_size == 16 else batch.page_size,
            queries=[batch.drafts] * len(lengths) if batch.drafts else (),
        )


def _tokens(layer: Layer) -> int:
    """Q and K are each read and written, in 16 bits."""
    return -(-BYTES // (4 * (layer.heads + layer.kv_heads) * layer.head_dim))


def training(layer: Layer) -> Iterator[Case]:
    heads = layer.heads, layer.kv_heads, layer.head_dim
    style = layer.rotated, layer.interleaved, layer.norm_across_heads
    rotating = norm_rope.Shape(1, _tokens(layer), *heads, torch.bfloat16, *style)
    yield from (norm_rope.forward_case(rotating), norm_rope.backward_case(rotating))
    if not layer.norm_across_heads:
        packed = qk_norm.Shape(1, _tokens(layer), *heads, torch.bfloat16)
        yield from (qk_norm.forward_case(packed), qk_norm.backward_case(packed))


def cache_writes(layer: Layer) -> Iterator[Case]:
    heads = layer.heads, layer.kv_heads, layer.head_dim
    for fp8 in (False, True):
        yield append_case(_tokens(layer), *heads, rotated=layer.rotated, fp8=fp8)


def rope_3d(layer: Layer) -> Iterator[Case]:
    yield rope_3d_case(1, _tokens(layer), layer.heads, layer.kv_heads, layer.head_dim)


def with_a_sample(of_each_layer: Iterable[Iterable[Case]]) -> list[Case]:
    """Drop repeated cases. Each layer gives the sample another kind than the layer before."""
    found: dict[str, Case] = {}
    turns = itertools.count()
    for cases in of_each_layer:
        if new := [case for case in cases if case.id not in found]:
            chosen = new[next(turns) % len(new)]
            found |= {case.id: case for case in new}
            found[chosen.id] = replace(chosen, groups=("sample",))
    return list(found.values())


LANGUAGE = whole_and_split(LANGUAGE_MODELS.values())
VISION = list(IMAGE_AND_VIDEO_MODELS.values())
CASES = [
    *READS,
    *with_a_sample(map(attention, LANGUAGE)),
    *with_a_sample(map(latent_attention, whole_and_split(LATENT_MODELS.values()))),
    *with_a_sample(map(training, [*LANGUAGE, *whole_and_split(VISION)])),
    *with_a_sample(map(cache_writes, LANGUAGE)),
    *with_a_sample(map(rope_3d, VISION)),
]
