"""Refusing a check that any kernel would pass, because the reference gave next to no values."""

from collections.abc import Mapping

import torch
from torch import Tensor

from kernelgate.measure.cases.case import Misdeclared
from kernelgate.measure.correctness.elements import count_numbers, numbers_of, pieces_of, unwritten

_LEAST_SHARE_OF_VALUES = 0.1  # among the elements that a reference writes


class Blanks:
    """The numbers of a reference that were NaN before it ran, and so were not its to write."""

    def __init__(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
        """Take the reference's arguments, before it runs."""
        self._given_outputs = list(outputs.values())
        self._inputs_with_nan = {
            id(tensor): tensor.detach().clone() for tensor in inputs.values() if _has_nan(tensor)
        }

    def refuse_empty_check(self, name: str, reference: Tensor, truth: Tensor) -> None:
        if not (reference.numel() and (reference.is_floating_point() or reference.is_complex())):
            return
        before = self._inputs_with_nan.get(id(reference))
        began_blank, values, written = self._began_blank(reference), 0, 0
        for pieces in pieces_of(reference, truth, reference if before is None else before):
            theirs, exact = map(numbers_of, pieces[:2])
            if before is None:
                is_blank = unwritten(pieces[0]) & began_blank
            else:
                is_blank = numbers_of(pieces[2]).isnan() & theirs.isnan()
            if reference.dtype == torch.bfloat16 and reference.is_cpu:
                # There a computed NaN has a blank's bits. Only a blank has them in float64 too.
                is_blank &= theirs.view(torch.int64) == exact.view(torch.int64)
            # Infinity in both is a value, such as a mask. In one alone it is an overflow.
            is_value = (theirs.isfinite() & exact.isfinite()) | (theirs == exact)
            values += int((is_value & ~is_blank).sum())
            written += int((~is_blank).sum())
        if values <= _LEAST_SHARE_OF_VALUES * written:
            raise Misdeclared(
                f"{name}: the reference gave NaN or overflowed in all but {values} of "
                f"{written or count_numbers(reference)} elements, so next to nothing would be "
                "checked. Choose inputs for which it gives values"
            )

    def _began_blank(self, output: Tensor) -> bool:
        """A computed NaN can have a blank's bits, so only what began as a given output counts."""
        return any(
            given.shape == output.shape
            or given.untyped_storage().data_ptr() == output.untyped_storage().data_ptr()
            for given in self._given_outputs
        )


def _has_nan(tensor: Tensor) -> bool:
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return False
    return any(numbers_of(piece).isnan().any() for (piece,) in pieces_of(tensor))
