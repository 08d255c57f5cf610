"""Exactly which keys a query sees, and that no other memory reaches its output.

With q = 0 every visible key has the same weight, and V holds each key's number, one-hot. So
o·exp(lse) counts the visible keys in each class of numbers, and one key more or less shows.
"""

import math

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kernelgate import kernels, refs
from kernelgate.measure import TensorFactory
from tests.kernels.attention_support import as_v, both_layouts_of_v, lengths, split_into

CLASSES = 64
seeded = settings(
    derandomize=True,
    max_examples=50 if torch.cuda.is_available() else 5,
    deadline=None,
    database=None,
)
shares = st.sampled_from([1, 2, 3, 5])


def numbered(keys, visible, device):
    """(keys, D). A key that no query sees is NaN."""
    rows = torch.eye(CLASSES, dtype=torch.float16, device=device)[torch.arange(keys) % CLASSES]
    rows[sorted(set(range(keys)).difference(*visible))] = math.nan
    return rows


def assert_sees(name, shares, visible, *arguments, **options):
    """`visible` lists the keys for each row of the output."""
    expected = [[sum(j % CLASSES == c for j in keys) for c in range(CLASSES)] for keys in visible]
    for library in (kernels, refs):
        with pytest.MonkeyPatch.context() as monkeypatch:
            split_into(monkeypatch, shares)
            o, lse = getattr(library, name)(*arguments, **options)
        assert lse.exp().round().flatten().tolist() == [len(keys) for keys in visible]
        assert (o * lse.exp()[..., None]).round().view(-1, CLASSES).tolist() == expected


@both_layouts_of_v
@pytest.mark.parametrize(("queries", "causal"), [(1, True), (3, True), (16, True), (3, False)])
@seeded
@given(st.integers(0, 700), st.integers(0, 300), st.integers(0, 400), shares)
@example(keys=2, history=0, window=0, shares=1)
@example(keys=2, history=1, window=1, shares=1)
@example(keys=640, history=128, window=256, shares=3)
@example(keys=640, history=8, window=121, shares=2)
@example(keys=640, history=8, window=126, shares=2)
@example(keys=640, history=3, window=125, shares=1)
@example(keys=640, history=5, window=0, shares=2)
@example(keys=300, history=300, window=1, shares=2)
@example(keys=300, history=0, window=2**40, shares=2)
def test_history_window_and_causality(dense_v, queries, causal, keys, history, window, shares):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    history = min(history, keys)
    visible = [
        [
            j
            for j in range(keys)
            if j < history or not ((causal and j > p) or (window and j <= p - window))
        ]
        for p in range(keys - queries, keys)
    ]
    k = numbered(keys, visible, device)[None, None]
    q = k.new_zeros(1, 1, queries, CLASSES)
    arguments = q, k, as_v(k, dense_v), 1.0, history, window, causal, None
    assert_sees("fmha_multihead_decode_raw", shares, visible, *arguments)


def paged(rows, page_size):
    """(B, N, 1, D) as a cache with guard bytes around it, and its table. Pages go backwards."""
    pages = rows.view(-1, page_size, 1, CLASSES).flip(0)
    cache = TensorFactory(rows.device).normal(pages.shape, pages.dtype).copy_(pages)
    table = torch.arange(len(pages), dtype=torch.int32, device=rows.device).flip(0)
    return cache, table.view(len(rows), -1)


@pytest.mark.parametrize("page_size", [0, 1, 7, 16, 448])
@seeded
@given(st.lists(st.integers(0, 448), min_size=1, max_size=5), st.integers(0, 300), shares)
@example(counts=[448], window=128, shares=2)
@example(counts=[129, 128, 127], window=128, shares=2)
@example(counts=[448, 0, 0, 1, 448], window=0, shares=5)
@example(counts=[-1, 449, -(2**31), 2**31 - 1], window=0, shares=3)
@example(counts=[2**31 - 1], window=100, shares=1)
def test_lengths_and_windows(page_size, counts, window, shares):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    visible = [range(min(max(count, 0), 448))[-window:] for count in counts]
    cache = torch.stack([numbered(448, [keys], device) for keys in visible])[:, :, None]
    cache, table = paged(cache, page_size) if page_size else (cache, None)
    arguments = cache.new_zeros(len(counts), 1, CLASSES), cache, cache, lengths(counts, device)
    assert_sees("decode_attention", shares, visible, *arguments, block_table=table, window=window)


@pytest.mark.parametrize("shares", [1, 3])
@pytest.mark.parametrize("batch", [1, 2])
def test_keys_on_a_page_that_does_not_exist_are_hidden(shares, batch, device):
    wrong = {0: -1, 3: 20 * batch, 4: 2**31 - 1, 11: -(2**31), 19: 2**20}
    visible = [[j for j in range(320) if j // 16 not in wrong]] * batch
    cache, table = paged(torch.stack([numbered(320, visible, device)] * batch), 16)
    for entry, page in wrong.items():
        table[:, entry] = page
    arguments = cache.new_zeros(batch, 1, CLASSES), cache, cache, lengths([320] * batch, device)
    assert_sees("decode_attention", shares, visible, *arguments, block_table=table)


@pytest.mark.parametrize(("batch", "shares"), [(128, 2), (131, 7), (9, 8), (3, 40)])
def test_a_balanced_batch_of_many_sequences_or_many_shares(batch, shares, device):
    counts = [index % 3 for index in range(batch)]
    counts[1], counts[-2], counts[-1] = 2000, 700, 3000
    cache = numbered(5008, [range(5008)], device).view(-1, 16, 1, CLASSES)
    table = torch.arange(len(cache), dtype=torch.int32, device=device).expand(batch, -1)
    arguments = cache.new_zeros(batch, 1, CLASSES), cache, cache, lengths(counts, device)
    assert_sees("decode_attention", shares, list(map(range, counts)), *arguments, block_table=table)
