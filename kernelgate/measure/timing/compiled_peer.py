"""`torch.compile` of a reference: whole, for one case's shapes, and never eager in disguise."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernelgate.card_lock import Use
from kernelgate.measure import internals
from kernelgate.measure.cases.arguments import Arguments
from kernelgate.measure.cases.calls import Function, bind, with_inner
from kernelgate.measure.timing import turns

_LEAD_CYCLES = 2_000_000  # a millisecond, in which the host queues a dozen timed calls


def compiled_peer(reference: Function, arguments: Arguments, backend: str = "inductor") -> Function:
    """Compile it and call it once, which ends the use of the one before.

    Other processes have the card meanwhile, until the compiler times or runs something.
    """
    graphs = []

    def compile_graph(graph: torch.fx.GraphModule, examples: list[Tensor]) -> Callable[..., Any]:
        # Inductor times some matrix products, and then compiles for seconds more.
        with internals.wrapping_inductors_timer(_alone):
            compiled = torch._dynamo.lookup_backend(backend)(graph, examples)
        graphs.append(graph)

        def run(*inputs: Any) -> Any:
            turns.take_at_least(Use.SHARED)
            return compiled(*inputs)

        return run

    def compile_whole(function: Function) -> Function:
        return torch.compile(function, backend=compile_graph, fullgraph=True, dynamic=False)

    with turns.using(Use.NONE), internals.wrapping_event_records(_alone_from_now):
        torch.compiler.reset()  # Dynamo would stop compiling a function after its eighth shape
        peer = with_inner(reference, compile_whole)
        bind(peer, arguments)()  # in which Inductor's autotuner chooses
    if not graphs:
        raise RuntimeError(
            "torch.compile ran the reference eagerly. Unset TORCHDYNAMO_DISABLE and "
            "TORCH_COMPILE_DISABLE, or pass --no-peers."
        )
    return peer


def _alone(timer: Function, /, *values: Any, **named: Any) -> Any:
    with turns.using(Use.ALONE):
        return timer(*values, **named)


def _alone_from_now(record: Function, /, *values: Any, **named: Any) -> Any:
    turns.take_at_least(Use.ALONE)
    # A card that waits for a busy host makes all configurations look alike. The autotuner has
    # then chosen one that took 2.8 times as long.
    if torch.cuda.is_initialized() and torch.cuda.current_stream().query():
        torch.cuda._sleep(_LEAD_CYCLES)
    return record(*values, **named)
