import dataclasses

import pytest
import torch

from kernelgate.measure import TensorFactory
from kernelgate.measure.check import check_case
from kernelgate.suite.qk_norm import Shape, backward_case, forward_case

SMALL = Shape(2, 5, 3, 2, 16, torch.bfloat16)
both_passes = pytest.mark.parametrize(
    "case_for", [forward_case, backward_case], ids=["forward", "backward"]
)
every_dtype = pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float32], ids=["bf16", "fp16", "fp32"]
)


def assert_right(case, device, change=lambda arguments, make: {}, **fields):
    """Check the case with some of its arguments replaced."""

    def arguments(make):
        made = case.arguments(make)
        return made | change(made, make)

    problems = check_case(dataclasses.replace(case, arguments=arguments, **fields), device).problems
    assert not problems, "\n".join(problems)


def arguments_of(case, device):
    return case.arguments(TensorFactory(device))


def same_bits(first, second):
    return torch.equal(*(t.contiguous().view(-1).view(torch.uint8) for t in (first, second)))
