"""`qkv_norm_rope_append`."""

import math

import pytest
import torch

from kernelgate import kernels
from kernelgate.suite.paged_append import append_case
from tests.kernels.support import (
    LAYOUTS,
    SPOILERS,
    arguments_of,
    assert_right,
    every_dtype,
    same_bits,
)

SMALL = append_case(7, 4, 2, 16, page_size=3)  # 15 slots, and as many positions
CACHES = ("k_cache", "v_cache")


@every_dtype
@pytest.mark.parametrize("interleaved", [False, True], ids=["halves", "pairs"])
@pytest.mark.parametrize("rotated", [16, 6, 0])
def test_dtypes_and_rotations(dtype, interleaved, rotated, device):
    case = append_case(7, 4, 2, 16, dtype, rotated=rotated)
    assert_right(case, device, lambda arguments, make: {"interleaved": interleaved})


@pytest.mark.parametrize(
    ("q_heads", "kv_heads", "head_dim", "page_size"),
    [(1, 1, 2, 1), (5, 3, 72, 7), (16, 8, 96, 256), (2, 1, 512, 16)],
)
def test_head_counts_and_sizes(q_heads, kv_heads, head_dim, page_size, device):
    tokens = 3 if device.type == "cpu" else 1001
    assert_right(append_case(tokens, q_heads, kv_heads, head_dim, page_size=page_size), device)


@pytest.mark.parametrize(
    "change",
    [
        lambda a: {"q_weight": None},
        lambda a: {"k_weight": None},
        lambda a: {"eps": 0.5, "weight_offset": -0.25},
        lambda a: {name: a[name].int() for name in ("positions", "slot_mapping")},
        lambda a: {name: a[name].float() for name in ("cos_sin_cache", "q_weight")},
    ],
    ids=["q-not-normed", "k-not-normed", "eps-and-offset", "int32", "fp32-constants"],
)
def test_options(change, device):
    assert_right(SMALL, device, lambda arguments, make: change(arguments))


def test_it_gives_what_qk_norm_rope_gives_in_the_slots_that_were_named(device):
    a = arguments_of(SMALL, device)
    q_out = kernels.qkv_norm_rope_append(**a)
    q, k, v = a["qkv"].view(1, 7, 8, 16).split([4, 2, 2], dim=2)
    cos, sin = a["cos_sin_cache"][a["positions"]][None].chunk(2, dim=-1)
    q, k = kernels.qk_norm_rope(q, k, a["q_weight"], a["k_weight"], cos, sin)
    k_rows, v_rows = (a[name].flatten(0, 1)[a["slot_mapping"]] for name in CACHES)
    torch.testing.assert_close([q_out, k_rows], [q[0], k[0]])
    assert same_bits(v_rows, v[0])


@pytest.mark.parametrize("name", ["positions", "slot_mapping"])
@pytest.mark.parametrize(
    ("dtype", "wrong"),
    [
        (torch.int32, [-1, 15, -2, 2**31 - 1, -(2**31)]),
        # The last three would be in range if they were cut to 32 bits.
        (torch.int64, [-1, 15, 2**32, 2**62 + 1, -(2**63)]),
    ],
    ids=["int32", "int64"],
)
def test_no_index_reaches_outside_its_tensor(name, dtype, wrong, device):
    def change(arguments, make):
        return {name: torch.tensor([14, *wrong, 2], dtype=dtype, device=device)}

    assert_right(SMALL, device, change)


def test_padding_writes_nothing_and_still_gets_its_q(device):
    arguments = arguments_of(SMALL, device)
    expected = kernels.qkv_norm_rope_append(**arguments_of(SMALL, device))
    arguments["slot_mapping"].fill_(-1)
    assert same_bits(kernels.qkv_norm_rope_append(**arguments), expected)
    assert all(arguments[name].isnan().all() for name in CACHES)


def test_no_tokens_no_pages_and_no_positions(device):
    a = arguments_of(SMALL, device)
    empty = {name: a[name][:0] for name in ("qkv", "positions", "slot_mapping")}
    assert kernels.qkv_norm_rope_append(**a | empty).shape == (0, 4, 16)
    empty = {name: a[name][:0] for name in ("cos_sin_cache", *CACHES)}
    assert not kernels.qkv_norm_rope_append(**a | empty).any()
    assert all(a[name].isnan().all() for name in CACHES)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(layout, device):
    parents = []

    def as_views(arguments, make):
        views = {}
        for number, (name, dense) in enumerate(arguments.items()):
            if dense.is_floating_point():
                parent_shape, view = LAYOUTS[layout](dense.shape, number)
                parent = make.normal(parent_shape, dense.dtype).fill_(math.nan)
                views[name] = view(parent).copy_(dense)
                parents.append((parent, view))
        return views

    assert_right(SMALL, device, as_views)
    for parent, view in parents:
        view(parent).fill_(math.nan)
        assert parent.isnan().all(), "a gap in a view was written"


@pytest.mark.parametrize("count", [2, 6])
def test_tokens_past_the_slots_are_padding(count, device):
    assert_right(SMALL, device, lambda given, make: {"slot_mapping": given["slot_mapping"][:count]})


def test_k_and_v_may_alternate_page_by_page(device):
    def woven(arguments, make):
        pool = torch.stack([arguments[name] for name in CACHES], dim=1)
        return {"k_cache": pool[:, 0], "v_cache": pool[:, 1]}

    assert_right(SMALL, device, woven)


def assert_refused(arguments, changes, error, message):
    with pytest.raises(error, match=message):
        kernels.qkv_norm_rope_append(**arguments | changes)
    assert all(arguments[name].isnan().all() for name in CACHES)


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_each_tensor_is_checked(spoiler, device):
    spoil, error = SPOILERS[spoiler]
    arguments = arguments_of(SMALL, device)
    for name, tensor in arguments.items():
        assert_refused(arguments, {name: spoil(tensor)}, error, f"^{name}: expected .+, got ")


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("qkv", lambda a: a["qkv"][:, :-1], "k_cache has 2 heads of 16"),
        ("qkv", lambda a: a["qkv"][:, :64], "Hq from 1 to 1024"),
        ("positions", lambda a: a["positions"][:6], r"\(7,\), got \(6,\)"),
        ("cos_sin_cache", lambda a: a["cos_sin_cache"][:, :15], "an even R of at most 16"),
        ("k_cache", lambda a: a["v_cache"], "overlaps v_cache"),
        ("k_cache", lambda a: a["k_cache"][:1].expand(2**30, -1, -1, -1), "at most 2³⁰ slots"),
        ("v_cache", lambda a: a["v_cache"][:4], r"\(5, 3, 2, 16\), got \(4, 3, 2, 16\)"),
    ],
)
def test_wrong_values_are_named(name, spoil, message, device):
    arguments = arguments_of(SMALL, device)
    assert_refused(arguments, {name: spoil(arguments)}, ValueError, f"^{name}: .*{message}")


@pytest.mark.gpu
@pytest.mark.usefixtures("much_memory")
def test_slots_beyond_two_to_the_31_elements(device):
    case = append_case(64)
    small = arguments_of(case, device)
    case.kernel(**small)
    spare_pages = 2**31 // small["k_cache"][0].numel()
    large = {name: small[name].new_empty(spare_pages + 6, 16, 8, 128) for name in CACHES}
    case.kernel(**small | large | {"slot_mapping": small["slot_mapping"] + 16 * spare_pages})
    for name in CACHES:
        torch.testing.assert_close(
            large[name][spare_pages:], small[name], rtol=0, atol=0, equal_nan=True
        )
