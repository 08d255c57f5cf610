"""The sets that are timed are mostly copies of the first, and must be the set that was checked."""

import pytest
import torch

from kernelgate.measure import TensorFactory
from kernelgate.measure.cases.arguments import make_arguments, tensors_in
from kernelgate.measure.cases.discovery import load_suite
from kernelgate.measure.cases.tensors import repeating_factories
from kernelgate.measure.correctness.elements import bytes_of, same_bits
from kernelgate.project import PACKAGE

SMALL = [case for case in load_suite(PACKAGE / "suite").cases if case.interpretable]


@pytest.mark.parametrize("case", SMALL, ids=lambda case: case.id)
def test_each_set_has_the_checked_values_whatever_became_of_the_one_before(case, device):
    checked = tensors_in(make_arguments(case, TensorFactory(device)))
    factories = repeating_factories(device)
    for _ in range(3):
        timed = tensors_in(make_arguments(case, next(factories)))
        assert [name for name in checked if not same_bits(timed[name], checked[name])] == []
        assert [x.stride() for x in timed.values()] == [x.stride() for x in checked.values()]
        for tensor in timed.values():
            tensor.untyped_storage().fill_(7)


def test_a_set_that_draws_otherwise_gets_no_copy_of_the_first():
    first, second = (next(factories) for factories in [repeating_factories("cpu")] * 2)
    first.normal((4,), torch.float32)
    plain = TensorFactory("cpu").normal((4,), torch.float32, std=2)
    assert same_bits(second.normal((4,), torch.float32, std=2), plain)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1:],
        lambda x: x.T,
        lambda x: x[1:2, 2],
        lambda x: x[1, 2],
        lambda x: x[:0],
        lambda x: x[0].expand(2, 4),
        lambda x: x.conj(),
        lambda x: x.conj().imag,
    ],
)
def test_the_bytes_of_a_view_are_those_of_its_elements_in_order(view):
    tensor = view(torch.arange(12).view(3, 4) * (1 + 2j))
    dense = torch.tensor(tensor.tolist(), dtype=tensor.dtype)
    assert bytes_of(tensor).numpy().tobytes() == dense.numpy().tobytes()
