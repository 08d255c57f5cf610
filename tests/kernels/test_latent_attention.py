"""`latent_attention`."""

import math

import pytest
import torch

from kernelgate import kernels, refs
from kernelgate.suite.latent import CASES, latent_case
from tests.kernels.attention_support import lengths, split_into
from tests.kernels.support import SPOILERS, arguments_of, assert_right

SMALL = latent_case([40, 7], (4, 24, 16), page_size=16, sinks=True, queries=[2, 1])


@pytest.mark.parametrize("module", [kernels, refs])
def test_the_last_channels_choose_a_key_and_are_no_part_of_the_value(module, device):
    cache = torch.zeros(3, 1, 576, dtype=torch.bfloat16, device=device)
    cache[:, 0, :512] = torch.tensor([[1.0], [2.0], [6.0]])
    cache[1, 0, 575] = 1
    q = cache.new_zeros(1, 2, 576)
    q[0, 1, 575] = 100
    table = lengths([[2, 0, 1]], device)
    o, lse = module.latent_attention(q, cache, lengths([3], device), block_table=table, scale=0.5)
    assert o.tolist() == [[[3.0] * 512, [2.0] * 512]]
    assert lse[0].tolist() == pytest.approx([math.log(3), 50])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize(
    "sizes", [(576, 512), (512, 512), (576, 300), (576, 16), (320, 256), (80, 72), (33, 32), (1, 1)]
)
def test_sizes(sizes, dtype, device):
    assert_right(latent_case([70, 0, 19], (3, *sizes), dtype, page_size=16), device)


@pytest.mark.parametrize("shares", [1, 2, 5])
@pytest.mark.parametrize("keys", [[330], [130, 50, 2, 200]], ids=["one", "batch"])
@pytest.mark.parametrize("page_size", [1, 24, 64])
def test_queries_that_straddle_pages_and_splits(page_size, keys, shares, device, monkeypatch):
    split_into(monkeypatch, shares)
    queries = [3, 0, 4, 1][: len(keys)]
    case = latent_case(keys, (5, 160, 128), page_size=page_size, sinks=True, queries=queries)
    assert_right(case, device)


@pytest.mark.parametrize("sizes", [(576, 512), (576, 400), (420, 400)])
def test_128_heads_take_their_values_in_halves(sizes, device):
    assert_right(latent_case([190, 33], (128, *sizes)), device)


def test_only_chosen_keys_are_read(device, monkeypatch):
    split_into(monkeypatch, 3)
    case = latent_case([150] * 3, (4, 48, 32), page_size=1, chosen_from=400)
    arguments = arguments_of(case, device)
    table, cache = arguments["block_table"], arguments["cache"]
    table[0, ::3] = table[1] = -1
    unchosen = torch.ones(len(cache), dtype=torch.bool, device=device)
    unchosen[table[table >= 0]] = False
    cache[unchosen] = math.nan
    o, lse = kernels.latent_attention(**arguments)
    assert (o[1].count_nonzero(), lse[1].tolist()) == (0, [-math.inf] * 4)
    for sequence in (0, 2):
        keys = cache[table[sequence][table[sequence] >= 0], 0].float()
        scores = arguments["q"][sequence].float() @ keys.T * arguments["scale"]
        expected = scores.softmax(1) @ keys[:, :32]
        torch.testing.assert_close(o[sequence].float(), expected, rtol=2**-7, atol=2**-7)


def test_padding_tokens_get_zeros_in_a_view_that_is_narrower_than_q(device):
    arguments = arguments_of(SMALL, device)
    arguments["query_starts"] = lengths([0, 2, 2], device)
    room = torch.full_like(arguments["q"], 7)
    _, lse = kernels.latent_attention(**arguments, out=room[..., :16])
    assert (room[2, :, :16].count_nonzero(), lse[2].tolist()) == (0, [-math.inf] * 4)
    assert (room[..., 16:] == 7).all()


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_serving_sizes(case, device):
    assert_right(case, device)


@pytest.mark.parametrize("spoiler", SPOILERS)
@pytest.mark.parametrize("name", ["cache", "seq_lens", "block_table", "sinks"])
def test_each_tensor_is_checked(name, spoiler, device):
    spoil, error = SPOILERS[spoiler]
    arguments = arguments_of(SMALL, device)
    with pytest.raises(error, match=f"^{name}.*: expected .*got "):
        kernels.latent_attention(**arguments | {name: spoil(arguments[name])})


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("q", lambda a: a["q"].float(), TypeError, "bfloat16 or float16, got torch.float32"),
        ("q", lambda a: a["q"].repeat(1, 1, 25), ValueError, "D from 1 to 576"),
        ("cache", lambda a: a["cache"][..., :16], ValueError, r"\(4, 16, 24\), got"),
        ("cache", lambda a: a["cache"].to(torch.float8_e4m3fn), TypeError, "bfloat16"),
        ("value_dim", lambda a: 512, ValueError, "1 to 24, got 512"),
        ("scale", lambda a: None, TypeError, "a float, got NoneType"),
        ("block_table", lambda a: None, TypeError, "a tensor, got NoneType"),
        ("out", lambda a: torch.empty_like(a["q"]), ValueError, r"\(3, 4, 16\), got"),
        ("out", lambda a: a["q"][..., :16], ValueError, ""),
    ],
)
def test_a_wrong_argument_is_named(name, spoil, error, message, device):
    arguments = arguments_of(SMALL, device)
    with pytest.raises(error, match=f"^{name}: expected .*{message}"):
        kernels.latent_attention(**arguments | {name: spoil(arguments)})
