"""What is particular to QK norm with 3D RoPE. Its cases give Q and K as views of one tensor."""

import pytest
import torch

from kernelgate import kernels, refs
from kernelgate.suite.rope_3d import rope_3d_case
from tests.kernels.rope_support import rope_3d
from tests.kernels.support import arguments_of, assert_right, every_dtype

TABLES = [f"{function}_{axis}" for axis in "thw" for function in ("cos", "sin")]
MODEL_LENGTHS = [1, 2, 4, 8, 9, 16, 32, 64, 128, 256, 260, 271, 512, 1024, 2048, 4096]


@pytest.mark.parametrize("module", [kernels, refs], ids=["kernel", "reference"])
def test_known_answer(module, device):
    def tensor(values):
        return torch.tensor(values, dtype=torch.float32, device=device)

    # The time half's root is 2 and the space half's is 3, so every normalised value is 1.
    head = tensor([[[[2, 2, 2, 2, 3, 3, 3, 3]]]])
    time_weight, space_weight = tensor([1, 2, 3, 4]), tensor([5, 6, 7, 8])
    time = tensor([[[0, 0, 0, 0]]]), tensor([[[1, 1, 10, 10]]])
    height, width = (
        (tensor([[[0, 0]]]), tensor([[[1, 1]]])),
        (tensor([[[1, -1]]]), tensor([[[0, 0]]])),
    )
    weights = time_weight, -time_weight, space_weight, 2 * space_weight
    query, key = module.triton_qk_norm_rope(head, head, *weights, *time, *height, *width, 0.0)
    assert query.flatten().tolist() == pytest.approx([-3, -4, 10, 20, -6, 5, 7, -8])
    assert key.flatten().tolist() == pytest.approx([3, 4, -10, -20, -12, 10, 14, -16])


@every_dtype
@pytest.mark.parametrize(
    "length", [pytest.param(n, marks=pytest.mark.gpu) if n > 9 else n for n in MODEL_LENGTHS]
)
def test_the_models_shape(length, dtype, device):
    assert_right(rope_3d_case(1, length, dtype=dtype), device)


@every_dtype
@pytest.mark.parametrize(
    ("q_heads", "k_heads", "head_dim"), [(7, 1, 64), (1, 3, 24), (8, 8, 72), (4, 2, 96)]
)
def test_other_shapes_with_tables_that_differ_by_batch_row(
    q_heads, k_heads, head_dim, dtype, device
):
    assert_right(rope_3d_case(3, 2, q_heads, k_heads, head_dim, dtype), device)


@pytest.mark.parametrize("head_dim", [8, 40, 80, 112, 496, 504])
def test_unaligned_eighths_over_several_tiles_of_tokens(head_dim, device):
    assert_right(rope_3d_case(2, 1 + 600 // head_dim, 4, 2, head_dim), device)


@pytest.mark.parametrize("head_dim", [64, 72])
def test_nan_stays_in_its_half_of_its_head(head_dim, device):
    case = rope_3d_case(1, 9, 2, 2, head_dim)
    arguments = arguments_of(case, device)
    arguments["q"][0, 6, 1, -1] = arguments["k"][0, 8, 0, 0] = torch.nan
    for ours, theirs in zip(case.kernel(**arguments), case.reference(**arguments), strict=True):
        assert (ours.isnan().sum(), ours.isnan().equal(theirs.isnan())) == (head_dim // 2, True)


@pytest.mark.parametrize("shared", [TABLES, ["cos_t", "sin_h"], ["cos_w", "sin_t"]], ids=str)
def test_a_table_with_batch_1_is_broadcast(shared, device):
    def with_batch_1(arguments, make):
        return {n: make.normal((1, *arguments[n].shape[1:]), torch.bfloat16) for n in shared}

    assert_right(rope_3d(batch=3), device, with_batch_1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize("head_dim", [64, 72])
def test_tables_may_be_fp32(head_dim, dtype, device):
    def in_fp32(arguments, make):
        return {name: make.normal(arguments[name].shape, torch.float32) for name in TABLES}

    assert_right(rope_3d_case(2, 3, 4, 2, head_dim, dtype), device, in_fp32)


def test_eps_is_used(device):
    assert_right(rope_3d(), device, lambda arguments, make: {"eps": 3.0})


def test_outputs_are_dense_and_transposed(device):
    case = rope_3d_case(2, 3, 4, 2, 16)
    query, key = case.kernel(**arguments_of(case, device))
    assert (query.shape, key.shape) == ((2, 4, 3, 16), (2, 2, 3, 16))
    assert query.is_contiguous()
    assert key.is_contiguous()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize("head_dim", [72, 128])
def test_it_rounds_wherever_the_model_rounds(head_dim, dtype, device):
    case = rope_3d_case(1, 4, head_dim=head_dim, dtype=dtype)
    arguments = arguments_of(case, device)
    ours, theirs = case.kernel(**arguments)[0], case.reference(**arguments)[0]
    # With any one rounding left out, more than a tenth of the elements differ.
    assert (ours != theirs).float().mean() < 0.002


def test_fp16_near_its_largest_value_does_not_overflow(device):
    def huge(arguments, make):
        return {"q": arguments["q"].sign() * 60000}

    assert_right(rope_3d(dtype=torch.float16), device, huge)
