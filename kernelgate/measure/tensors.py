"""Tensors for cases: the same values on every machine, with guard bytes around them."""

import functools
import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist

import torch
from torch import Tensor

_GUARD_BYTES = 1024  # keeps the allocator's alignment
# Reading past an input finds NaN. Outputs differ, or a copy that overran both would go unseen.
_INPUT_GUARD = 0xFF
_OUTPUT_GUARD = 0x5A
_GRID = 2**20
_OTHER_DRAWS = 2**20  # more than any case makes


class TensorFactory:
    """Makes the tensors of one call. Its n-th random tensor is always the same."""

    def __init__(self, device: torch.device | str, *, guarded: bool = True) -> None:
        self.device = torch.device(device)
        self._guarded = guarded
        self._draws = 0
        self._drawn: dict[object, Tensor] | None = None
        self._guards: list[tuple[Tensor, int]] = []
        self._uninitialised: set[int] = set()

    def normal(
        self, shape: Sequence[int], dtype: torch.dtype, *, mean: float = 0.0, std: float = 1.0
    ) -> Tensor:
        """An input of normally distributed values."""
        tensor = self._allocate(shape, dtype, _INPUT_GUARD)
        self._draws += 1
        if tensor.is_meta:
            return tensor
        key = self._draws, tensor.shape, dtype, mean, std
        if self._drawn and key in self._drawn:
            return tensor.copy_(self._drawn[key])
        values = _unit_normal(tensor.numel(), self._draws, self.device) * std + mean
        tensor.copy_(values.float().view(tensor.shape))
        if self._drawn is not None:
            self._drawn[key] = tensor.clone()  # a case may go on to change its own
        return tensor

    def output(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """An output or a workspace. Every bit starts set, which is NaN in each float format."""
        tensor = self._allocate(shape, dtype, _OUTPUT_GUARD)
        tensor.view(-1).view(torch.uint8).fill_(0xFF)
        self._uninitialised.add(tensor.untyped_storage().data_ptr())
        return tensor

    def _is_input(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() not in self._uninitialised

    def _guards_intact(self) -> bool:
        return all(bool((guard == value).all()) for guard, value in self._guards)

    def _allocate(self, shape: Sequence[int], dtype: torch.dtype, guard: int) -> Tensor:
        if not self._guarded:
            return torch.empty(shape, dtype=dtype, device=self.device)
        size = math.prod(shape) * dtype.itemsize
        memory = torch.full(
            (size + 2 * _GUARD_BYTES,), guard, dtype=torch.uint8, device=self.device
        )
        self._guards += [(memory[:_GUARD_BYTES], guard), (memory[-_GUARD_BYTES:], guard)]
        return memory[_GUARD_BYTES:-_GUARD_BYTES].view(dtype).view(tuple(shape))


def repeating_factories(device: torch.device) -> Iterator[TensorFactory]:
    """For the hundreds of equal sets that timing takes. Each tensor is drawn once, then copied."""
    drawn: dict[object, Tensor] = {}
    while True:
        factory = TensorFactory(device, guarded=False)
        factory._drawn = drawn
        yield factory


def other_factory(device: torch.device, *, guarded: bool) -> TensorFactory:
    """It draws other values than a plain factory, and as repeatably."""
    factory = TensorFactory(device, guarded=guarded)
    factory._draws = _OTHER_DRAWS
    return factory


def _unit_normal(count: int, draw: int, device: torch.device) -> Tensor:
    """Multiples of 2⁻²⁰ within ±4.4, in float64, from integer arithmetic alone.

    `torch.randn` differs between devices and between CPUs' vector units, and NumPy's one frozen
    generator takes seconds for a large case.
    """
    state = torch.arange(count, device=device) + (draw << 40)
    for multiplier in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x14057B7EF767814F):
        state *= multiplier
        state ^= (state >> 32) & 0xFFFFFFFF
    bucket, fraction = (state >> 16) & 0xFFFF, state & 0xFFFF
    quantiles = _quantiles(device)
    low, high = quantiles[bucket], quantiles[bucket + 1]
    return (low + ((high - low) * fraction >> 16)).double() * (1 / _GRID)


@functools.cache
def _quantiles(device: torch.device) -> Tensor:
    edges, normal = 2**16 + 1, NormalDist()
    quantiles = [round(normal.inv_cdf((edge + 0.5) / edges) * _GRID) for edge in range(edges)]
    return torch.tensor(quantiles, device=device)
