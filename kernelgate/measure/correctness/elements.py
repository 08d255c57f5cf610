"""An output of any dtype as flat float64 numbers, and which of them tell anything."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

# A mask, such as −1e9 in place of −inf, is at least this large, and this far above all the rest.
_LEAST_MASK, _MASK_GAP = 1000.0, 64.0
_MOST_MASK_LEVELS = 4
# A piece takes some twenty float64 temporaries. A GPU needs larger ones to be kept busy.
_PIECE_ELEMENTS = {"cpu": 2**16, "cuda": 2**22}


def piece_size(device: torch.device) -> int:
    return _PIECE_ELEMENTS[device.type]


def pieces_of(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Matching views of tensors of one shape, in order, so that no figure needs a whole copy."""
    first, most = tensors[0], piece_size(tensors[0].device)
    if first.numel() <= most:
        yield tensors
    elif (rows := most // first[0].numel()) > 0:
        yield from zip(*(tensor.detach().split(rows) for tensor in tensors), strict=True)
    else:
        for row in range(len(first)):
            yield from pieces_of(*(tensor.detach()[row] for tensor in tensors))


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


def is_outside(actual: Tensor, reference: Tensor, rtol: float, atol: float) -> Tensor:
    """Where the reference is NaN or infinite, `actual` must be the same."""
    ours, theirs = numbers_of(actual), numbers_of(reference)
    is_near = difference(actual, reference).abs() <= atol + rtol * theirs.abs()
    is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    return ~torch.where(theirs.isfinite(), is_near, is_same)


def count_outside(actual: Tensor, reference: Tensor, rtol: float, atol: float) -> int:
    pieces = pieces_of(actual, reference)
    return int(sum([is_outside(ours, theirs, rtol, atol).sum() for ours, theirs in pieces]))


def count_numbers(tensor: Tensor) -> int:
    return tensor.numel() * (2 if tensor.is_complex() else 1)


def largest_size(tensor: Tensor, at_most: float = math.inf, beside: Tensor | None = None) -> float:
    """Give the largest finite magnitude, where the numbers of `beside` are finite too."""
    largest = 0.0
    for piece, *other in pieces_of(tensor, *([] if beside is None else [beside])):
        sizes = numbers_of(piece).abs()
        counts = sizes.isfinite() & (sizes <= at_most)
        if other:
            counts &= numbers_of(other[0]).isfinite()
        largest = max(largest, float(sizes.where(counts, 0).max()) if piece.numel() else 0)
    return largest


def same_bits(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return all(bytes_of(ours).equal(bytes_of(theirs)) for ours, theirs in pieces_of(first, second))


def unwritten(tensor: Tensor) -> Tensor:
    """Mark the numbers that are still as `TensorFactory.output` made them."""
    size = tensor.itemsize // 2 if tensor.is_complex() else tensor.itemsize
    return (bytes_of(tensor).view(-1, size) == 0xFF).all(1)


def find_masks(largest_up_to: Callable[[float], float]) -> tuple[float, float]:
    """The magnitude above which a number is a mask, and the largest magnitude among the others."""
    least_mask, top = math.inf, largest_up_to(math.inf)
    for _ in range(_MOST_MASK_LEVELS):
        if top < _LEAST_MASK or not 0 < (rest := largest_up_to(top / 2)) <= top / _MASK_GAP:
            break
        least_mask, top = top / 2, rest
    return least_mask, top


def bytes_of(tensor: Tensor) -> Tensor:
    """In the order of its elements. They are its own memory if that is dense."""
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    # Not `view(-1)`, which keeps any stride of a single element.
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)
