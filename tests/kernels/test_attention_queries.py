"""`decode_attention` with several queries for each sequence, and with left padding."""

import math

import pytest
import torch

from kernelgate import kernels, refs
from kernelgate.suite.attention import cache_case
from tests.kernels.attention_support import assert_matches_reference, lengths, split_into
from tests.kernels.support import arguments_of, assert_right, every_dtype, same_bits

SMALL = cache_case([40, 7, 20], (4, 2, 16), queries=[3, 1, 2], padding=[5, 0, 1], sinks=True)


@pytest.mark.parametrize("module", [kernels, refs])
@pytest.mark.parametrize(
    ("window", "first_key", "answers"),
    [(None, 0, [3.5, 4, 4.5]), (4, 0, [5.5, 6.5, 7.5]), (0, 6, [6.5, 7, 7.5]), (1, 9, [0, 0, 9])],
)
def test_known_answers(module, window, first_key, answers, device):
    v = torch.arange(12.0, device=device).view(1, 12, 1, 1).repeat(1, 1, 1, 16)
    o, _ = module.decode_attention(
        v.new_zeros(3, 1, 16),
        *(v, v, lengths([10], device)),
        window=window,
        query_starts=lengths([0, 3], device),
        max_queries=3,
        first_keys=lengths([first_key], device),
    )
    assert o[:, 0, 0].tolist() == pytest.approx(answers)


@pytest.mark.parametrize("shares", [1, 2, 5])
@pytest.mark.parametrize("fp8", [False, True], ids=["bf16", "fp8"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"window": 67, "softcap": 5, "sinks": True, "padding": [70, 0, 0, 1, 99]},
        {"page_size": 0},
    ],
    ids=["plain", "everything", "dense"],
)
def test_queries_that_straddle_pages_tiles_and_splits(options, fp8, shares, device, monkeypatch):
    """One sequence has no queries, and one has more queries than keys."""
    split_into(monkeypatch, shares)
    case = cache_case([130, 50, 2, 17, 66], (6, 2, 32), queries=[5, 0, 4, 3, 1], fp8=fp8, **options)
    assert_right(case, device)


@every_dtype
def test_64_queries_take_several_programs(dtype, device):
    assert_right(cache_case([70, 200], (3, 1, 16), dtype, queries=[64, 2]), device)


@pytest.mark.parametrize("sequences", [1, 3])
def test_left_padding_is_not_read(sequences, device, monkeypatch):
    split_into(monkeypatch, 2)
    case = cache_case([150] * sequences, (4, 2, 16), page_size=0, padding=[37] * sequences)
    arguments = arguments_of(case, device)
    arguments["k_cache"][:, :37] = arguments["v_cache"][:, :37] = math.nan
    assert_matches_reference(arguments)


@pytest.mark.parametrize("starts", [[1, 2, 4, 4], [0, 0, 0, 0], [-5, 2, 3, 2**31 - 1]])
def test_tokens_of_no_sequence_have_seen_no_key(starts, device):
    arguments = arguments_of(SMALL, device) | {"query_starts": lengths(starts, device)}
    o, lse = assert_matches_reference(arguments)
    outside = [token for token in range(6) if not starts[0] <= token < starts[-1]]
    assert (o[outside] == 0).all()
    assert (lse[outside] == -math.inf).all()


def test_a_token_of_no_sequence_is_filled_to_the_last_of_many_heads(device):
    case = cache_case([20], (48, 3, 192), queries=[2])
    arguments = arguments_of(case, device) | {"query_starts": lengths([0, 1], device)}
    o, lse = assert_matches_reference(arguments)
    assert (o[1].abs().max().item(), lse[1].max().item()) == (0, -math.inf)


def test_a_batch_may_have_no_sequence(device):
    arguments = arguments_of(SMALL, device)
    arguments |= {name: arguments[name][:0] for name in ("seq_lens", "block_table", "first_keys")}
    o, lse = kernels.decode_attention(**arguments | {"query_starts": lengths([0], device)})
    assert (o.abs().max().item(), lse.max().item()) == (0, -math.inf)


def test_a_table_may_have_no_pages(device):
    arguments = arguments_of(SMALL, device)
    table = torch.empty(3, 0, dtype=torch.int32, device=device)
    o, lse = kernels.decode_attention(**arguments | {"block_table": table, "sinks": None})
    assert (o.abs().max().item(), lse.max().item()) == (0, -math.inf)


def test_a_query_past_max_queries_is_nan_and_the_others_are_right(device):
    arguments = arguments_of(SMALL, device)
    expected, _ = kernels.decode_attention(**arguments)
    for module in (kernels, refs):
        o, lse = module.decode_attention(**arguments | {"max_queries": 2})
        assert o[2].isnan().all()
        assert lse[2].isnan().all()
        torch.testing.assert_close(
            o[[0, 1, 3, 4, 5]], expected[[0, 1, 3, 4, 5]], atol=2**-7, rtol=2**-7
        )


@pytest.mark.parametrize("starts", [[4, 1, 6, 0], [2**40, -(2**40), 3, 2**32 + 5], [6, 5, 4, 3]])
def test_starts_in_no_order_stay_inside(starts, device):
    arguments = arguments_of(SMALL, device) | {"query_starts": torch.tensor(starts, device=device)}
    pool = arguments["q"].new_full((3, *arguments["q"].shape), 7)
    kernels.decode_attention(**arguments, out=pool[1])
    assert (pool[::2] == 7).all()
    assert (pool[1] != 7).all()


def test_it_takes_what_frameworks_pass(device):
    arguments = arguments_of(SMALL, device)
    arguments["sinks"] = arguments["sinks"].bfloat16().float()
    expected = kernels.decode_attention(**arguments)
    names = "seq_lens", "block_table", "query_starts", "first_keys"
    theirs = arguments | {name: arguments[name].long() for name in names}
    theirs |= {"sinks": arguments["sinks"].bfloat16(), "window": None}
    assert all(map(same_bits, kernels.decode_attention(**theirs), expected))
    # None of these may wrap round to a small number.
    theirs["block_table"][0, 1] += 2**32
    theirs["first_keys"][1] += 2**32
    theirs["seq_lens"][2] -= 2**32
    assert_matches_reference(theirs)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("max_queries", lambda a: {"max_queries": 65}, "1 to 64, got 65"),
        ("max_queries", lambda a: {"query_starts": None}, "1 without query_starts"),
        ("query_starts", lambda a: {"query_starts": a["query_starts"][:0]}, r"\(B \+ 1,\)"),
        ("block_table", lambda a: {"query_starts": a["query_starts"][1:]}, r"\(2, 3\), got \(3,"),
        ("first_keys", lambda a: {"first_keys": a["first_keys"][1:]}, r"\(3,\), got \(2,\)"),
    ],
)
def test_a_wrong_argument_is_named(name, changes, message, device):
    arguments = arguments_of(SMALL, device)
    with pytest.raises(ValueError, match=f"^{name}: expected .*{message}"):
        kernels.decode_attention(**arguments | changes(arguments))
