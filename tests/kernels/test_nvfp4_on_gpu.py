"""What only a GPU can show of NVFP4: graphs, compilation, memory, warps and large sizes."""

import pytest
import torch
import triton

from kernelgate import kernels, refs
from tests.kernels.nvfp4_support import (
    assert_exact,
    assert_same,
    every_entry_point,
    launch_as_v,
    launch_q,
    normal,
    with_and_without_global_scale,
)
from tests.kernels.support import same_bits

pytestmark = pytest.mark.gpu
MEDIUM = (2, 24, 300, 128)


@pytest.mark.caching_allocator
@every_entry_point
def test_a_captured_graph_reads_its_input_at_replay(quantize, device):
    x = normal(MEDIUM, torch.bfloat16, device)
    quantize(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = quantize(x)
    for _ in range(3):
        x.add_(0.25)
        graph.replay()
        assert_same(y, refs.fake_quantize_nvfp4(x))


@pytest.mark.caching_allocator
@pytest.mark.parametrize("given", [True, False])
def test_nothing_is_allocated_but_the_output(given, device):
    x = normal(MEDIUM, torch.bfloat16, device).transpose(1, 2)
    out = torch.empty_like(x) if given else None
    kernels.fake_quantize_nvfp4(x, out=out)  # a first call also allocates it for its plan
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    kernels.fake_quantize_nvfp4(x, out=out)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] - before == (0 if given else 1)


@every_entry_point
def test_no_length_or_batch_size_selects_other_code(quantize, device, monkeypatch):
    quantize(normal((2, 5, 7, 96), torch.bfloat16, device))
    compiled = []
    monkeypatch.setattr(
        triton.knobs.runtime,
        "jit_post_compile_hook",
        lambda **about: compiled.append(about["repr"]),
    )
    for batch in (1, 2, 16):
        for length in (1, 2, 16, 17, 128, 2048, 3000):
            quantize(normal((batch, 5, length, 96), torch.bfloat16, device))
    assert compiled == []


@pytest.mark.parametrize("launch", [launch_q, launch_as_v])
@pytest.mark.parametrize("warps", [1, 8, 16])
def test_any_number_of_warps_gives_the_same_bits(launch, warps, device):
    x = normal(MEDIUM, torch.bfloat16, device)
    assert same_bits(launch(x, block=32, num_warps=warps), refs.fake_quantize_nvfp4(x, block=32))


@pytest.mark.parametrize(
    ("given", "warps", "register_limit"),
    [
        ({}, 8, 128),
        ({"num_warps": 8}, 8, 128),
        ({"maxnreg": 200}, 8, 200),
        ({"num_warps": 32}, 32, None),  # which 128 registers each would not fit
    ],
)
def test_a_launch_is_tuned_unless_the_caller_says_otherwise(given, warps, register_limit, device):
    if torch.version.hip:
        pytest.skip("the options are NVIDIA's")
    q = normal(MEDIUM, torch.bfloat16, device)
    fake_q = torch.empty_like(q)
    launch = kernels.fake_quantize_q[(3, 48, 1)]
    compiled = launch(q, fake_q, *q.stride(), *q.stride(), 24, 300, **given)
    assert (compiled.metadata.num_warps, compiled.metadata.maxnreg) == (warps, register_limit)
    assert_same(fake_q, refs.fake_quantize_nvfp4(q))


def test_warming_up_compiles_what_a_launch_runs_and_that_works_on_the_callers_grid(device):
    k, v, fake_k, fake_v = normal((4, *MEDIUM), torch.bfloat16, device)
    grid, numbers = (3, 48, 1), (*k.stride(), *k.stride(), 24, 300, 128, 128, True)
    compiled = kernels.fake_quantize_kv.warmup(*[k.dtype] * 4, *numbers, grid=grid)
    compiled[grid](k, v, fake_k, fake_v, *numbers)
    assert_same(fake_k, refs.fake_quantize_nvfp4(k))
    assert_same(fake_v, refs.fake_quantize_nvfp4(v))
    assert kernels.fake_quantize_kv[grid](k, v, fake_k, fake_v, *numbers) is compiled


@every_entry_point
@pytest.mark.parametrize("head_dim", [80, 128, 256])
def test_writing_in_place_is_exact_while_other_programs_prefetch(quantize, head_dim, device):
    x = normal((2, 13, 4001, head_dim), torch.bfloat16, device)
    expected = refs.fake_quantize_nvfp4(x)
    quantize(x, out=x)
    assert_same(x, expected)


def test_the_result_does_not_depend_on_fusing_multiplies_with_adds(device):
    x = normal(MEDIUM, torch.bfloat16, device)
    assert same_bits(launch_q(x, enable_fp_fusion=False), launch_q(x, enable_fp_fusion=True))


def test_the_wrapper_goes_to_the_tensors_device_and_a_launch_elsewhere_is_refused():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = normal(MEDIUM, torch.bfloat16, torch.device("cuda", 1))
    with torch.cuda.device(0):
        assert_exact(x)
        with pytest.raises(ValueError, match=r"^q: expected a tensor on cuda:0"):
            launch_q(x)


@with_and_without_global_scale
@pytest.mark.parametrize(
    "shape", [(70_000, 1, 3, 16), (1, 70_000, 3, 16), (263, 271, 3, 16), (1, 1, 140_000, 16)]
)
def test_more_heads_or_tiles_than_a_short_grid_axis_holds(shape, use_global_sf, device):
    assert_exact(normal(shape, torch.bfloat16, device), block=2, use_global_sf=use_global_sf)


@pytest.mark.parametrize("quantize", [kernels.fake_quantize_nvfp4, launch_q], ids=["wrapper", "q"])
@pytest.mark.usefixtures("much_memory")
def test_an_output_of_more_than_two_to_the_31_elements(quantize, device):
    """Every batch row holds the same values, so each must equal a small call's checked result."""
    x = normal((1, 24, 1024, 128), torch.bfloat16, device)
    one = assert_exact(x, quantize)
    many = quantize(x.expand(2**31 // x.numel() + 2, -1, -1, -1))
    assert many.numel() > 2**31
    assert all(torch.equal(rows, one.expand_as(rows)) for rows in many.split(64))
