"""Decode attention on random inputs: sizes, dtypes, views, and its error beside PyTorch's."""

import math
from collections import Counter

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from triton.runtime.interpreter import InterpreterBuilder

from kernelgate import kernels
from kernelgate.kernels.runtime.hardware import INTERPRETED
from kernelgate.measure import TensorFactory
from kernelgate.suite.attention import cache_case, fmha_case
from tests.kernels.attention_support import (
    assert_matches_reference,
    both_layouts_of_v,
    split_into,
)
from tests.kernels.support import LAYOUTS, arguments_of, assert_right, every_dtype, same_bits

WITH_EVERY_OPTION = {
    "fmha": fmha_case((2, 6, 2, 300, 32), queries=2, n_comp=20, swa_len=200, bias=True),
    "fmha-dense-v": fmha_case((2, 6, 2, 304, 32), queries=2, bias=True, dense_v=True),
    "paged": cache_case([300, 40], (6, 2, 32), window=280, softcap=2, sinks=True),
    "dense-cache": cache_case([300, 40], (6, 2, 32), page_size=0, sinks=True),
}
every_operation = pytest.mark.parametrize("case", WITH_EVERY_OPTION.values(), ids=WITH_EVERY_OPTION)


@every_dtype
@pytest.mark.parametrize("head_dim", [64, 128, 256, 512])
@pytest.mark.parametrize("shares", [1, 3])
def test_the_error_is_at_most_twice_that_of_pytorchs_attention(
    dtype, head_dim, shares, device, monkeypatch
):
    split_into(monkeypatch, shares)
    arguments = arguments_of(fmha_case((1, 4, 1, 400, head_dim), dtype, queries=2), device)
    ours, _ = assert_matches_reference(arguments | {"is_causal": False})

    def pytorch(dtype):
        q, k, v = (arguments[name].to(dtype) for name in "qkv")
        return scaled_dot_product_attention(q, k, v.transpose(2, 3), enable_gqa=True)

    truth = pytorch(torch.float64)
    for order in (2, math.inf):
        errors = [torch.linalg.vector_norm(o - truth, order) for o in (ours, pytorch(dtype))]
        assert errors[0] <= 2 * errors[1]


@both_layouts_of_v
@pytest.mark.parametrize("head_dim", [1, 71, 72, 80, 96, 320])
def test_head_sizes_that_are_not_powers_of_two(head_dim, dense_v, device, monkeypatch):
    split_into(monkeypatch, 2)
    assert_right(fmha_case((1, 4, 2, 200, head_dim), queries=3, dense_v=dense_v), device)


@pytest.mark.parametrize("shares", [1, 2])
@pytest.mark.parametrize(
    "case",
    [
        fmha_case((1, 14, 2, 900, 64), queries=16, n_comp=100, swa_len=700, bias=True),
        fmha_case((1, 24, 1, 900, 128), torch.float16, queries=5, dense_v=True),
        fmha_case((1, 128, 1, 200, 512)),
        fmha_case((1, 40, 1, 300, 128), torch.float32, n_comp=7, bias=True),
        cache_case([100, 1, 20], (40, 1, 512), sinks=True),
        cache_case([700, 1, 120], (24, 1, 96), torch.float16, page_size=5, softcap=1),
    ],
    ids=lambda case: case.id,
)
def test_more_rows_or_channels_than_one_program_takes(case, shares, device, monkeypatch):
    split_into(monkeypatch, shares)
    assert_right(case, device)


@pytest.mark.parametrize("shares", [4, 8, 20, 40, 140])
def test_each_size_of_merge(shares, device, monkeypatch):
    split_into(monkeypatch, shares)
    assert_right(cache_case([128 * shares], (3, 1, 40), sinks=True), device)


@every_operation
@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_are_read_and_written_in_place(case, layout, device, monkeypatch):
    split_into(monkeypatch, 3)
    arguments = arguments_of(case, device)
    if "seq_lens" in arguments:
        arguments["out"] = torch.empty_like(arguments["q"])
    parents = {}
    for number, (name, tensor) in enumerate(arguments.items()):
        if isinstance(tensor, torch.Tensor):
            is_transposed = tensor.stride(-1) != 1
            tensor = tensor.mT if is_transposed else tensor
            shape, view = LAYOUTS[layout](tensor.shape, number)
            parents[name] = tensor.new_full(shape, math.nan if tensor.is_floating_point() else -1)
            tensor = view(parents[name]).copy_(tensor)
            arguments[name] = tensor.mT if is_transposed else tensor
    o, _ = assert_matches_reference(arguments)
    if "out" in arguments:
        assert o is arguments["out"]
        assert parents["out"].isfinite().sum() == o.numel()


POOLS = {
    "k-and-v-in-one-page": lambda k, v: torch.stack([k, v], dim=1).unbind(1),
    "k-and-v-in-one-head": lambda k, v: torch.cat([k, v], dim=3).chunk(2, dim=3),
    "heads-outside-tokens": lambda k, v: (k.transpose(1, 2).contiguous().transpose(1, 2), v),
    "one-layer-of-three": lambda k, v: (k, torch.stack([k, v, k], dim=1)[:, 1]),
}


@pytest.mark.parametrize("pool", POOLS)
def test_a_pages_stride_is_read_from_each_cache(pool, device):
    arguments = arguments_of(WITH_EVERY_OPTION["paged"], device)
    k, v = POOLS[pool](arguments["k_cache"], arguments["v_cache"])
    pooled = kernels.decode_attention(**arguments | {"k_cache": k, "v_cache": v})
    assert all(map(same_bits, pooled, assert_matches_reference(arguments)))


def test_a_bias_for_each_head_is_broadcast_over_the_batch(device):
    arguments = arguments_of(WITH_EVERY_OPTION["fmha"], device)
    assert_matches_reference(arguments | {"sink_bias": arguments["sink_bias"][1]})


def test_one_tensor_can_be_both_k_and_v_and_be_shared_by_the_batch(device):
    arguments = arguments_of(WITH_EVERY_OPTION["fmha"], device)
    k = arguments["k"][:1].expand(2, -1, -1, -1)
    assert_matches_reference(arguments | {"k": k, "v": k.mT})


@pytest.mark.parametrize("scale", [0.0, -0.3, 4])
def test_any_scale(scale, device):
    assert_matches_reference(arguments_of(WITH_EVERY_OPTION["paged"], device) | {"scale": scale})


@every_operation
def test_an_empty_batch(case, device):
    arguments = arguments_of(case, device)
    shared = {"sinks", "k_cache", "v_cache"} if "block_table" in arguments else {"sinks"}
    for name in arguments.keys() - shared:
        if isinstance(arguments[name], torch.Tensor):
            arguments[name] = arguments[name][:0]
    o, lse = assert_matches_reference(arguments)
    assert (o.shape, lse.shape) == (arguments["q"].shape, arguments["q"].shape[:-1])


def test_the_first_keys_of_a_dense_v_with_room_for_more(device):
    make = TensorFactory(device)
    q, k, v = (
        make.normal(s, torch.bfloat16) for s in [(1, 2, 1, 64), (1, 1, 37, 64), (1, 1, 64, 48)]
    )
    v[..., 37:] = math.nan
    options = {"scale": 0.1, "n_comp": 0, "swa_len": 0, "is_causal": True, "sink_bias": None}
    assert_matches_reference({"q": q, "k": k, "v": v[..., :37], **options})


@every_operation
def test_the_same_inputs_give_the_same_bits_and_may_require_grad(case, device, monkeypatch):
    split_into(monkeypatch, 3)
    arguments = arguments_of(case, device)
    first = case.kernel(**arguments)
    arguments["q"].requires_grad_()
    assert all(map(same_bits, first, case.kernel(**arguments)))


@pytest.mark.skipif(not INTERPRETED, reason="only the interpreter shows addresses")
@pytest.mark.parametrize("shares", [1, 4])
@pytest.mark.parametrize(
    "case",
    [
        fmha_case((1, 14, 2, 500, 24)),
        fmha_case((1, 48, 2, 100, 24), queries=3),
        cache_case([900, 5, 0, 70, 200], (6, 2, 24)),
    ],
    ids=lambda case: case.id,
)
def test_no_address_is_written_twice(case, shares, monkeypatch):
    """A GPU would race. The interpreter runs programs in order, so the right one can come last."""
    written, store = Counter(), InterpreterBuilder.create_masked_store

    def counting_store(builder, pointers, values, mask, *rest):
        written.update(pointers.data[mask.data.astype(bool)].tolist())
        return store(builder, pointers, values, mask, *rest)

    split_into(monkeypatch, shares)
    monkeypatch.setattr(InterpreterBuilder, "create_masked_store", counting_store)
    case.kernel(**arguments_of(case, torch.device("cpu")))
    assert set(written.values()) == {1}
