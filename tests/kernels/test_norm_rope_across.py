"""`qk_norm_rope` with one norm across all heads, and with tables of any strides."""

import pytest
import torch

from kernelgate import kernels, refs
from kernelgate.kernels.rope.details import across_launch
from kernelgate.measure.identity.launches import traced_work
from kernelgate.suite.norm_rope import Shape, backward_case, forward_case
from tests.kernels.support import arguments_of, assert_right, every_dtype, every_other_channel

both_passes = pytest.mark.parametrize("case", [forward_case, backward_case])
SMALL = Shape(2, 3, 5, 2, 12, torch.float32, rotated=8, across_heads=True)


@both_passes
@every_dtype
@pytest.mark.parametrize("interleaved", [False, True], ids=["halves", "pairs"])
def test_dtypes_and_rotations(case, dtype, interleaved, device):
    shape = SMALL._replace(dtype=dtype, interleaved=interleaved)
    assert_right(case(shape), device, lambda arguments, make: {"weight_offset": 0.5})


@both_passes
@pytest.mark.parametrize("heads", [(1, 1, 2), (12, 12, 128), (40, 8, 128), (3, 7, 72)])
def test_head_counts_and_sizes(case, heads, device):
    tokens = 2 if device.type == "cpu" else 777
    assert_right(case(Shape(1, tokens, *heads, across_heads=True)), device)


@pytest.mark.parametrize("choice", range(3), ids=["fastest", "reloading", "fewer_warps"])
@pytest.mark.parametrize("heads", [(5, 2, 12), (128, 8, 128), (7, 141, 72)], ids=str)
def test_each_way_to_sweep_whole_tokens_and_slices(heads, choice, device, monkeypatch):
    choices = across_launch._backward_choices
    monkeypatch.setattr(
        across_launch, "_backward_choices", lambda *given: [choices(*given)[choice]]
    )
    tokens = 3 if device.type == "cpu" else 301
    case = backward_case(Shape(1, tokens, *heads, rotated=8, across_heads=True))
    assert_right(case, device, lambda arguments, make: {"weight_offset": 0.5})


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape",
    [
        Shape(1, 300, 128, 8, 128, across_heads=True),
        Shape(1, 300, 220, 220, 72, across_heads=True),
        Shape(1, 300, 55, 55, 192, rotated=96, across_heads=True),
        Shape(1, 300, 32, 8, 512, interleaved=True, across_heads=True),
    ],
    ids=str,
)
def test_the_widest_tokens_are_right_and_do_not_spill_on_this_card(shape, device):
    case = backward_case(shape)
    assert_right(case, device)
    launches = traced_work(case.kernel, arguments_of(case, device)).triton
    assert [launch.spill_bytes for launch, _ in launches] == [0, 0]


def test_the_mean_square_is_of_the_whole_token(device):
    q = torch.tensor([[[[3.0, 3], [0, 0], [0, 0], [0, 0]]]], device=device)
    no_table = q.new_zeros(1, 1, 0)
    out, _ = kernels.qk_norm_rope(q, q, q.new_ones(8), None, no_table, no_table, across_heads=True)
    assert out.flatten().tolist() == pytest.approx([2, 2, 0, 0, 0, 0, 0, 0])


@pytest.mark.parametrize(
    "shape",
    [SMALL._replace(across_heads=False), SMALL, Shape(1, 2, 25, 26, 512, *SMALL[5:])],
    ids=["each_head", "across", "slices"],
)
@pytest.mark.parametrize(
    ("trained", "absent"),
    [(["q", "k", "q_weight", "k_weight"], []), (["k_weight"], []), (["q", "k"], ["q_weight"])],
)
def test_autograd_with_strided_tables_and_heads(shape, trained, absent, device):
    def results(module):
        arguments = arguments_of(forward_case(shape), device)
        arguments |= {name: every_other_channel(arguments[name]) for name in ("k", "cos")}
        arguments["sin"] = arguments["sin"].mT.contiguous().mT
        leaves = [arguments[name].requires_grad_() for name in trained]
        q, k = module.qk_norm_rope(**arguments | dict.fromkeys(absent))
        return q, k, *torch.autograd.grad(q.sin().sum() + k.cos().sum(), leaves)

    torch.testing.assert_close(results(kernels), results(refs), rtol=1e-5, atol=1e-5)


def test_a_weight_of_one_head_and_too_wide_a_token_are_refused(device):
    arguments = arguments_of(forward_case(SMALL), device)
    with pytest.raises(ValueError, match=r"^k_weight: expected shape \(24,\), got \(12,\)"):
        kernels.qk_norm_rope(**arguments | {"k_weight": arguments["k_weight"][:12]})
    wide = arguments_of(forward_case(Shape(1, 1, 129, 1, across_heads=True)), device)
    with pytest.raises(ValueError, match=r"^q: expected at most 16384 channels"):
        kernels.qk_norm_rope(**wide)


def test_q_and_k_may_be_swept_by_different_numbers_of_programs(device):
    tokens = 20 if device.type == "cpu" else 2000
    assert_right(backward_case(Shape(1, tokens, 20, 1, 128, across_heads=True)), device)
