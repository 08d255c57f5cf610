"""A plain test's Triton launches, kept so that they can be timed without the rest of the test."""

import contextvars
import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelgate.measure.cases.arguments import Arguments
from kernelgate.measure.cases.calls import Call, Function, Staged
from kernelgate.measure.cases.case import Case

MAX_LAUNCHES = 1000
MAX_BYTES = 4 * 2**30  # timing takes twice that on the card


@dataclass(frozen=True)
class _View:
    storage: int  # its place among the copies
    dtype: torch.dtype
    offset: int
    shape: torch.Size
    strides: tuple[int, ...]

    def of(self, storages: Sequence[Tensor]) -> Tensor:
        whole = storages[self.storage]
        empty = torch.empty(0, dtype=self.dtype, device=whole.device)
        return empty.set_(whole.untyped_storage(), self.offset, self.shape, self.strides)


@dataclass(frozen=True)
class _Launch:
    kernel: Any
    values: tuple[Any, ...]  # with views in place of tensors
    options: dict[str, Any]
    context: contextvars.Context  # which holds Triton's allocator

    def on(self, storages: Sequence[Tensor]) -> Call:
        values, options = _with_each(_View, (self.values, self.options), lambda x: x.of(storages))
        # `run` is looked up only at the call, by when whoever watches launches has wrapped it.
        return lambda: self.context.run(self.kernel.run, *values, **options)


class Recording:
    """Each launch has copies of its tensors as it found them, so it does the same work again.

    They wait in the host's memory, and are made without waiting for the card. So a test that
    watches its own memory or synchronisations sees nothing of them.
    """

    def __init__(self, device: torch.device) -> None:
        self.obstacle = ""  # why it cannot be timed
        self._device = device
        self._launches: list[_Launch] = []
        self._storages: list[Tensor] = []
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._launches)

    def launch(self, run: Any, kernel: Any, /, *values: Any, grid: Any, **options: Any) -> Any:
        """Make the launch, and keep it unless it fails."""
        grids: list[Any] = []

        def resolve(bound: dict[str, Any]) -> Any:
            grids.append(grid(bound) if callable(grid) else grid)
            return grids[-1]

        keep = functools.partial(self._keep, {})
        kept_values, kept_options = _with_each(Tensor, (values, options), keep)
        compiled = run(kernel, *values, grid=resolve, **options)
        if compiled is not None and "tt.int_to_ptr" in compiled.asm["ttgir"]:
            self.give_up(f"{kernel.__name__} makes pointers from integers, which no copy follows")
        elif len(self) == MAX_LAUNCHES:
            self.give_up(f"it makes more than {MAX_LAUNCHES:,} launches")
        elif grids and not self.obstacle:
            kept_options["grid"] = grids[-1]
            context = contextvars.copy_context()
            self._launches.append(_Launch(kernel, kept_values, kept_options, context))
        return compiled

    def give_up(self, why: str) -> None:
        self.obstacle, self._launches, self._storages = self.obstacle or why, [], []

    def as_case(self, test: Function) -> Case:
        def prepare(_: Function, arguments: Arguments) -> Call:
            storages = [one.clone() for one in arguments.values()]  # the launches write to them
            calls = [launch.on(storages) for launch in self._launches]
            return lambda: [call() for call in calls]

        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)  # copies may be under way in any stream
        return Case(
            id="its launches",
            arguments=lambda make: [one.to(self._device) for one in self._storages],
            kernel=Staged(test, prepare),
        )

    def _keep(self, places: dict[int, int], tensor: Tensor) -> _View | None:
        """Copy all of its storage, once in a launch: a kernel may reach beyond its view."""
        storage = tensor.untyped_storage()
        is_new = storage.data_ptr() not in places
        self._bytes += storage.nbytes() if is_new else 0
        if self._bytes > MAX_BYTES:
            self.give_up(f"its launches' tensors take more than {MAX_BYTES >> 30} GiB together")
        elif tensor.device != self._device:
            self.give_up(f"it gives a kernel a tensor on {tensor.device}")
        if self.obstacle:
            return None
        if is_new:
            places[storage.data_ptr()] = len(self._storages)
            source = torch.empty(0, dtype=torch.uint8, device=self._device).set_(storage)
            host = torch.empty_like(source, device="cpu", pin_memory=self._device.type == "cuda")
            self._storages.append(host.copy_(source, non_blocking=True))
        layout = int(tensor.storage_offset()), tensor.shape, tensor.stride()
        return _View(places[storage.data_ptr()], tensor.dtype, *layout)


def _with_each(kind: type, value: Any, change: Callable[[Any], Any]) -> Any:
    """Give a launch's arguments with each value of that kind changed."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {name: _with_each(kind, one, change) for name, one in value.items()}
    if isinstance(value, tuple):
        parts = [_with_each(kind, one, change) for one in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    if isinstance(getattr(value, "base", None), kind):  # a descriptor, or a reinterpreted tensor
        (changed := copy.copy(value)).base = change(value.base)
        return changed
    return value
