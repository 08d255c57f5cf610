"""Decoding a ragged batch over a paged cache, with each step as one replay of a CUDA graph.

Run it with `python examples/graph_decode.py`. It needs a GPU, and checks each step against PyTorch.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from kernelgate import kernels

Q_HEADS, KV_HEADS, HEAD_DIM, PAGE_SIZE = 32, 8, 128, 16
WIDTH = (Q_HEADS + 2 * KV_HEADS) * HEAD_DIM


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
            self.k_cache, self.v_cache = torch.empty(2, *cache_shape, dtype=dtype)
            self.block_table = torch.randperm(sequences * pages).view(sequences, pages).int()
            self.lengths = torch.zeros(sequences, dtype=torch.int32)
            self.active = torch.zeros(sequences, dtype=torch.bool)
            self.qkv = torch.zeros(sequences, WIDTH, dtype=dtype)
            self.out = torch.empty(sequences, Q_HEADS, HEAD_DIM, dtype=dtype)

    def prefill(self, sequence: int, qkv: Tensor) -> None:
        positions = torch.arange(len(qkv), device=qkv.device)
        pages = self.block_table[sequence, positions // PAGE_SIZE]
        self._append(qkv, positions, pages * PAGE_SIZE + positions % PAGE_SIZE)
        self.lengths[sequence] = len(qkv)

    def step(self) -> None:
        """One token for each active sequence, from `qkv` to `out`. The host reads nothing."""
        last_page = self.block_table.shape[1] - 1  # a full sequence has no next one
        place = (self.lengths // PAGE_SIZE).clamp(max=last_page).long()
        pages = self.block_table.gather(1, place[:, None])[:, 0]
        slots = torch.where(self.active, pages * PAGE_SIZE + self.lengths % PAGE_SIZE, -1)
        q = self._append(self.qkv, self.lengths, slots)
        self.lengths += self.active
        kernels.decode_attention(
            q, self.k_cache, self.v_cache, self.lengths, block_table=self.block_table, out=self.out
        )

    def capture(self) -> torch.cuda.CUDAGraph:
        self.active.zero_()
        self.step()  # compiles, which a capture cannot. With no sequence active, it changes nothing
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.step()
        return graph

    def _append(self, qkv: Tensor, positions: Tensor, slots: Tensor) -> Tensor:
        weights, caches = (self.q_weight, self.k_weight), (self.k_cache, self.v_cache)
        return kernels.qkv_norm_rope_append(qkv, *weights, self.cos_sin, positions, *caches, slots)


def in_plain_pytorch(decoder: Decoder, qkv: Tensor) -> Tensor:
    """The attention of a sequence's last token, from all its tokens, in fp32 and with no cache."""
    q, k, v = qkv.float().view(len(qkv), -1, HEAD_DIM).split([Q_HEADS, KV_HEADS, KV_HEADS], dim=1)
    cos, sin = decoder.cos_sin[: len(qkv), None].chunk(2, dim=-1)

    def norm_and_rotate(x: Tensor, weight: Tensor) -> Tensor:
        a, b = torch.rms_norm(x, [HEAD_DIM], weight.float(), eps=1e-6).chunk(2, dim=-1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)

    q, k = norm_and_rotate(q, decoder.q_weight)[-1:], norm_and_rotate(k, decoder.k_weight)
    q, k, v = (x.transpose(0, 1) for x in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)[:, 0]


def decode(
    prompts: Sequence[int], replies: Sequence[int], dtype: torch.dtype, device: str = "cuda"
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each step, the active sequences' outputs and PyTorch's. Both lists hold token counts."""
    totals = [prompt + reply for prompt, reply in zip(prompts, replies, strict=True)]
    decoder = Decoder(len(prompts), max(totals), dtype, device)
    # In a model, these come from the layer's QKV projection.
    tokens = torch.randn(len(prompts), max(totals), WIDTH, dtype=dtype, device=device)
    for sequence, prompt in enumerate(prompts):
        decoder.prefill(sequence, tokens[sequence, :prompt])
    run_step = decoder.capture().replay if device == "cuda" else decoder.step

    for step in range(max(replies)):
        active = [sequence for sequence, reply in enumerate(replies) if step < reply]
        so_far = [tokens[sequence, : prompts[sequence] + step + 1] for sequence in active]
        decoder.active.copy_(torch.tensor(replies) > step)
        decoder.qkv[active] = torch.stack([qkv[-1] for qkv in so_far])
        run_step()
        yield decoder.out[active], torch.stack([in_plain_pytorch(decoder, qkv) for qkv in so_far])


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("This example needs a GPU, and PyTorch finds none.")
    steps = decode(prompts=[1500, 0, 15, 300], replies=[20, 20, 3, 10], dtype=torch.bfloat16)
    for number, (ours, theirs) in enumerate(steps, start=1):
        torch.testing.assert_close(ours.float(), theirs, rtol=2e-2, atol=2e-2)
        difference = (ours - theirs).abs().max()
        print(f"step {number:2}: {len(ours)} sequences, largest difference {difference:.4f}")
