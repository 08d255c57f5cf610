"""`torch.compile` of a reference: whole, for one case's shapes, and never eager in disguise."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from kernelgate.measure import internals
from kernelgate.measure.cases.arguments import Arguments
from kernelgate.measure.cases.calls import Function, bind, with_inner
from kernelgate.measure.cases.discovery import USER_CODE_FAILURES


class _NeedsTheCard(BaseException):
    """No `Exception`, which the compiler would catch and carry on from."""


class CompiledPeer:
    """A reference under `torch.compile`. Making another one ends this one's use."""

    def __init__(self, reference: Function, backend: str = "inductor") -> None:
        # Dynamo would stop compiling a function after its eighth shape.
        torch.compiler.reset()
        self._backend, self._has_graph, self._may_run = backend, False, True
        self._compiled = with_inner(reference, self._compile_whole)

    def compile_without_the_card(self, arguments: Arguments) -> None:
        """Compile as far as possible. `ready` does the rest, and meets any failure again."""
        self._may_run = False
        # Inductor times some matrix products while it compiles them.
        untimed = internals.raising_in_events("record", _NeedsTheCard)
        with suppress(_NeedsTheCard, *USER_CODE_FAILURES), untimed:
            bind(self._compiled, arguments)()
        self._may_run = True

    def ready(self, arguments: Arguments) -> Function:
        bind(self._compiled, arguments)()
        if not self._has_graph:
            raise RuntimeError(
                "torch.compile ran the reference eagerly. Unset TORCHDYNAMO_DISABLE and "
                "TORCH_COMPILE_DISABLE, or pass --no-peers."
            )
        return self._compiled

    def _compile_whole(self, function: Function) -> Function:
        def backend(graph: torch.fx.GraphModule, examples: list[Tensor]) -> Callable[..., Any]:
            compiled = torch._dynamo.lookup_backend(self._backend)(graph, examples)
            self._has_graph = True

            def run(*inputs: Any) -> Any:
                if not self._may_run:
                    raise _NeedsTheCard
                return compiled(*inputs)

            return run

        return torch.compile(function, backend=backend, fullgraph=True, dynamic=False)
