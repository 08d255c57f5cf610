"""What is particular to the operations that normalise across all heads of a token."""

import math
from unittest.mock import patch

import pytest
import torch

from kernelgate import kernels, refs
from kernelgate.kernels.rope.details import token_launch
from kernelgate.measure.correctness.first_call import check_case
from kernelgate.suite.qkv_split import joint3_case
from tests.kernels.rope_support import joint3, split
from tests.kernels.support import arguments_of, assert_right, same_bits

both_operations = pytest.mark.parametrize("operation", [split, joint3])


def recording_launches():
    return patch.object(token_launch, "launch", wraps=token_launch.launch)


@pytest.mark.parametrize("module", [kernels, refs], ids=["kernel", "reference"])
def test_known_answer(module, device):
    def bf16(values):
        return torch.tensor(values, dtype=torch.bfloat16, device=device)

    # Over both heads Q's mean square is 3, and with eps the root is 2. Each head alone differs.
    token = [3, 1, 1, 1, 1, -1, 3, 1, 7, 7, 7, 7]
    quarter_turn = torch.zeros(1, 1, device=device), torch.ones(1, 1, device=device)
    q, k = module.qkv_split_norm_rope_bf16(
        bf16([[token, token]]), bf16([2, 4, 6, 8]), bf16([2, 2, 2, 2]), *quarter_turn, 2, 2, 1, 1.0
    )
    assert q.tolist() == [[[[-2, 3], [-4, 3]], [[3, 2], [3, 4]]]]
    assert k.tolist() == [[[[1, 1], [-1, 3]], [[1, -1], [3, 1]]]]


@both_operations
@pytest.mark.parametrize(
    ("heads", "head_dim", "warps"),
    [(8, 128, 1), (12, 128, 2), (27, 128, 4), (40, 128, 8), (71, 128, 16), (1024, 16, 16)],
)
def test_each_number_of_warps(operation, heads, head_dim, warps, device):
    case = operation(1, 1 if device.type == "cpu" else 150, heads, head_dim)
    with recording_launches() as launch:
        assert_right(case, device)
    assert [call.kwargs["num_warps"] for call in launch.call_args_list] == [warps]


@both_operations
@pytest.mark.parametrize("rope_seq_len", [0, 1, 2, 3])
def test_tables_need_no_row_from_rope_seq_len_on(operation, rope_seq_len, device):
    def shortened(arguments, make):
        tables = {}
        for name in ("freqs_re", "freqs_im"):
            short = make.normal((rope_seq_len, 8), torch.float32)
            tables[name] = short.copy_(arguments[name][:rope_seq_len])
        return tables | {"rope_seq_len": rope_seq_len}

    assert_right(operation(), device, shortened)


@both_operations
@pytest.mark.parametrize("rope_seq_len", [None, 5])
def test_longer_tables_rotate_nothing_past_the_first_stream(operation, rope_seq_len, device):
    def lengthened(arguments, make):
        tables = {name: arguments[name].repeat(3, 1) for name in ("freqs_re", "freqs_im")}
        for table in tables.values():
            table[3:] = math.nan
        return tables | {"rope_seq_len": rope_seq_len}

    assert_right(operation(), device, lengthened)


@pytest.mark.parametrize(
    "lengths", [(0, 2, 1), (2, 0, 1), (2, 1, 0), (0, 0, 1), (1, 3, 2)], ids=str
)
def test_any_stream_may_be_empty(lengths, device):
    assert_right(joint3_case("test", 2, lengths, 3, 16), device)


@pytest.mark.parametrize(
    ("operation", "eps"),
    [(split, {"eps": 3.0}), (joint3, {"eps_v": 0.5, "eps_a": 2, "eps_u": 0.0})],
    ids=["split", "joint3"],
)
def test_each_stream_has_its_own_eps(operation, eps, device):
    assert_right(operation(), device, lambda arguments, make: eps)


def test_the_bias_is_added_in_fp32(device):
    """In bf16, 256 + 1 is 256, and each pair of Q would come out the same."""
    case = joint3(1, 1, 1, 2)
    arguments = arguments_of(case, device)
    arguments["packed_v"].fill_(256)
    arguments["qkv_v_bias"].copy_(torch.tensor([1, -0.5] * 3))
    arguments["norm_v_q_weight"].fill_(1)
    arguments["freqs_re"].fill_(1)
    arguments["freqs_im"].fill_(1)
    q, _, _ = case.kernel(**arguments)
    assert q[0, 0, 0, 0].item() == pytest.approx(1.5 / 256.25, rel=0.01)


def test_v_is_not_read_and_zeros_stay_zeros(device):
    case = split()
    arguments = arguments_of(case, device)
    arguments["packed"].zero_()[..., 2 * 3 * 16 :] = math.nan
    assert not any(output.any() for output in case.kernel(**arguments))


def test_a_tokens_bits_do_not_depend_on_the_batch_or_the_length(device):
    case = split(3, 4 if device.type == "cpu" else 3000, 24, 128)
    arguments = arguments_of(case, device) | {"q_out": None, "k_out": None}
    whole = case.kernel(**arguments)
    part = case.kernel(**arguments | {"packed": arguments["packed"][2:, :2]})
    assert all(same_bits(a[2:, :2], b) for a, b in zip(whole, part, strict=True))


def test_rounding_once_is_closer_to_float64_than_the_reference(device):
    q = check_case(split(1, 4, 8, 128), device).outputs["q"]
    assert q.rel_l2 < 0.8 * q.eager_rel_l2
