"""Decode attention names a bad argument, and refuses it before anything is written."""

import math

import pytest
import torch

from kernelgate.suite.attention import cache_case, fmha_case
from tests.kernels.support import SPOILERS, arguments_of

FMHA = fmha_case((2, 6, 2, 20, 16), queries=2, bias=True)
PAGED = cache_case([20, 3], (6, 2, 16), sinks=True)
DENSE = cache_case([20, 3], (6, 2, 16), page_size=0)


def assert_refused(case, device, name, spoil, error, message=""):
    arguments = arguments_of(case, device)
    out = torch.full_like(arguments["q"], math.nan)
    if case is not FMHA:
        arguments["out"] = out
    with pytest.raises(error, match=f"^{name}.*: expected .*{message}"):
        case.kernel(**arguments | {name: spoil(arguments)})
    assert out.isnan().all()


TENSORS = [
    *((FMHA, name) for name in ("q", "k", "v", "sink_bias")),
    *((PAGED, name) for name in ("q", "k_cache", "v_cache", "seq_lens", "block_table")),
    *((PAGED, name) for name in ("sinks", "out")),
    (DENSE, "k_cache"),
]


@pytest.mark.parametrize("spoiler", SPOILERS)
@pytest.mark.parametrize(("case", "name"), TENSORS, ids=[name for _, name in TENSORS])
def test_each_tensor_is_checked(case, name, spoiler, device):
    spoil, error = SPOILERS[spoiler]
    assert_refused(case, device, name, lambda arguments: spoil(arguments[name]), error, "got ")


WRONG = [
    (FMHA, "q", lambda a: a["q"].repeat(1, 1, 9, 1), ValueError, "T from 1 to 16"),
    (FMHA, "q", lambda a: a["q"][:, :, :0], ValueError, "T from 1 to 16"),
    (FMHA, "q", lambda a: a["q"].repeat(1, 1, 1, 33), ValueError, "D from 1 to 512"),
    (FMHA, "q", lambda a: a["q"].repeat(1, 200, 1, 1), ValueError, "H from 1 to 1024"),
    (FMHA, "q", lambda a: a["q"][:1].expand(2**27, -1, -1, -1), ValueError, "2³⁰ heads"),
    (FMHA, "k", lambda a: a["k"].repeat(1, 2, 1, 1), ValueError, "divides the 6 heads of q, got 4"),
    (FMHA, "k", lambda a: a["k"][:, :0], ValueError, "divides the 6 heads of q, got 0"),
    (FMHA, "k", lambda a: a["k"][:1], ValueError, r"\(2, 2, 20, 16\), got \(1,"),
    (FMHA, "k", lambda a: a["k"][..., :8], ValueError, r"\(2, 2, 20, 16\), got"),
    (FMHA, "k", lambda a: a["k"][:, :, :1].expand(-1, -1, 2**30 + 1, -1), ValueError, "2³⁰ keys"),
    (FMHA, "v", lambda a: a["k"], ValueError, r"\(2, 2, 16, 20\), got \(2, 2, 20, 16\)"),
    (FMHA, "scale", lambda a: math.nan, ValueError, "finite"),
    (FMHA, "scale", lambda a: 1e39, ValueError, "float32's range"),
    (FMHA, "scale", lambda a: None, TypeError, "a float, got NoneType"),
    (FMHA, "n_comp", lambda a: 21, ValueError, "0 to 20, got 21"),
    (FMHA, "n_comp", lambda a: -1, ValueError, "0 to 20, got -1"),
    (FMHA, "swa_len", lambda a: -1, ValueError, "got -1"),
    (FMHA, "swa_len", lambda a: 1.5, TypeError, "an int, got float"),
    (FMHA, "is_causal", lambda a: a["sink_bias"], TypeError, "a bool, got Tensor"),
    (FMHA, "sink_bias", lambda a: a["sink_bias"][0, :2], ValueError, r"\(6,\), got \(2,\)"),
    (FMHA, "sink_bias", lambda a: a["sink_bias"].bfloat16(), TypeError, "float32"),
    (DENSE, "k_cache", lambda a: a["k_cache"][:1], ValueError, r"\(2, 20, 2, 16\), got \(1,"),
    (PAGED, "k_cache", lambda a: a["k_cache"][:, :0], ValueError, "1 to .* got 0"),
    (PAGED, "v_cache", lambda a: a["v_cache"][1:], ValueError, r"\(3, 16, 2, 16\), got \(2,"),
    (PAGED, "seq_lens", lambda a: a["seq_lens"].short(), TypeError, "int64, got torch.int16"),
    (PAGED, "seq_lens", lambda a: a["seq_lens"][:1], ValueError, r"\(2,\), got \(1,\)"),
    (PAGED, "block_table", lambda a: a["block_table"].short(), TypeError, "int32"),
    (PAGED, "block_table", lambda a: a["block_table"][:1], ValueError, r"\(2, 2\), got \(1, 2\)"),
    (PAGED, "window", lambda a: -1, ValueError, "got -1"),
    (PAGED, "softcap", lambda a: -1.0, ValueError, "at least 0"),
    (PAGED, "softcap", lambda a: math.inf, ValueError, "finite"),
    (PAGED, "softcap", lambda a: 1e-50, ValueError, "float32's range"),
    (PAGED, "sinks", lambda a: a["sinks"][:2], ValueError, r"\(6,\), got \(2,\)"),
    (PAGED, "out", lambda a: a["q"], ValueError, "overlaps q"),
    (PAGED, "out", lambda a: a["v_cache"][:2, :6, 0], ValueError, "overlaps v_cache"),
    (PAGED, "out", lambda a: a["out"][:1].expand(2, -1, -1), ValueError, "do not overlap"),
]


@pytest.mark.parametrize(
    ("case", "name", "spoil", "error", "message"), WRONG, ids=[row[1] for row in WRONG]
)
def test_a_wrong_value_is_refused(case, name, spoil, error, message, device):
    assert_refused(case, device, name, spoil, error, message)


def test_too_many_keys_in_a_batch_are_refused(device):
    arguments = arguments_of(DENSE, device)
    cache = arguments["k_cache"][:1, :1].expand(17, 2**30, -1, -1)
    with pytest.raises(ValueError, match=r"^k_cache: .* 2³⁴ in the batch, got 17 sequences"):
        DENSE.kernel(arguments["q"][:1].expand(17, -1, -1), cache, cache, arguments["seq_lens"])
