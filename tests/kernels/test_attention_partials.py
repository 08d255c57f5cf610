"""Where a batch is cut, and the partial states in fp16 that the Hopper kernel merges."""

import math

import pytest
import torch
import triton
import triton.language as tl

from kernelgate import kernels, refs
from kernelgate.kernels.attention.details import launch, shapes
from kernelgate.kernels.attention.details.keys import first_tile_of, share_of
from kernelgate.kernels.attention.hopper import schedule as hopper_schedule
from kernelgate.kernels.runtime.hardware import current_hardware
from kernelgate.kernels.runtime.replay.entry import forget_replays
from kernelgate.suite.attention import cache_case
from tests.kernels.attention_support import split_into
from tests.kernels.support import arguments_of


@triton.jit(do_not_specialize=["tiles", "shares"])
def _find_boundaries(out, tiles, shares):
    cut = tiles.to(tl.uint32), shares.to(tl.uint32)
    share = tl.arange(0, 1024)
    start, end = first_tile_of(share, cut), first_tile_of(share + 1, cut)
    tl.store(out + share, start)
    tl.store(out + 1024 + share, share_of(start, cut))
    tl.store(out + 2048 + share, share_of(end - 1, cut))


@pytest.mark.parametrize(
    ("tiles", "shares"), [(32 * 63, 128), (32 * 65, 128), (133, 132), (5, 5), (2**30 + 7, 1000)]
)
def test_shares_are_even_and_each_tile_knows_its_share(tiles, shares, device):
    out = torch.empty(3, 1024, dtype=torch.int32, device=device)
    _find_boundaries[(1,)](out, tiles, shares)
    starts, of_first, of_last = out[:, :shares].tolist()
    assert starts == [share * tiles // shares for share in range(shares)]
    assert of_first == of_last == list(range(shares))


def store_fp16_in_the_plain_kernel(monkeypatch):
    """No call does, but it lets the interpreter check them."""
    split_into(monkeypatch, 7)
    split = launch.schedule_for

    def schedule_for(problem, card):
        schedule = split(problem, card)
        words = problem.heads * (problem.head_dim // 2 + shapes.STATISTICS.value)
        tiling = schedule.tiling._replace(slot_values=words)
        return schedule._replace(tiling=tiling, partial_itemsize=2)

    monkeypatch.setattr(launch, "schedule_for", schedule_for)


@pytest.fixture(params=["plain", "hopper"])
def fp16_partials(request, monkeypatch):
    if request.param == "plain":
        store_fp16_in_the_plain_kernel(monkeypatch)
    elif current_hardware().hopper:
        monkeypatch.setattr(hopper_schedule, "_is_faster", lambda problem, card: True)
    else:
        pytest.skip("needs a Hopper GPU")
    merged, merge = set(), launch._merge

    def noted(schedule, *arguments):
        merged.add((schedule.partial_itemsize, schedule.merge_jobs > 0))
        merge(schedule, *arguments)

    monkeypatch.setattr(launch, "_merge", noted)
    forget_replays()
    yield
    assert merged == {(2, True)}, "the call merged no partial states in fp16"


def with_values(change, device):
    arguments = arguments_of(cache_case([500, 130], (4, 1, 512), page_size=0), device)
    arguments["v_cache"] = change(arguments["v_cache"])
    return kernels.decode_attention(**arguments)[0], refs.decode_attention(**arguments)[0]


@pytest.mark.parametrize(
    "exponents", [(0, 0), (100, 100), (-100, -100), (12, -12)], ids=lambda pair: f"2^{pair}"
)
@pytest.mark.usefixtures("fp16_partials")
def test_channels_of_any_size_keep_their_precision(exponents, device):
    sizes = torch.logspace(*exponents, 512, base=2, device=device)
    ours, expected = with_values(lambda v: (v * sizes).to(v.dtype), device)
    torch.testing.assert_close(ours / sizes, expected / sizes, rtol=2**-7, atol=2**-9)


@pytest.mark.parametrize("odd_one", [math.inf, math.nan])
@pytest.mark.usefixtures("fp16_partials")
def test_a_value_that_is_not_finite_spoils_only_its_channel(odd_one, device):
    def spoil(v):
        v[:, 70, :, 9] = odd_one
        return v

    ours, expected = with_values(spoil, device)
    assert not ours[..., 9].isfinite().any()
    torch.testing.assert_close(ours, expected, rtol=2**-7, atol=2**-9, equal_nan=True)


@pytest.mark.usefixtures("fp16_partials")
def test_values_of_zero_give_zero(device):
    assert with_values(torch.zeros_like, device)[0].count_nonzero() == 0
