"""One decoding step by either path, with inputs at fixed addresses, so that a graph can hold it."""

import functools
from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor

from kernelgate.kernels.choice.functions import choose_tokens
from kernelgate.models.generation.cache import Cache
from kernelgate.models.generation.choosing import Choice, Noise
from kernelgate.models.generation.graph import ONE_AT_A_TIME, Graph, run_and_capture


class Path(Protocol):
    def restart(self) -> None:
        """Call this before each later reply, since buffers may have changed in place."""

    def prepare(self, inputs: Mapping[str, Any]) -> None:
        """Call this before each step, outside its graph."""

    def forward(self, inputs: Mapping[str, Any]) -> Tensor:
        """The next logits."""

    def host_state(self) -> object: ...


class Step:
    noise: Noise  # once it has been tried

    def __init__(self, path: Path, cache: Cache, inputs: Mapping[str, Any]) -> None:
        """`inputs` are those of the model's forward for the first step, but for cache and mask."""
        self.path, self.cache = path, cache
        self.inputs = {
            name: x.clone() if isinstance(x, Tensor) else x for name, x in inputs.items()
        }
        self.graph: Graph | None = None
        self.may_be_captured = True
        self._graph_is_for: object = None
        self._results: dict[bool, Tensor] = {}  # by whether they are logits

    def start(self, inputs: Mapping[str, Any]) -> None:
        self.path.restart()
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
        self.noise = Noise(logits)
        return logits.clone()

    def __call__(self, tokens: Tensor, choice: Choice | None) -> Tensor:
        """The next tokens, or without a choice their logits. The next call overwrites them."""
        self._prepare(tokens)
        if choice and choice.samples:
            self.noise.draw()
        work = functools.partial(self._advance, choice)
        if self.graph and self._graph_is_for == (self.cache.capacity, choice):
            self.graph.replay()
        elif self.cache.rows.is_cuda and self.may_be_captured:
            self.graph, self._graph_is_for = None, (self.cache.capacity, choice)
            self.graph = run_and_capture(work)
            self.may_be_captured = self.graph is not None
        else:
            with ONE_AT_A_TIME:
                work()
        return self._results[choice is None]

    def forward(self) -> Tensor:
        """The next logits, dense and in fp32."""
        self.cache.begin_step()
        return self.path.forward(self.inputs).float().contiguous()

    def _advance(self, choice: Choice | None) -> None:
        result = self.forward()
        if choice:
            noise = self.noise.values if choice.samples else None
            result = choose_tokens(result, noise, choice.sampling)
        if (choice is None) not in self._results:
            self._results[choice is None] = torch.empty_like(result)
        self._results[choice is None].copy_(result)
        if "position_ids" in self.inputs:
            self.inputs["position_ids"] += 1

    def _prepare(self, tokens: Tensor) -> None:
        # The host learns only later that no token could be sampled, which a negative one says.
        fed = self.inputs["input_ids"]
        torch.clamp(tokens.to(fed)[:, None], min=0, out=fed)
        self.path.prepare(self.inputs)
