"""Are an output's one or two wrong zeros chance, or does the kernel flush small values?

A sum in few bits now and then cancels to exactly zero. Its other small results then have few bits
too. A kernel that flushes has a gap around zero, and right beside it values with all their bits.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from kernelgate.measure.cases.arguments import make_arguments
from kernelgate.measure.cases.calls import call_seeded
from kernelgate.measure.cases.case import Case
from kernelgate.measure.cases.outputs import name_outputs
from kernelgate.measure.cases.tensors import other_factory
from kernelgate.measure.correctness.elements import numbers_of
from kernelgate.records.schema import STRAY_ZEROS, Precision

_DRAWS = 16
# With fewer, the draws hold too few small values. With more, a flush gives many zeros.
_LEAST_ELEMENTS, _MOST_ELEMENTS = 32, 2**16
_SMALLEST_VALUES = 15
_MOST_SHARE_OF_ZEROS = 1 / 16  # beyond it they are meant, as ReLU's are
_FULL_BITS = {"bfloat16": 6, "float16": 9, "float32": 9}  # 16 bits' precision, less two for luck


def flushed_outputs(case: Case, device: torch.device, first: Mapping[str, Precision]) -> list[str]:
    """Name the outputs whose stray zeros are no chance. Most have none, and cost no call."""
    values: dict[str, list[Tensor]] = {
        name: []
        for name, output in first.items()
        if 0 < (output.flushed or 0) <= STRAY_ZEROS
        if _LEAST_ELEMENTS <= output.elements <= _MOST_ELEMENTS and output.dtype in _FULL_BITS
    }
    factory = other_factory(device, guarded=False)
    for _ in range(_DRAWS if values else 0):
        arguments = make_arguments(case, factory)
        result = call_seeded("kernel", case.kernel, arguments, device).result
        outputs = name_outputs(case, result, arguments)
        for name, own in values.items():
            own.append(numbers_of(outputs[name]).cpu())
    return [name for name, own in values.items() if _has_a_gap(torch.stack(own), first[name].dtype)]


def _has_a_gap(draws: Tensor, dtype: str) -> bool:
    values = draws[:, (draws != 0).any(0)]  # without padding, which is zero in every draw
    sizes = values[values.isfinite()].abs()
    smallest = sizes[sizes > 0].sort().values[:_SMALLEST_VALUES]
    if len(smallest) < _SMALLEST_VALUES or (sizes == 0).double().mean() > _MOST_SHARE_OF_ZEROS:
        return False
    has_full_bits = (smallest.frexp().mantissa * 2 ** (_FULL_BITS[dtype] - 1)).frac() != 0
    return bool(has_full_bits.sum() > _SMALLEST_VALUES / 2)
