"""NVFP4's values: known answers, and the reference's bits with no allowance for ties."""

import math

import numpy as np
import pytest
import torch

from kernelgate import kernels, refs
from tests.kernels.nvfp4_support import (
    as_tile,
    assert_exact,
    assert_same,
    every_e2m1_tie_at_every_scale,
    every_e4m3_boundary,
    every_entry_point,
    hard_tiles,
    launch_kv,
    normal,
    quiet_about_nan,
    with_and_without_global_scale,
)
from tests.kernels.support import every_dtype, same_bits


@every_entry_point
def test_ties_go_to_the_even_code(quantize, device):
    given = np.array([6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 2.500004])
    expected = np.array([6.0, 0, 1, 1, 2, 2, 4, 4, 3])
    y = assert_exact(as_tile([given, -given], torch.float32, device), quantize, use_global_sf=False)
    assert_same(y, as_tile([expected, -expected], torch.float32, device))


@every_dtype
@pytest.mark.parametrize("large", [2689, 2800, 6000, 65_000, math.inf])
def test_without_a_global_scale_values_saturate(dtype, large, device):
    y = assert_exact(as_tile([[large, -large, 448, 100]], dtype, device), use_global_sf=False)
    assert y.flatten()[:4].tolist() == [2688, -2688, 448, 0]


@every_entry_point
@every_dtype
@with_and_without_global_scale
def test_normal_values_with_a_ragged_last_tile(quantize, dtype, use_global_sf, device):
    x = normal((1, 2, 150, 128), dtype, device)
    y = assert_exact(x, quantize, use_global_sf=use_global_sf)
    cosine = torch.cosine_similarity(x.double().flatten(), y.double().flatten(), dim=0)
    assert cosine.item() == pytest.approx(0.9955, abs=2e-4)


@every_dtype
@with_and_without_global_scale
@pytest.mark.parametrize("std", [0.01, 10])
def test_scaled_values(dtype, use_global_sf, std, device):
    assert_exact(normal((2, 1, 64, 128), dtype, device, std), use_global_sf=use_global_sf)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=["bf16", "fp32"])
@with_and_without_global_scale
def test_every_magnitude_from_subnormal_to_the_largest(dtype, use_global_sf, device):
    x = normal((1, 1, 4, 64), torch.float64, device)
    exponents = [-140, -128, -100, -40, -34, -28, -26, -12, -8, 0, 11, 64, 126]
    scales = torch.tensor([2.0**exponent for exponent in exponents], device=device).double()
    x = (x / x.abs().max() * scales[:, None, None]).to(dtype)
    x = torch.cat([x, x[:, -1:]], dim=1)
    x[0, -1, 0, 0] = torch.finfo(dtype).max
    assert assert_exact(x, block=4, use_global_sf=use_global_sf).isfinite().all()


@every_dtype
@hard_tiles
def test_on_and_beside_every_tie(dtype, groups_for, largest, device):
    assert_exact(as_tile(groups_for(largest), dtype, device), block=1024)


@every_dtype
@pytest.mark.parametrize("groups_for", [every_e2m1_tie_at_every_scale, every_e4m3_boundary])
def test_on_and_beside_every_tie_without_a_global_scale(dtype, groups_for, device):
    assert_exact(as_tile(groups_for(2688.0), dtype, device), use_global_sf=False)


@every_dtype
@with_and_without_global_scale
def test_zeros_stay_zeros(dtype, use_global_sf, device):
    x = as_tile([[0.0, -0.0]] * 3, dtype, device)
    assert_same(assert_exact(x, use_global_sf=use_global_sf), x)


@every_dtype
def test_a_scale_that_underflows_beside_an_outlier_gives_zeros_in_that_tile_only(dtype, device):
    outlier, least_unit = 2688 * 16, 16 * 2**-9
    # The second group's scale is a tie, which goes to 0; the third's is above it.
    groups = [[outlier], [3 * least_unit, -0.01], [4 * least_unit, -least_unit], [3 * least_unit]]
    y = assert_exact(as_tile(groups, dtype, device), block=3)[0, 0]
    assert y[:3, :2].tolist() == [[outlier, 0], [0, 0], [4 * least_unit, -least_unit]]
    assert y[3, 0].item() == pytest.approx(3 * least_unit)


def test_float16_near_its_largest_value_stays_finite(device):
    top = 65_504 - 32 * np.arange(256).reshape(16, 16)
    x = as_tile(np.concatenate([top, -top]), torch.float16, device)
    for block in (1, 128):
        y = assert_exact(x, block=block)
        assert (y.max().item(), y.min().item()) == (65_504, -65_504)


NAN_BITS = {  # quiet, signalling, and negative with every bit set
    torch.bfloat16: (torch.int16, [0x7FC0, 0x7F81, -1]),
    torch.float16: (torch.int16, [0x7E00, 0x7C01, -1]),
    torch.float32: (torch.int32, [0x7FC00000, 0x7F800001, -1]),
}


@quiet_about_nan
@every_dtype
@with_and_without_global_scale
def test_a_nan_stays_nan_and_changes_nothing_else(dtype, use_global_sf, device):
    x = normal((1, 3, 8, 32), dtype, device)
    integers, patterns = NAN_BITS[dtype]
    for token, bits in enumerate(patterns):
        x.view(integers)[0, 0, token, [0, 7, 31]] = bits
    x[0, 1, 0, :16] = math.nan  # a whole group
    x[0, 1, 1, :16], x[0, 1, 1, 3] = 0, math.nan  # where the scale is 0
    x[0, 2] = math.nan  # a whole tile
    y = assert_exact(x, use_global_sf=use_global_sf)
    without = refs.fake_quantize_nvfp4(x.nan_to_num(), use_global_sf=use_global_sf)
    assert_same(y, without.masked_fill(x.isnan(), math.nan))


@quiet_about_nan
@every_dtype
@pytest.mark.parametrize("infinity", [math.inf, -math.inf])
def test_an_infinity_makes_its_group_nan_and_the_rest_of_its_tile_zero(dtype, infinity, device):
    y = assert_exact(as_tile([[infinity, 1], [21, -7], [21, -7]], dtype, device), block=2)[0, 0]
    assert y[0].isnan().all()
    assert y[1:, :2].tolist() == [[0, 0], [21, -7]]


@every_entry_point
@pytest.mark.parametrize(
    ("block", "head_dim"),
    [(1, 16), (3, 48), (64, 64), (128, 80), (100, 96), (16, 256), (128, 512), (4096, 16)],
)
def test_each_tile_has_its_own_scale(quantize, block, head_dim, device):
    """The largest value is each tile's last, and larger in the next tile and the next head."""
    x = normal((1, 2, block + 1, head_dim), torch.bfloat16, device)
    x[0, :, -2:, -1] = torch.tensor([[11, 13], [17, 19]], device=device)
    assert_exact(x, quantize, block=block)


@pytest.mark.parametrize("head_dim", [80, 128])
def test_the_largest_value_sets_the_scale_from_any_part_of_a_tile(head_dim, device):
    x = normal((1, 8, 128, head_dim), torch.bfloat16, device)
    for head in range(8):
        x[0, head, 17 * head, 11 * head] = -13
    assert_exact(x)


@with_and_without_global_scale
@pytest.mark.parametrize(("heads", "head_dim"), [(1, 16), (5, 80), (3, 512)])
def test_several_batch_rows_heads_and_tiles(use_global_sf, heads, head_dim, device):
    x = normal((2, heads, 4096 // head_dim + 1, head_dim), torch.bfloat16, device)
    assert_exact(x, block=x.shape[2] // 3 + 1, use_global_sf=use_global_sf)


def test_k_and_v_each_get_their_own_result(device):
    k, v = normal((2, 2, 3, 20, 32), torch.bfloat16, device)
    v *= 10
    fake_k, fake_v = torch.empty_like(k), torch.empty_like(v)
    launch_kv(k, v, fake_k, fake_v, block=16)
    assert_same(fake_k, refs.fake_quantize_nvfp4(k, block=16))
    assert_same(fake_v, refs.fake_quantize_nvfp4(v, block=16))


@pytest.mark.parametrize("head_dim", [80, 128])
def test_a_tile_may_end_at_any_token(head_dim, device):
    """A piece is skipped once the tokens end, and at D = 80 pieces end within a token."""
    x = normal((1, 1, 40, head_dim), torch.bfloat16, device)
    for length in range(1, 41):
        assert_exact(x[:, :, :length], block=40)


@pytest.mark.parametrize("length", [0, 1, 16, 21])
def test_rows_past_n_take_no_part_and_are_not_written(length, device):
    q = normal((2, 2, 40, 32), torch.bfloat16, device)
    q[:, :, length:] = 1e4
    ours, theirs = torch.full_like(q, 7), torch.full_like(q, 7)
    for launch, fake_q in (
        (kernels.fake_quantize_q[(math.ceil(length / 16), 4, 1)], ours),
        (refs.fake_quantize_q, theirs),
    ):
        launch(q, fake_q, *q.stride(), *fake_q.stride(), 2, length, BLOCK_M=16, HEAD_DIM=32)
    assert_same(ours, theirs)
    assert_same(ours[:, :, :length], refs.fake_quantize_nvfp4(q[:, :, :length], block=16))
    assert (ours[:, :, length:] == 7).all()


@every_dtype
@pytest.mark.parametrize("g", [1 / 448, 0.37, 1e-5, 1e4, 0.0])
def test_with_a_given_scale_it_has_the_references_bits_and_tokens_stand_alone(g, dtype, device):
    x = torch.randn(2, 3, 37, 48, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    x[0, 0, -1, :3] = x.new_tensor([torch.inf, -6e4, 0])
    scale = torch.tensor(g, device=device)
    y = kernels.fake_quantize_nvfp4(x, global_scale=scale)
    assert same_bits(y, refs.fake_quantize_nvfp4(x, global_scale=scale))
    assert same_bits(y[:, :, :5], kernels.fake_quantize_nvfp4(x[:, :, :5], global_scale=scale))


@pytest.mark.parametrize("module", [kernels, refs])
def test_a_given_scale_gets_no_gradient_and_a_senseless_one_gives_nan(module, device):
    x = torch.full((1, 1, 2, 16), 3.0, device=device, requires_grad=True)
    y = module.fake_quantize_nvfp4(x, global_scale=x.abs().amax() / 2688)
    y.sum().backward()
    assert (y.unique().item(), x.grad.unique().item()) == (pytest.approx(3), 1)
    for g in (-1.0, torch.inf, torch.nan):
        assert module.fake_quantize_nvfp4(x, global_scale=x.new_tensor(g)).isnan().all()


def test_a_wrong_given_scale_is_named(device):
    x = torch.ones(1, 1, 2, 16, device=device)
    with pytest.raises(ValueError, match=r"^global_scale: expected one value, got shape \(2,\)"):
        kernels.fake_quantize_nvfp4(x, global_scale=x.new_ones(2))
    with pytest.raises(ValueError, match=r"^global_scale: expected None where use_global_sf"):
        kernels.fake_quantize_nvfp4(x, use_global_sf=False, global_scale=x.new_ones(1))
