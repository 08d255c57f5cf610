"""An output of any dtype as flat float64 numbers, and which of them tell anything."""

import torch
from torch import Tensor

# A mask, such as −1e9 in place of −inf, is at least this large, and this far above all the rest.
_LEAST_MASK, _MASK_GAP = 1000.0, 64.0
_MOST_MASK_LEVELS = 4


def numbers_of(tensor: Tensor) -> Tensor:
    """A complex number gives two. An int64 above 2⁵³ is rounded, so subtract with `difference`."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    if tensor.dtype == torch.bool:
        tensor = tensor.view(torch.uint8)  # an unwritten one holds 255, which is not True
    return tensor.double().flatten()


def difference(first: Tensor, second: Tensor) -> Tensor:
    if first.dtype == second.dtype and first.dtype in (torch.int64, torch.uint64):
        ours, theirs = (one.view(torch.int64).flatten() for one in (first, second))
        highs = [
            one >> 32 if first.is_signed() else one >> 32 & 0xFFFFFFFF for one in (ours, theirs)
        ]
        low = (ours & 0xFFFFFFFF) - (theirs & 0xFFFFFFFF)
        return (highs[0] - highs[1]).double() * 2**32 + low
    return numbers_of(first) - numbers_of(second)


def count_outside(actual: Tensor, reference: Tensor, rtol: float, atol: float) -> int:
    """Where the reference is NaN or infinite, `actual` must be the same."""
    ours, theirs = numbers_of(actual), numbers_of(reference)
    is_near = difference(actual, reference).abs() <= atol + rtol * theirs.abs()
    is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    return int((~torch.where(theirs.isfinite(), is_near, is_same)).sum())


def unwritten(tensor: Tensor) -> Tensor:
    """Of `numbers_of`, those that are still as `TensorFactory.output` made them."""
    size = tensor.itemsize // 2 if tensor.is_complex() else tensor.itemsize
    return (bytes_of(tensor).view(-1, size) == 0xFF).all(1)


def masks_in(numbers: Tensor) -> tuple[Tensor, float]:
    """Which of these finite numbers are masks, and the largest magnitude among the others."""
    sizes, is_mask = numbers.abs(), torch.zeros_like(numbers, dtype=torch.bool)
    top = float(sizes.max())
    for _ in range(_MOST_MASK_LEVELS):
        if top < _LEAST_MASK:
            break
        is_high = sizes > top / 2
        rest = float(sizes.masked_fill(is_high, 0).max())
        if not 0 < rest <= top / _MASK_GAP:
            break
        is_mask, top = is_high, rest
    return is_mask, top


def bytes_of(tensor: Tensor) -> Tensor:
    """A copy, on the tensor's device."""
    dense = torch.empty(tensor.numel(), dtype=tensor.dtype, device=tensor.device)
    dense.view(tensor.shape).copy_(tensor.detach())
    return dense.view(torch.uint8)
