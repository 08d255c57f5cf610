"""Verifying draft tokens over a paged FP8 cache, with each step as one replay of a CUDA graph.

Run it with `python examples/graph_decode.py`. It needs a GPU, and checks each step against PyTorch.
"""

import random
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from kernelgate import kernels

Q_HEADS, KV_HEADS, HEAD_DIM, PAGE_SIZE = 32, 8, 128, 16
WIDTH = (Q_HEADS + 2 * KV_HEADS) * HEAD_DIM
MOST_DRAFTS = 4  # of one sequence in one step
FP8 = torch.float8_e4m3fn


class Decoder:
    """Attention for a fixed number of sequences. The graph reads and writes these tensors."""

    def __init__(self, sequences: int, most_tokens: int, dtype: torch.dtype, device: str) -> None:
        pages = -(-most_tokens // PAGE_SIZE)
        with torch.device(device):
            self.q_weight, self.k_weight = 1 + 0.1 * torch.randn(2, HEAD_DIM, dtype=dtype)
            frequencies = 1e6 ** -torch.arange(0, 1, 2 / HEAD_DIM)
            angles = torch.outer(torch.arange(pages * PAGE_SIZE), frequencies)
            self.cos_sin = torch.cat([angles.cos(), angles.sin()], dim=1)
            cache_shape = (sequences * pages, PAGE_SIZE, KV_HEADS, HEAD_DIM)
            self.k_cache, self.v_cache = torch.empty(2, *cache_shape, dtype=FP8)
            self.scale = torch.tensor(8 / 448)  # so that values of up to 8 fit
            self.block_table = torch.randperm(sequences * pages).view(sequences, pages)
            self.lengths = torch.zeros(sequences, dtype=torch.int64)  # of accepted tokens
            # The sequences' drafts lie one after the other. The rest is padding.
            self.starts = torch.zeros(sequences + 1, dtype=torch.int64)
            self.qkv = torch.zeros(sequences * MOST_DRAFTS, WIDTH, dtype=dtype)
            self.out = torch.empty(len(self.qkv), Q_HEADS, HEAD_DIM, dtype=dtype)

    def prefill(self, sequence: int, qkv: Tensor) -> None:
        positions = torch.arange(len(qkv), device=qkv.device)
        self._append(qkv, positions, self._slots(sequence, positions))
        self.lengths[sequence] = len(qkv)

    def step(self) -> None:
        """From `qkv` to `out`. The host reads nothing.

        All drafts go into the cache. The caller then adds those that it accepts to `lengths`, and
        the next step overwrites the others.
        """
        token = torch.arange(len(self.qkv), device=self.qkv.device)
        is_draft = token < self.starts[-1]
        owner = torch.searchsorted(self.starts[1:], token, right=True) * is_draft
        positions = (self.lengths[owner] + token - self.starts[owner]) * is_draft
        q = self._append(self.qkv, positions, self._slots(owner, positions).where(is_draft, -1))
        kernels.decode_attention(
            q,
            self.k_cache,
            self.v_cache,
            self.lengths + self.starts.diff(),
            block_table=self.block_table,
            out=self.out,
            k_scale=self.scale,
            v_scale=self.scale,
            query_starts=self.starts,
            max_queries=MOST_DRAFTS,
        )

    def capture(self) -> torch.cuda.CUDAGraph:
        self.starts.zero_()
        self.step()  # compiles, which a capture cannot. With no drafts, it changes nothing
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.step()
        return graph

    def _slots(self, sequence: Tensor | int, positions: Tensor) -> Tensor:
        pages = self.block_table[sequence, positions // PAGE_SIZE]
        return pages * PAGE_SIZE + positions % PAGE_SIZE

    def _append(self, qkv: Tensor, positions: Tensor, slots: Tensor) -> Tensor:
        inputs = qkv, self.q_weight, self.k_weight, self.cos_sin, positions
        return kernels.qkv_norm_rope_append(
            *inputs, self.k_cache, self.v_cache, slots, k_scale=self.scale, v_scale=self.scale
        )


def in_plain_pytorch(decoder: Decoder, qkv: Tensor, drafts: int) -> Tensor:
    """The attention of a sequence's last tokens, from all its tokens, in fp32 and with no cache."""
    q, k, v = qkv.float().view(len(qkv), -1, HEAD_DIM).split([Q_HEADS, KV_HEADS, KV_HEADS], dim=1)
    cos, sin = decoder.cos_sin[: len(qkv), None].chunk(2, dim=-1)

    def norm_and_rotate(x: Tensor, weight: Tensor) -> Tensor:
        a, b = torch.rms_norm(x, [HEAD_DIM], weight.float(), eps=1e-6).chunk(2, dim=-1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)

    q, k = norm_and_rotate(q, decoder.q_weight)[-drafts:], norm_and_rotate(k, decoder.k_weight)
    k, v = ((x / decoder.scale).to(FP8).float() * decoder.scale for x in (k, v))
    q, k, v = (x.transpose(0, 1) for x in (q, k, v))
    visible = q.new_ones(drafts, len(qkv), dtype=torch.bool).tril(len(qkv) - drafts)
    o = torch.nn.functional.scaled_dot_product_attention(q, k, v, visible, enable_gqa=True)
    return o.transpose(0, 1)


def decode(
    prompts: Sequence[int], replies: Sequence[int], dtype: torch.dtype, device: str = "cuda"
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each step, the outputs for its drafts and PyTorch's. Both lists hold token counts."""
    totals = [prompt + reply for prompt, reply in zip(prompts, replies, strict=True)]
    decoder = Decoder(len(prompts), max(totals), dtype, device)
    # In a model, these come from the layer's QKV projection.
    kept = [torch.randn(prompt, WIDTH, dtype=dtype, device=device) for prompt in prompts]
    for sequence, qkv in enumerate(kept):
        decoder.prefill(sequence, qkv)
    run_step = decoder.capture().replay if device == "cuda" else decoder.step
    verifier = random.Random(0)  # stands in for comparing the drafts with the model's own choices

    while any(counts := [min(n - len(x), MOST_DRAFTS) for n, x in zip(totals, kept, strict=True)]):
        decoder.starts.copy_(torch.tensor([0, *counts]).cumsum(0))
        drafts = decoder.qkv[: sum(counts)].normal_().split(counts)
        run_step()
        expected = []
        for sequence, own in enumerate(drafts):
            if len(own):
                whole, accepted = torch.cat([kept[sequence], own]), verifier.randint(1, len(own))
                expected.append(in_plain_pytorch(decoder, whole, len(own)))
                kept[sequence] = whole[: len(kept[sequence]) + accepted]
                decoder.lengths[sequence] += accepted
        yield decoder.out[: sum(counts)].clone(), torch.cat(expected)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("This example needs a GPU, and PyTorch finds none.")
    torch.manual_seed(0)
    steps = decode(prompts=[1500, 0, 15, 300], replies=[20, 20, 3, 10], dtype=torch.bfloat16)
    for number, (ours, theirs) in enumerate(steps, start=1):
        torch.testing.assert_close(ours.float(), theirs, rtol=3e-2, atol=3e-2)
        difference = (ours - theirs).abs().max()
        print(f"step {number:2}: {len(ours):2} draft tokens, largest difference {difference:.4f}")
