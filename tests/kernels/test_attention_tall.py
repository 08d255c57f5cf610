"""Programs with 64 query rows, which mask only the tiles at the edges of what a query sees."""

import math

import pytest
import torch

from kernelgate import kernels
from kernelgate.suite.attention import cache_case
from tests.kernels.attention_support import assert_matches_reference, lengths, split_into
from tests.kernels.support import arguments_of, assert_right

HEADS = 8, 1, 128  # with five or more queries a program is tall, and a tile has 32 or 64 keys


def means_of_positions(device, length, queries, window, page_size):
    """All scores are equal, and a key's value is its position. Keys out of sight hold NaN."""
    room = 256
    v = torch.arange(room, dtype=torch.float16, device=device).view(1, room, 1, 1)
    v = v.repeat(1, 1, 1, 128)
    v[:, length:] = v[:, : max(length - queries + 1 - window, 0) if window else 0] = math.nan
    options = {"window": window}
    if page_size:
        v = v.view(-1, page_size, 1, 128)
        options["block_table"] = lengths([list(range(len(v)))], device)
    if queries > 1:
        options |= {"query_starts": lengths([0, queries], device), "max_queries": queries}
    q = v.new_zeros(queries, 64 // queries, 128)
    o, lse = kernels.decode_attention(q, v, v, lengths([length], device), **options)
    return o[:, -1, 0].tolist(), lse[:, -1].exp().tolist()


@pytest.mark.parametrize("page_size", [0, 16], ids=["dense", "paged"])
@pytest.mark.parametrize("queries", [1, 2, 8])
@pytest.mark.parametrize(
    ("length", "window"), [(127, 0), (128, 0), (129, 0), (134, 0), (135, 0), (200, 64), (200, 129)]
)
def test_each_query_sees_exactly_its_keys(length, window, queries, page_size, device):
    ends = range(length - queries + 1, length + 1)
    counts = [window or end for end in ends]
    means, totals = means_of_positions(device, length, queries, window, page_size)
    assert totals == pytest.approx(counts, rel=1e-5)
    assert means == [end - (count + 1) / 2 for end, count in zip(ends, counts, strict=True)]


@pytest.mark.parametrize("shares", [1, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"page_size": 64},
        {"page_size": 1, "softcap": 5, "sinks": True},
        {"window": 100, "padding": [70, 0, 0, 1]},
        {"page_size": 0},
    ],
    ids=["plain", "capped", "window", "dense"],
)
def test_a_batch_with_several_blocks_of_rows(options, shares, device, monkeypatch):
    """One sequence has no queries, and one has more queries than keys."""
    split_into(monkeypatch, shares)
    assert_right(cache_case([260, 50, 2, 70], HEADS, queries=[10, 0, 4, 9], **options), device)


@pytest.mark.parametrize("page_size", [1, 16])
@pytest.mark.parametrize("absent", [-1, 2**31 - 1])
def test_a_missing_page_is_hidden_far_from_any_edge(absent, page_size, device):
    case = cache_case([200], HEADS, page_size=page_size, queries=[8])
    arguments = arguments_of(case, device)
    arguments["block_table"][0, 80 // page_size] = absent
    assert_matches_reference(arguments)
