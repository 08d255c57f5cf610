"""Decode attention where the answer is known without a reference. The reference must agree too."""

import math

import pytest
import torch

from kernelgate import kernels, refs
from kernelgate.measure import TensorFactory
from tests.kernels.attention_support import as_v, both_layouts_of_v, lengths, split_into
from tests.kernels.support import every_dtype

LARGEST = torch.finfo(torch.float32).max


@pytest.fixture(params=[0, 1, 2, 7], ids=["reference", "unsplit", "two-shares", "seven-shares"])
def library(request, monkeypatch):
    split_into(monkeypatch, request.param)
    return kernels if request.param else refs


def assert_all(tensor, value, tolerance=1e-5):
    expected = torch.as_tensor(value, dtype=torch.float64, device=tensor.device).expand_as(tensor)
    torch.testing.assert_close(tensor.double(), expected, rtol=tolerance, atol=1e-30)


def widest(library):
    """In fp32, PyTorch's sum of a thousand equal weights is 1e-5 off."""
    return torch.float64 if library is refs else torch.float32


def over_ones(library, device, keys, sinks=None, room=1000, score=0.0):
    """Every score is the same, and every value is 1. Rows that are not in use hold NaN."""
    q = torch.ones(len(keys), len(sinks or [0]), 16, dtype=widest(library), device=device)
    v = q.new_full((len(keys), room, 1, 16), math.nan)
    for row, count in zip(v, keys, strict=True):
        row[:count] = 1
    sinks = sinks and torch.tensor(sinks, device=device)
    return library.decode_attention(q, v, v, lengths(keys, device), scale=score / 16, sinks=sinks)


@every_dtype
@both_layouts_of_v
def test_equal_scores_give_the_mean_of_the_values(library, dtype, dense_v, device):
    q, k = (torch.ones(1, 1, count, 64, dtype=dtype, device=device) for count in (1, 128))
    channel = torch.arange(64, device=device)
    v = (channel + 0.01 * torch.arange(128, device=device)[:, None]).to(dtype)[None, None]
    bias = torch.zeros(1, device=device)
    o, lse = library.fmha_multihead_decode_raw(q, k, as_v(v, dense_v), 1 / 8, 0, 0, False, bias)
    assert (o.shape, o.dtype, lse.shape, lse.dtype) == (q.shape, dtype, (1, 1, 1), torch.float32)
    assert_all(o, channel + 0.635, max(torch.finfo(dtype).eps, 1e-5))
    assert_all(lse, 8 + math.log(128))


@pytest.mark.parametrize("batch", [1, 3])
def test_lse_is_a_natural_logarithm(library, batch, device):
    o, lse = over_ones(library, device, [4] * batch)
    assert_all(o, 1)
    assert_all(lse, math.log(4))


@pytest.mark.parametrize("keys", [[4], [1000], [4, 1000, 300]], ids=str)
def test_a_sink_counts_once_however_the_keys_are_split(library, keys, device):
    sinks = [0, 2, -math.inf, math.log(250)]
    o, lse = over_ones(library, device, keys, sinks)
    totals = torch.tensor(keys)[:, None] + torch.tensor(sinks, dtype=torch.float64).exp()
    assert_all(o, (torch.tensor(keys)[:, None] / totals)[:, :, None])
    assert_all(lse, totals.log())
    if keys[0] == 4:
        assert o[0, :3, 0].tolist() == pytest.approx([0.8, 0.351, 1], abs=5e-4)


@pytest.mark.parametrize("keys", [[4], [1000, 0]], ids=str)
def test_a_large_sink_does_not_overflow(library, keys, device):
    sinks = [100, 1e4, LARGEST, math.inf]
    o, lse = over_ones(library, device, keys, sinks)
    assert_all(o, 0)
    assert_all(lse, sinks)


@pytest.mark.parametrize("score", [-4096.0, 4096.0, 2.0**100])
def test_large_scores_do_not_overflow_or_vanish(library, score, device):
    o, lse = over_ones(library, device, [1000], [score, -LARGEST], score=score)
    assert_all(o, torch.tensor([[1000 / 1001], [1]]))
    assert_all(lse, [score + math.log(1001), score + math.log(1000)])


@pytest.mark.parametrize("keys", [[0], [0, 0, 0]], ids=str)
@pytest.mark.parametrize("room", [0, 1000])
def test_no_keys_give_zero_and_the_sink_alone(library, keys, room, device):
    o, lse = over_ones(library, device, keys, room=room)
    assert_all(o, 0)
    assert_all(lse, -math.inf)
    o, lse = over_ones(library, device, keys, [-3.0, -math.inf], room=room)
    assert_all(o, 0)
    assert_all(lse, [-3.0, -math.inf])


def test_the_bias_goes_to_the_keys_after_the_history(library, device):
    q = torch.zeros(2, 2, 1, 16, dtype=widest(library), device=device)
    k = q.new_zeros(2, 1, 900, 16)
    v = k.clone()
    v[:, :, 300:] = 1
    bias = torch.tensor([[math.log(2), -math.inf], [1e4, 0]], device=device)
    o, lse = library.fmha_multihead_decode_raw(q, k, v.transpose(2, 3), 1.0, 300, 0, True, bias)
    assert_all(o, torch.tensor([[0.8, 0], [1, 2 / 3]])[:, :, None, None])
    expected = [[math.log(1500), math.log(300)], [1e4 + math.log(600), math.log(900)]]
    assert_all(lse[:, :, 0], expected)


@pytest.mark.parametrize("softcap", [0.01, 2.0, 50.0, 1e6])
def test_a_soft_cap_is_a_precise_tanh(softcap, device):
    """Over one key, lse is the score."""
    scores = torch.logspace(-4, 4, 32, device=device)
    scores = torch.cat([scores, -scores])
    q = torch.zeros(1, 64, 16, device=device)
    q[0, :, 0] = scores
    ones = torch.ones(1, 1, 1, 16, device=device)
    _, lse = kernels.decode_attention(q, ones, ones, lengths([1], device), scale=1, softcap=softcap)
    assert_all(lse, softcap * torch.tanh(scores.double() / softcap), 1e-6)


@pytest.mark.parametrize("shares", [1, 2])
@pytest.mark.parametrize("group", [1, 7, 24, 80])
def test_each_head_reads_its_own_kv_head_and_no_other(shares, group, device, monkeypatch):
    split_into(monkeypatch, shares)
    make = TensorFactory(device)
    q = make.normal((2, 3 * group, 32), torch.bfloat16)
    k = make.normal((2, 200, 3, 32), torch.bfloat16)
    own = torch.tensor([1, math.nan, 4], device=device)
    v = own.bfloat16()[:, None].expand_as(k).contiguous()
    o, _ = kernels.decode_attention(q, k, v, lengths([200, 9], device))
    expected = own.repeat_interleave(group)[:, None].expand_as(o)
    torch.testing.assert_close(o.float(), expected, rtol=2**-7, atol=0, equal_nan=True)


@pytest.mark.parametrize("spoilt", ["q", "k", "sinks"])
def test_a_nan_in_what_is_visible_is_not_hidden(library, spoilt, device):
    tensors = {
        "q": torch.ones(1, 1, 16, device=device),
        "k": torch.ones(1, 900, 1, 16, device=device),
        "sinks": torch.zeros(1, device=device),
    }
    v = tensors["k"].clone()
    tensors[spoilt].view(-1)[-1] = math.nan
    q, k, sinks = tensors.values()
    o, lse = library.decode_attention(q, k, v, lengths([900], device), sinks=sinks)
    assert o.isnan().all()
    assert lse.isnan().all()
