"""The RoPE operations name a bad argument, and refuse it before anything is written."""

import math

import pytest
import torch

from tests.kernels.rope_support import (
    cache,
    decode_kv,
    decode_q,
    devpos,
    every_operation,
    given_outputs,
    joint3,
    rope_3d,
    split,
)
from tests.kernels.support import SPOILERS, arguments_of


def assert_refused(case, arguments, changes, error, message):
    with pytest.raises(error, match=message):
        case.kernel(**arguments | changes)
    assert all(arguments[name].isnan().all() for name in given_outputs(arguments))


ROPE_SPOILERS = SPOILERS | {"one-channel-short": (lambda tensor: tensor[..., :-1], ValueError)}


@every_operation
@pytest.mark.parametrize("spoiler", ROPE_SPOILERS)
def test_each_tensor_is_checked(operation, spoiler, device):
    spoil, error = ROPE_SPOILERS[spoiler]
    case = operation()
    arguments = arguments_of(case, device)
    names = [name for name, value in arguments.items() if isinstance(value, torch.Tensor)]
    if spoiler in ("no-dimension", "last-dimension-not-dense") and "cur_pos" in names:
        names.remove("cur_pos")  # one value is right in any shape
    for name in names:
        changes = {name: spoil(arguments[name])}
        assert_refused(case, arguments, changes, error, f"^{name}: expected .+, got ")


def too_many_tokens(tensor):
    return tensor[:1, :1].expand(2**15, 2**15, *tensor.shape[2:])


WRONG_VALUES = [
    (split, "freqs_re", lambda a: a["freqs_re"][:2], r"\(at least 3, 8\), got \(2, 8\)"),
    (split, "freqs_im", lambda a: a["freqs_im"][:2], r"\(at least 3, 8\), got \(2, 8\)"),
    (split, "rope_seq_len", lambda a: -1, "0 to .* got -1"),
    (split, "heads", lambda a: 0, "1 to 1024, got 0"),
    (split, "head_dim", lambda a: 15, "an even size, got 15"),
    (split, "head_dim", lambda a: 514, "2 to 512, got 514"),
    (split, "packed", lambda a: too_many_tokens(a["packed"]), "at most 2³⁰ heads"),
    (split, "eps", lambda a: math.nan, "got nan"),
    (split, "q_out", lambda a: a["k_out"], "overlaps k_out"),
    (split, "k_out", lambda a: a["packed"][..., :48].view(2, 3, 3, 16), "overlaps packed"),
    (split, "k_out", lambda a: a["k_out"][:1].expand(2, -1, -1, -1), "do not overlap"),
    (joint3, "freqs_im", lambda a: a["freqs_im"][:2], r"\(at least 3, 8\), got \(2, 8\)"),
    (joint3, "packed_a", lambda a: a["packed_a"][:1], r"\(2, L, 144\).*got \(1, 1, 144\)"),
    (joint3, "v_cat_out", lambda a: a["v_cat_out"][:, :5], r"\(2, 6, 3, 16\), got \(2, 5, 3, 16\)"),
    (joint3, "q_cat_out", lambda a: a["v_cat_out"], "overlaps v_cat_out"),
    (joint3, "eps_v", lambda a: -1.0, "at least 0"),
    (joint3, "eps_a", lambda a: math.inf, "got inf"),
    (joint3, "eps_u", lambda a: -1.0, "at least 0"),
    (cache, "rope", lambda a: a["rope"][:2], r"\(at least 3, 16\), got \(2, 16\)"),
    (cache, "cache_offset", lambda a: -1, "0 to .* got -1"),
    (cache, "cache_offset", lambda a: 6, "3 tokens to fit in the 8 rows of k_cache, got .* 6"),
    (cache, "v_cache", lambda a: a["v_cache"][:, :7], r"as long as k_cache, got \(2, 7, 2, 16\)"),
    (cache, "k_cache", lambda a: a["k_cache"][:1], r"\(2, 8, 2, 16\), got \(1, 8, 2, 16\)"),
    (cache, "k_cache", lambda a: a["v_cache"], "overlaps v_cache"),
    (cache, "kv_heads", lambda a: 0, "1 to 1024, got 0"),
    (cache, "max_seq_len", lambda a: -1, "0 to .* got -1"),
    (decode_q, "q_pre", lambda a: a["q_pre"][:1].expand(1025, -1), "at most 1024 heads"),
    (decode_q, "q_pre", lambda a: a["q_pre"].new_zeros(4, 514), "D from 2 to 512"),
    (decode_q, "cos", lambda a: a["cos"].repeat(2), r"\(8,\), got \(16,\)"),
    (decode_q, "eps", lambda a: -1.0, "at least 0"),
    (decode_kv, "k_out", lambda a: a["v_pre"], "overlaps v_pre"),
    (decode_kv, "v_pre", lambda a: a["v_pre"][:3], r"\(4, 16\), got \(3, 16\)"),
    (decode_kv, "eps", lambda a: -1.0, "at least 0"),
    (devpos, "v_cache", lambda a: a["v_cache"][:7], r"\(8, 4, 16\), got \(7, 4, 16\)"),
    (devpos, "k_cache", lambda a: a["v_cache"], "overlaps v_cache"),
    (devpos, "eps", lambda a: -1.0, "at least 0"),
    (rope_3d, "q", lambda a: a["q"][..., :12], "D a multiple of 8"),
    (rope_3d, "k", lambda a: a["k"][:, :2], r"\(2, 3, 2, 16\), got \(2, 2, 2, 16\)"),
    (rope_3d, "k", lambda a: a["k"][:, :, :0], "1 to 1024 heads"),
    (rope_3d, "sin_w", lambda a: a["sin_w"][:, :2], r"\(2 or 1, 3, 4\), got \(2, 2, 4\)"),
    (rope_3d, "cos_h", lambda a: a["cos_h"][:, :1], r"got \(2, 1, 4\)"),
    (rope_3d, "cos_t", lambda a: a["cos_t"].repeat(2, 1, 1), r"got \(4, 3, 8\)"),
    (rope_3d, "eps", lambda a: -1.0, "at least 0"),
]
WRONG_TYPES = [
    (split, "packed", lambda a: a["packed"].half(), "torch.bfloat16, got torch.float16"),
    (split, "freqs_re", lambda a: a["freqs_re"].bfloat16(), "torch.float32, got torch.bfloat16"),
    (split, "rope_seq_len", lambda a: 2.0, "an int, got float"),
    (cache, "cache_offset", lambda a: torch.tensor(2), "an int, got Tensor"),
    (cache, "rope", lambda a: a["rope"].half(), "bfloat16 or torch.float32, got torch.float16"),
    (decode_q, "sin", lambda a: a["sin"].float(), "torch.bfloat16, got torch.float32"),
    (devpos, "cur_pos", lambda a: a["cur_pos"].long(), "torch.int32, got torch.int64"),
    (devpos, "cur_pos", lambda a: 3, "a tensor, got int"),
    (devpos, "k_cache", lambda a: None, "a tensor, got NoneType"),
    (rope_3d, "sin_h", lambda a: a["sin_h"].float(), "torch.bfloat16, got torch.float32"),
]


@pytest.mark.parametrize(
    ("error", "operation", "name", "bad_value", "message"),
    [
        pytest.param(error, *row, id=f"{row[0].__name__}-{row[1]}-{error.__name__}-{number}")
        for error, rows in ((ValueError, WRONG_VALUES), (TypeError, WRONG_TYPES))
        for number, row in enumerate(rows)
    ],
)
def test_a_bad_argument(error, operation, name, bad_value, message, device):
    case = operation()
    arguments = arguments_of(case, device)
    changes = {name: bad_value(arguments)}
    assert_refused(case, arguments, changes, error, f"^{name}: expected .*{message}")


@pytest.mark.parametrize(
    ("operation", "changes", "message"),
    [
        (split, {"rope_seq_len": 4}, r"^freqs_re: expected shape \(at least 4, 8\)"),
        (joint3, {"heads": 129, "head_dim": 128}, "^heads: .* at most 16384, got 129·128"),
        (cache, {"max_seq_len": 9}, r"^k_cache: .*\(2, 9, 2, 16\), as long as max_seq_len"),
        (
            cache,
            {"k_cache": None, "v_cache": None, "max_seq_len": 4},
            "^cache_offset: expected 3 tokens to fit in the 4 rows of max_seq_len",
        ),
    ],
    ids=["short-table", "too-wide", "two-lengths", "short-max-seq-len"],
)
def test_arguments_that_disagree(operation, changes, message, device):
    case = operation()
    assert_refused(case, arguments_of(case, device), changes, ValueError, message)


@every_operation
def test_meta_tensors_never_reach_a_real_launch(operation):
    case = operation()
    with pytest.raises(ValueError, match=r"expected a CUDA tensor.*TRITON_INTERPRET=1"):
        case.kernel(**arguments_of(case, "meta"))
