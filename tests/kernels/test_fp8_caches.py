"""Writing and reading E4M3 caches."""

import math

import pytest
import torch

from kernelgate import kernels, refs
from kernelgate.suite.attention import cache_case
from kernelgate.suite.paged_append import append_case
from tests.kernels.attention_support import assert_matches_reference, lengths, split_into
from tests.kernels.support import arguments_of, assert_right, every_dtype, same_bits

FP8 = torch.float8_e4m3fn
SMALL = cache_case([40, 7], (4, 2, 16), fp8=True)


@pytest.fixture(params=["instructions", "integers"])
def either_conversion(request, device, monkeypatch):
    """A card that has the instructions also runs what older cards do."""
    if request.param == "instructions":
        if device.type == "cpu":
            pytest.skip("the interpreter runs no assembly")
        return
    for module in (kernels.attention.functions, kernels.rope.paged_append):
        original = module.hardware_for
        older = lambda *given, original=original: original(*given)._replace(converts_fp8=False)  # noqa: E731
        monkeypatch.setattr(module, "hardware_for", older)


def stored(values, scale=None):
    """The bits that the append gives V. The values are padded to whole heads of 256."""
    v = torch.nn.functional.pad(values, (0, -len(values) % 256)).view(-1, 256)
    slots = torch.arange(len(v), device=v.device)
    caches = v.new_zeros(2, len(v), 1, 1, 256, dtype=torch.uint8)
    table = v.new_zeros(1, 0)
    kernels.qkv_norm_rope_append(
        v.repeat(1, 3), None, None, table, slots, *caches, slots, v_scale=scale
    )
    return caches[1].flatten()[: len(values)]


@every_dtype
@pytest.mark.usefixtures("either_conversion")
def test_every_bit_pattern_is_read_as_its_value(dtype, device):
    """Each sequence has one key, and each head reads one channel of it."""
    patterns = torch.arange(256, device=device).byte()
    is_nan = patterns.view(FP8).float().isnan()
    # A NaN spoils every score of its key, so it gets keys of its own.
    finite, nans = patterns.masked_fill(is_nan, 0).view(8, 32), patterns.new_zeros(2, 32)
    nans[:, 4] = patterns[is_nan]
    keys = torch.cat([finite, nans])
    cache = torch.cat([keys, keys.roll(1, 1)])[:, None, None]  # in even and in odd channels
    values, ones = cache.view(FP8).float()[:, 0], lengths([1] * len(cache), device)
    q = torch.eye(32, dtype=dtype, device=device).repeat(len(cache), 1, 1)
    o, _ = kernels.decode_attention(q, torch.zeros_like(cache), cache, ones)
    torch.testing.assert_close(o.float(), values.expand_as(o), rtol=0, atol=0, equal_nan=True)
    _, lse = kernels.decode_attention(q, cache, torch.zeros_like(cache), ones, scale=1.0)
    scores = (q.float() * values).sum(2)
    torch.testing.assert_close(lse, scores, rtol=1e-6, atol=0, equal_nan=True)


@pytest.mark.usefixtures("either_conversion")
def test_every_value_and_tie_is_written_to_nearest_even_and_the_rest_saturates(device):
    exact = torch.arange(127, dtype=torch.uint8, device=device).view(FP8).float()
    ties = (exact[1:] + exact[:-1]) / 2
    beyond = exact.new_tensor([464, 465, 1e38, math.inf, 1e-40])
    sizes = torch.cat([exact, ties, ties.nextafter(exact[1:]), ties.nextafter(exact[:-1]), beyond])
    values = torch.cat([sizes, -sizes])
    assert torch.equal(stored(values), values.clamp(-448, 448).to(FP8).view(torch.uint8))
    assert stored(values.new_tensor([math.nan, -math.nan])).view(FP8).float().isnan().all()


@pytest.mark.parametrize("scale", [0.3, -7.7, 1 - 2**-24, 2 - 2**-23, 3e-41, 3e38, 0.0, math.inf])
def test_a_scale_divides_as_ieee_does_around_every_tie(scale, device):
    exact, scale = torch.arange(127, dtype=torch.uint8).view(FP8).float(), torch.tensor(scale)
    ties = ((exact[1:] + exact[:-1]) / 2 * scale).abs().nan_to_num().view(torch.int32)
    near = (ties[:, None] + torch.arange(-2, 3, dtype=torch.int32)).view(torch.float32)
    sizes = torch.cat([near.flatten(), torch.tensor([0, 1e-44, 1e-30, 1, 3e38, math.inf])])
    values = torch.cat([sizes, -sizes])
    expected = (values / scale).clamp(-448, 448).to(FP8).view(torch.uint8)
    ours, is_nan = stored(values.to(device), scale.to(device)).cpu(), (values / scale).isnan()
    assert torch.equal(ours.view(FP8).float().isnan(), is_nan)
    assert torch.equal(ours[~is_nan], expected[~is_nan])


@every_dtype
@pytest.mark.parametrize("interleaved", [False, True], ids=["halves", "pairs"])
def test_the_append_with_scales(dtype, interleaved, device):
    case = append_case(9, 4, 2, 24, dtype, page_size=3, rotated=8, fp8=True)
    assert_right(
        case, device, lambda arguments, make: {"interleaved": interleaved}, quantised_from={}
    )


@every_dtype
@pytest.mark.parametrize("head_shape", [(3, 1, 2), (6, 2, 72), (8, 2, 256)])
def test_attention_meets_the_bound_of_a_16_bit_cache(dtype, head_shape, device, monkeypatch):
    split_into(monkeypatch, 3)
    assert_right(
        cache_case([150, 0, 33], head_shape, dtype, fp8=True, softcap=9, sinks=True), device
    )


@pytest.mark.parametrize("size", [2.0**-100, 2.0**-20, 2.0**20, 2.0**100])
def test_a_query_far_outside_the_range_of_fp16_keeps_its_bits(size, device):
    arguments = arguments_of(SMALL, device) | {"scale": 0.25}
    scaled = arguments | {"q": arguments["q"] * size, "scale": 0.25 / size}
    assert all(map(same_bits, *(kernels.decode_attention(**one) for one in (arguments, scaled))))


def test_small_weights_are_not_lost(device):
    """One key takes nearly all the weight, and has no value. fp16 would round the others' to 0."""
    k, v = torch.zeros(2, 1, 32, 1, 32, device=device)
    k[0, 0, 0, 0], v[0, 1:] = 18, 448
    q = torch.ones(1, 1, 32, dtype=torch.bfloat16, device=device)
    o, _ = kernels.decode_attention(q, k.to(FP8), v.to(FP8), lengths([32], device), scale=1.0)
    assert o[0, 0, 0].item() == pytest.approx(31 * 448 * math.exp(-18), rel=2**-7)


def test_bytes_are_the_same_cache_and_nan_in_unused_rows_is_not_seen(device):
    arguments = arguments_of(SMALL, device)
    expected = assert_matches_reference(arguments)
    for name in ("k_cache", "v_cache"):
        arguments[name] = arguments[name].view(torch.uint8)
        arguments[name][arguments["block_table"][1, 0], 7:] = 0x7F
    assert all(map(same_bits, assert_matches_reference(arguments), expected))


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("v_cache", lambda x: x.bfloat16(), TypeError, "float8_e4m3fn, got torch.bfloat16"),
        ("k_cache", lambda x: x.view(torch.float8_e5m2), TypeError, "got torch.float8_e5m2"),
        ("v_cache", lambda x: x.new_empty(*x.shape[:3], 17)[..., 1:], ValueError, "even strides"),
        ("k_scale", lambda x: x.repeat(2), ValueError, r"one value, or shape \(2,\), got \(4,\)"),
        ("k_scale", lambda x: x.bfloat16(), TypeError, "float32"),
        ("v_scale", lambda x: 0.5, TypeError, "a tensor, got float"),
    ],
)
def test_a_wrong_cache_or_scale_is_named(name, spoil, error, message, device):
    arguments = arguments_of(SMALL, device)
    with pytest.raises(error, match=f"^{name}: expected .*{message}"):
        kernels.decode_attention(**arguments | {name: spoil(arguments[name])})


@pytest.mark.parametrize("case", [cache_case([9], (2, 2, 16)), append_case(2, 2, 2, 16)])
def test_a_scale_is_not_silently_ignored_with_a_16_bit_cache(case, device):
    with pytest.raises(
        ValueError, match=r"^k_scale: expected None with a cache in torch\.bfloat16"
    ):
        case.kernel(**arguments_of(case, device), k_scale=torch.ones(1, device=device))


@pytest.mark.gpu
@pytest.mark.caching_allocator
def test_a_graph_follows_its_scales_and_its_starts(device):
    appended = arguments_of(append_case(64, fp8=True), device)
    read = arguments_of(cache_case([3000, 900, 77], fp8=True, queries=[4, 1, 3]), device)

    def step():
        kernels.qkv_norm_rope_append(**appended)
        return kernels.decode_attention(**read)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = step()
    for factor, starts in ((0.5, [0, 0, 4, 6]), (3.0, [1, 2, 3, 4])):
        for scale in (one[name] for one in (appended, read) for name in ("k_scale", "v_scale")):
            scale *= factor
        read["query_starts"].copy_(lengths(starts, device))
        graph.replay()
        assert all(map(same_bits, replayed, assert_matches_reference(read)))
        values = appended["v_cache"].clone()
        refs.qkv_norm_rope_append(**appended)
        assert same_bits(values, appended["v_cache"])
