"""Tensors for cases: the same values on every machine, with guard bytes around them."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence

import torch
from torch import Tensor

from kernelgate.measure.cases.draws import normal_values, places_of, random_bits
from kernelgate.measure.correctness.elements import piece_size

_GUARD_BYTES = 1024  # keeps the allocator's alignment
# Reading past an input finds NaN. Outputs differ, or a copy that overran both would go unseen.
_INPUT_GUARD = 0xFF
_OUTPUT_GUARD = 0x5A
_OTHER_DRAWS = 2**20  # more than any case makes
_PIECES_IN_A_DRAW = 4  # it has fewer temporaries than a comparison, and each launch costs time

_Made = dict[Hashable, tuple[list[Tensor], int]]  # tensors, and the count of draws after them


class TensorFactory:
    """Makes the tensors of one call. Its n-th random tensor is always the same.

    Example:
        x = TensorFactory("cpu").normal((4, 128), torch.bfloat16, std=0.02)
    """

    def __init__(self, device: torch.device | str, *, guarded: bool = True) -> None:
        self.device = torch.device(device)
        self._guarded = guarded
        self._draws = 0
        self._made: _Made | None = None
        self._guards: list[tuple[Tensor, int]] = []
        self._uninitialised: set[int] = set()

    def normal(
        self, shape: Sequence[int], dtype: torch.dtype, *, mean: float = 0.0, std: float = 1.0
    ) -> Tensor:
        """An input of normally distributed values."""
        return self._draw(
            shape, dtype, (mean, std), lambda places: normal_values(places, self.device, mean, std)
        )

    def integers(
        self, shape: Sequence[int], dtype: torch.dtype, *, high: int, low: int = 0
    ) -> Tensor:
        """An input of evenly distributed whole numbers from `low` up to `high`, but without it."""
        least, most = (0, 1) if dtype == torch.bool else _range_of(dtype)
        if not (least <= low < high <= most + 1 and high - low < 2**63):
            raise ValueError(f"expected low < high within {dtype}'s range, got {low} and {high}")

        def values(places: range) -> Tensor:
            return (random_bits(places, self.device) & 2**63 - 1) % (high - low) + low

        return self._draw(shape, dtype, ("integers", low, high), values)

    def permutation(self, count: int, dtype: torch.dtype = torch.int64) -> Tensor:
        """An input that holds each number below `count` once, as indices that must not collide."""
        if count - 1 > _range_of(dtype)[1]:
            raise ValueError(f"{dtype} cannot hold {count - 1}")
        order = self.integers((count,), torch.int64, high=2**62).argsort(stable=True)
        return self._allocate((count,), dtype, _INPUT_GUARD).copy_(order)

    def cu_seqlens(self, lengths: Sequence[int], dtype: torch.dtype = torch.int32) -> Tensor:
        """An input that holds 0, and then where each of these packed sequences ends."""
        if min(lengths, default=0) < 0:
            raise ValueError(f"expected lengths of at least 0, got {min(lengths)}")
        return self._input_like(torch.tensor([0, *itertools.accumulate(lengths)], dtype=dtype))

    def output(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """An output or a workspace. Every bit starts set, which is NaN in each float format."""
        tensor = self._allocate(shape, dtype, _OUTPUT_GUARD)
        tensor.view(-1).view(torch.uint8).fill_(0xFF)
        self._uninitialised.add(tensor.untyped_storage().data_ptr())
        return tensor

    def _draw(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        kind: Hashable,
        values: Callable[[range], Tensor],
    ) -> Tensor:
        def draw() -> tuple[Tensor]:
            tensor = self._allocate(shape, dtype, _INPUT_GUARD)
            self._draws += 1
            if tensor.is_meta:
                return (tensor,)
            places = places_of(self._draws, tensor.numel())
            step = _PIECES_IN_A_DRAW * piece_size(self.device)
            for number, piece in enumerate(tensor.view(-1).split(step)):
                piece.copy_(values(places[number * step :][:step]))
            return (tensor,)

        return self._once((tuple(shape), dtype, kind), draw)[0]

    def _once(self, name: Hashable, make: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
        """Make tensors that follow from `name` and the next draws alone. Later sets get copies."""
        if self._made is None:
            return list(make())
        key = self._draws, name
        if key in self._made:
            tensors, self._draws = self._made[key]
            return [tensor.clone() for tensor in tensors]
        own = list(make())
        # Copies, since a case may go on to change its own.
        self._made[key] = [tensor.clone() for tensor in own], self._draws
        return own

    def _input_like(self, values: Tensor) -> Tensor:
        if not values.is_contiguous():
            return values.detach().to(self.device, copy=True)
        return self._allocate(values.shape, values.dtype, _INPUT_GUARD).copy_(values.detach())

    def _seed(self) -> int:
        """Give a seed for what a case draws from PyTorch's own generators. Calls use 0."""
        return 1 + self._draws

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
    """Make factories of equal sets for timing. Each tensor is drawn once, and then copied."""
    made: _Made = {}
    while True:
        factory = TensorFactory(device, guarded=False)
        factory._made = made
        yield factory


def other_factory(device: torch.device, *, guarded: bool) -> TensorFactory:
    """It draws other values than a plain factory, and as repeatably."""
    factory = TensorFactory(device, guarded=guarded)
    factory._draws = _OTHER_DRAWS
    return factory


def _range_of(dtype: torch.dtype) -> tuple[int, int]:
    """Give the range of whole numbers that the dtype holds without a gap."""
    if dtype.is_floating_point:
        most = int(2 / torch.finfo(dtype).eps)
        return -most, most
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max
