"""One decoding step by either path, with inputs at fixed addresses, so that a graph can hold it."""

from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor

from kernelgate.models.generation.cache import Cache
from kernelgate.models.generation.graph import ONE_AT_A_TIME, Graph, run_and_capture


class Path(Protocol):
    def prepare(self, inputs: Mapping[str, Any]) -> None:
        """Call this before each step, outside its graph."""

    def forward(self, inputs: Mapping[str, Any]) -> Tensor:
        """The next logits."""

    def host_state(self) -> object: ...


class Step:
    def __init__(self, path: Path, cache: Cache, inputs: Mapping[str, Any]) -> None:
        """`inputs` are those of the model's forward for the first step, but for cache and mask."""
        self.path, self.cache = path, cache
        self.inputs = {
            name: x.clone() if isinstance(x, Tensor) else x for name, x in inputs.items()
        }
        self.graph: Graph | None = None
        self.may_be_captured = True
        self._graphs_capacity = 0
        self._logits: Tensor | None = None

    def start(self, inputs: Mapping[str, Any]) -> None:
        for name, value in inputs.items():
            if isinstance(value, Tensor):
                self.inputs[name].copy_(value)

    def tried_with(self, tokens: Tensor) -> Tensor:
        """The logits of a step that is then undone."""
        self._prepare(tokens)
        with ONE_AT_A_TIME, self.cache.undoing_a_step():
            before = self.path.host_state()
            logits = self.forward()
            self.may_be_captured = self.path.host_state() == before
            return logits.clone()

    def __call__(self, tokens: Tensor) -> Tensor:
        """The next logits, in fp32. The next call overwrites them."""
        self._prepare(tokens)
        if self.graph and self._graphs_capacity == self.cache.capacity:
            self.graph.replay()
        elif tokens.is_cuda and self.may_be_captured:
            self.graph, self._graphs_capacity = None, self.cache.capacity
            self.graph = run_and_capture(self.forward)
            self.may_be_captured = self.graph is not None
        else:
            with ONE_AT_A_TIME:
                self.forward()
        if "position_ids" in self.inputs:
            self.inputs["position_ids"] += 1
        assert self._logits is not None
        return self._logits

    def forward(self) -> Tensor:
        self.cache.begin_step()
        logits = self.path.forward(self.inputs)
        if self._logits is None:
            self._logits = logits.new_empty(logits.shape, dtype=torch.float32)
        return self._logits.copy_(logits)

    def _prepare(self, tokens: Tensor) -> None:
        self.inputs["input_ids"].copy_(tokens[:, None])
        self.path.prepare(self.inputs)
