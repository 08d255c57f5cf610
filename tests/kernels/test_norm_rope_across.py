"""`qk_norm_rope` with one norm across all heads, and with tables of any strides."""

import pytest
import torch

from kernelgate import kernels, refs
from kernelgate.kernels.rope import norm_rope
from kernelgate.kernels.runtime.hardware import current_hardware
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


def test_the_backward_pass_as_it_runs_on_sm_100(device, monkeypatch):
    card = current_hardware()._replace(sm_100=True)
    monkeypatch.setattr(norm_rope, "check_heads_and_tables", lambda *arguments: card)
    assert_right(backward_case(SMALL._replace(length=9, dtype=torch.bfloat16)), device)


def test_the_mean_square_is_of_the_whole_token(device):
    q = torch.tensor([[[[3.0, 3], [0, 0], [0, 0], [0, 0]]]], device=device)
    no_table = q.new_zeros(1, 1, 0)
    out, _ = kernels.qk_norm_rope(q, q, q.new_ones(8), None, no_table, no_table, across_heads=True)
    assert out.flatten().tolist() == pytest.approx([2, 2, 0, 0, 0, 0, 0, 0])


@pytest.mark.parametrize("across_heads", [False, True])
@pytest.mark.parametrize(
    ("trained", "absent"),
    [(["q", "k", "q_weight", "k_weight"], []), (["k_weight"], []), (["q", "k"], ["q_weight"])],
)
def test_autograd_with_strided_tables_and_heads(across_heads, trained, absent, device):
    def results(module):
        arguments = arguments_of(forward_case(SMALL._replace(across_heads=across_heads)), device)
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
