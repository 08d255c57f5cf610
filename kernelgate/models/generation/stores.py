"""The keys and values of one layer.

A sequence's tokens lie without their padding, and token i is in slot i modulo the number of slots.
So a layer with a window has only that many slots, and attention, to which order means nothing,
reads them as they lie.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.kernels import decode_attention
from kernelgate.models.generation.fp8_writes import STORED_LARGEST, from_fp8, to_fp8, write_fp8
from kernelgate.models.generation.refusals import Refusal

_LEAST_SCALE = 2.0**-20


class Extent(NamedTuple):
    """Where each sequence's keys lie in the step that is running."""

    slots: Tensor  # of its new token, counted through all the sequences
    lengths: Tensor  # with that token


class Attending(NamedTuple):
    """How a layer's scores are made."""

    scale: float | None
    window: int = 0
    softcap: float = 0.0
    sinks: Tensor | None = None


def attend(
    q: Tensor, keys: Tensor, values: Tensor, lengths: Tensor, how: Attending, **scales: Tensor
) -> tuple[Tensor, Tensor]:
    """`q` is (batch, heads, size), and the others (batch, slots, heads, size)."""
    window = how.window if how.window < keys.shape[1] else 0
    options = {"scale": how.scale, "softcap": how.softcap, "sinks": how.sinks, **scales}
    return decode_attention(q, keys, values, lengths, window=window, **options)  # type: ignore[arg-type]


class Store:
    def __init__(self, keys: Tensor, values: Tensor, window: int | None) -> None:
        """Make an empty store for tensors like transformers', of (batch, heads, tokens, size)."""
        if keys.ndim != 4 or keys.shape[:3] != values.shape[:3]:
            raise Refusal("a cache whose keys and values differ in more than their size")
        self.window = window
        self._rows = torch.arange(len(keys), device=keys.device)[:, None]
        self.key_dtype, self.dtype = keys.dtype, values.dtype  # under autocast, RoPE widens keys
        self.keys, self.values = (
            values.new_empty(x.shape[0], 0, *x.shape[1::2]) for x in (keys, values)
        )

    @property
    def slots(self) -> int:
        return self.keys.shape[1]

    def make_room(self, tokens: int) -> None:
        """What it holds stays. One that has wrapped around already has all the room it needs."""
        slots, held = min(tokens, self.window or tokens), self.slots
        if slots > held:
            old = self.keys, self.values
            self._allocate(slots)
            self.keys[:, :held], self.values[:, :held] = old

    def fill(self, keys: Tensor, values: Tensor, slots: Tensor, is_token: Tensor) -> None:
        """`slots` and `is_token` are (batch, tokens)."""
        for own, given in (self.keys, keys), (self.values, values):
            own[self._rows, slots] = given.transpose(1, 2).to(own.dtype)

    def contents(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse of `fill`."""
        keys, values = self._widened(self.keys[self._rows, slots], self.values[self._rows, slots])
        return keys.to(self.key_dtype).transpose(1, 2), values.to(self.dtype).transpose(1, 2)

    def write(self, keys: Tensor, values: Tensor, extent: Extent) -> None:
        """One token of each sequence, as (batch, heads, size)."""
        for own, given in (self.keys, keys), (self.values, values):
            own.flatten(0, 1).index_copy_(0, extent.slots, given.to(own.dtype))

    def attend(self, q: Tensor, extent: Extent, how: Attending) -> Tensor:
        return attend(q, self.keys, self.values, extent.lengths, how)[0]

    def _allocate(self, slots: int) -> None:
        # Zeros, since a model may compute with all the slots before it hands them to attention.
        self.keys, self.values = (
            x.new_zeros(len(x), slots, *x.shape[2:]) for x in (self.keys, self.values)
        )

    def _widened(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        return keys, values


class Fp8Store(Store):
    """Each head has a scale, and its keys lack their mean.

    FP8's three bits cannot hold a small signal on top of a large bias. Taking a constant out of all
    keys moves a query's scores alike, which leaves its softmax as it was.
    """

    def __init__(
        self, keys: Tensor, values: Tensor, window: int | None, centres_keys: bool
    ) -> None:
        if keys.shape != values.shape:
            raise Refusal("an FP8 cache for keys and values of different sizes")
        super().__init__(keys, values, window)
        self.keys = self.values = self._both = self.keys.to(torch.uint8)
        self._centres_keys = centres_keys
        self._scales = keys.new_ones(2, keys.shape[1], dtype=torch.float32)
        self._centres = keys.new_zeros(2, *keys.shape[1::2], dtype=torch.float32)

    def fill(self, keys: Tensor, values: Tensor, slots: Tensor, is_token: Tensor) -> None:
        narrowed, is_token = [], is_token[:, None, :, None]
        for given, scale, centre in zip((keys, values), self._scales, self._centres, strict=True):
            if given is keys and self._centres_keys:
                total = given.where(is_token, 0).sum((0, 2), dtype=torch.float32)
                centre.copy_((total / is_token.sum()).nan_to_num(0, 0, 0))
            rest = (given - centre[:, None]).where(is_token, 0)
            largest = rest.abs().nan_to_num(0, 0).amax((0, 2, 3))
            scale.copy_((largest / STORED_LARGEST.value).clamp(min=_LEAST_SCALE))
            narrowed.append(to_fp8(rest / scale[:, None, None]))
        super().fill(narrowed[0], narrowed[1], slots, is_token)

    def write(self, keys: Tensor, values: Tensor, extent: Extent) -> None:
        self.write_both(torch.stack([keys.to(values.dtype), values]), extent)

    def write_both(self, new: Tensor, extent: Extent) -> None:
        write_fp8(self._both, new, extent.slots, self._scales, self._centres)

    def attend(self, q: Tensor, extent: Extent, how: Attending) -> Tensor:
        if how.softcap and self._centres_keys:
            raise Refusal("an FP8 cache with a soft cap that the model's config does not name")
        scales = {"k_scale": self._scales[0], "v_scale": self._scales[1]}
        o, lse = attend(
            q, self.keys, self.values, extent.lengths, how._replace(sinks=None), **scales
        )
        if how.sinks is None:
            return o
        # A sink competes with the true scores, so it needs what was taken out of them.
        grouped = q.unflatten(1, (len(self._centres[0]), -1))
        taken = (grouped * self._centres[0, :, None]).sum(-1).flatten(1)
        scale = q.shape[-1] ** -0.5 if how.scale is None else how.scale
        return o.mul_(torch.sigmoid(lse.add(taken, alpha=scale) - how.sinks)[..., None])

    def _allocate(self, slots: int) -> None:
        self._both = self.keys.new_zeros(2, len(self.keys), slots, *self.keys.shape[2:])
        self.keys, self.values = self._both

    def _widened(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = (
            from_fp8(x) * y[:, None] for x, y in zip((keys, values), self._scales, strict=True)
        )
        return keys + self._centres[0], values
