"""A prefetch changes no result, so its addresses are checked themselves."""

import pytest
import torch

from kernelgate.kernels.common import prefetch
from kernelgate.kernels.runtime.hardware import INTERPRETED
from kernelgate.suite.norm_rope import Shape, backward_case
from tests.kernels.support import arguments_of

pytestmark = pytest.mark.skipif(not INTERPRETED, reason="only the interpreter shows addresses")


def prefetched_by(shape, monkeypatch):
    addresses = set()
    monkeypatch.setattr(
        prefetch, "prefetch", lambda pointers: addresses.update(pointers.handle.data.flat)
    )
    case = backward_case(shape)
    arguments = arguments_of(case, torch.device("cpu"))
    case.kernel(**arguments)
    return addresses, arguments


def test_a_sweep_over_padded_heads_prefetches_all_rows_after_its_first(monkeypatch):
    addresses, given = prefetched_by(Shape(1, 15, 8, 8, 112), monkeypatch)
    first_step = 12  # tokens: six programs for Q and six for K, each with two tokens
    expected = set()
    for name in ("q", "k", "dq_out", "dk_out", "cos", "sin"):
        rows = given[name][0, first_step:]
        span = 64 // rows.itemsize
        for row in rows.flatten(end_dim=-2):
            expected |= {one.data_ptr() for one in row[::span]}
            addresses -= {row[-1].data_ptr()}
    assert addresses == expected


@pytest.mark.parametrize(
    "shape",
    [
        Shape(1, 9, 8, 8, 6),
        Shape(1, 49, 8, 8, 80),
        Shape(1, 9, 8, 8, 128),
        Shape(1, 9, 8, 8, 112, interleaved=True),
    ],
)
def test_other_sweeps_prefetch_nothing(shape, monkeypatch):
    assert prefetched_by(shape, monkeypatch)[0] == set()


def test_tables_without_channels_are_not_prefetched(monkeypatch):
    addresses, given = prefetched_by(Shape(1, 9, 8, 8, 112, rotated=0), monkeypatch)
    last_tokens = [given[name][0, -1] for name in ("q", "k", "dq_out", "dk_out")]
    heads = [head for token in last_tokens for head in token]
    assert addresses == {head[channel].data_ptr() for head in heads for channel in (0, 32, 64, 96)}
