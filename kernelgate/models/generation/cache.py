"""Our cache. Its tensors keep their addresses, and its lengths are on the device."""

import copy
import functools
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from kernelgate.models import internals
from kernelgate.models.generation import their_cache
from kernelgate.models.generation.stores import Extent, Fp8Store, Store


class Cache:
    def __init__(self, theirs: Any, like: Tensor, is_fp8: bool, has_softcap: bool) -> None:
        """Make an empty cache, laid out as transformers' is. `like` has a row for each sequence."""
        # A cap acts on the true scores, so nothing may be taken out of them.
        kind = functools.partial(Fp8Store, centres_keys=not has_softcap) if is_fp8 else Store
        self.stores: dict[int, Store] = {
            number: kind(layer.keys, layer.values, their_cache.window_of(layer))
            for number, layer in enumerate(theirs.layers)
            if their_cache.has_keys(layer)
        }
        self.capacity = 0
        self.written: list[Store] = []  # in the step that is running
        self.rows = torch.arange(len(like), device=like.device)
        # Each sequence's tokens, and last their number with padding. They count the running step's.
        self._counts = like.new_zeros(len(like) + 1, dtype=torch.int64)
        self._extents: dict[int, Extent] = {}
        self.for_the_model = copy.copy(theirs)
        self.for_the_model.layers = [self._standing_in(*one) for one in enumerate(theirs.layers)]

    @property
    def has_states(self) -> bool:
        return any(map(their_cache.has_states, self.for_the_model.layers))

    def make_room(self, tokens: int) -> None:
        self.capacity = max(self.capacity, tokens)
        for store in self.stores.values():
            store.make_room(self.capacity)

    def take_over(self, theirs: Any, is_token: Tensor, capacity: int) -> None:
        """Their tensors are let go. `is_token` is (batch, length), and false for padding."""
        self.capacity = max(self.capacity, capacity)
        ranks = is_token.cumsum(1) - 1
        self._counts[:-1], self._counts[-1:] = is_token.sum(1), is_token.shape[1]
        # Padding goes to the slot that the next token will take.
        ranks = ranks.where(is_token, self._counts[:-1, None])

        @functools.cache
        def last(tokens: int, slots: int) -> tuple[Tensor, Tensor]:
            return ranks[:, -tokens:] % slots, is_token[:, -tokens:]

        for number, layer in enumerate(theirs.layers):
            their_cache.copy_states(layer, self.for_the_model.layers[number])
            if store := self.stores.get(number):
                store.make_room(self.capacity)
                store.fill(layer.keys, layer.values, *last(layer.keys.shape[2], store.slots))
                layer.keys = layer.values = None  # so that both caches are never whole at once

    def hand_back(self, theirs: Any, is_token: Tensor) -> None:
        """It may be one token ahead of `is_token`, if it has no states."""
        ranks, length = (is_token.cumsum(1) - 1).clamp(min=0), is_token.shape[1]
        for number, layer in enumerate(theirs.layers):
            their_cache.copy_states(self.for_the_model.layers[number], layer)
            if store := self.stores.get(number):
                kept = ranks[:, -(store.window - 1) :] if store.window else ranks
                internals.set_contents(layer, *store.contents(kept % store.slots), length)

    def begin_step(self) -> None:
        self._counts += 1
        self._extents, self.written = {}, []

    @contextmanager
    def undoing_a_step(self) -> Iterator[None]:
        """The slots that it writes are those that the next step writes too."""
        layers, counts = self.for_the_model.layers, self._counts.clone()
        saved = list(map(their_cache.copy_of_states, layers))
        try:
            yield
        finally:
            self._counts.copy_(counts)
            for layer, before in zip(layers, saved, strict=True):
                their_cache.copy_states(before, layer)

    def extent(self, slots: int) -> Extent:
        """Give the extent for the layers that have so many slots."""
        if slots not in self._extents:
            counts = self._counts[:-1]
            if slots == self.capacity:
                self._extents[slots] = Extent(torch.add(counts - 1, self.rows, alpha=slots), counts)
            else:
                places = torch.add((counts - 1) % slots, self.rows, alpha=slots)
                self._extents[slots] = Extent(places, counts.clamp(max=slots))
        return self._extents[slots]

    def length(self, store: Store | None = None) -> Tensor:
        """Count as transformers does: with padding, and with the step's token once written."""
        return self._counts[-1] - int(store not in self.written)

    def _standing_in(self, number: int, layer: Any) -> Any:
        """A layer of the same class, with states of its own, and our store for keys and values."""
        made = their_cache.copy_of_states(layer)
        if (store := self.stores.get(number)) is None:
            return made
        cache = weakref.proxy(self)  # a cycle would hold its memory until the collector runs

        def update(keys: Tensor, values: Tensor, *_: object, **__: object) -> tuple[Tensor, Tensor]:
            store.write(keys.squeeze(2), values.squeeze(2), cache.extent(store.slots))
            cache.written.append(store)
            return store.keys.transpose(1, 2), store.values.transpose(1, 2)

        made.update = update
        made.get_seq_length = lambda: cache.length(store)
        made.get_mask_sizes = lambda *_, **__: (store.slots, 0)
        return made
