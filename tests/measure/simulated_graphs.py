"""CUDA graphs for CPU tensors, to test what is captured where. Each operation takes 1 µs."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock, patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kernelgate.measure import trial
from kernelgate.measure.identity import launches
from kernelgate.measure.timing import graph as timing
from kernelgate.measure.timing import methods as stopwatch
from kernelgate.measure.timing import steps
from tests.support import timing as made_up_timing

_capturing = []
_real_properties = torch.cuda.get_device_properties


class Graph(TorchDispatchMode):
    def __init__(self, keep_graph=False):
        super().__init__()
        self.nodes = []

    def __torch_dispatch__(self, operator, types, values=(), named=None):
        result = operator(*values, **(named or {}))
        if not operator.is_view:
            self.nodes.append((operator, values, named or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, values, named, result in self.nodes:
            anew = operator(*values, **named)
            for target, source in zip(tree_leaves(result), tree_leaves(anew), strict=True):
                if isinstance(target, torch.Tensor):
                    target.data.copy_(source)


class Event:
    def __init__(self, **_):
        self.place = None

    def record(self):
        self.place = len(_capturing[-1].nodes)

    def elapsed_time(self, end):
        return (end.place - self.place) / 1e3


@contextmanager
def _capture(graph, stream):
    _capturing.append(graph)
    with graph:
        yield
    _capturing.pop()


def _properties(device=None):
    """Inductor may ask about a real card meanwhile, and remembers the answer."""
    return SimpleNamespace(L2_cache_size=1) if str(device) == "cpu" else _real_properties(device)


@contextmanager
def simulated_graphs():
    with (
        patch.multiple(
            torch.cuda,
            CUDAGraph=Graph,
            Event=Event,
            graph=_capture,
            stream=nullcontext,
            get_device_properties=_properties,
            is_current_stream_capturing=lambda: bool(_capturing),
            memory_stats=lambda device: {},
            **{
                name: Mock()
                for name in ("Stream", "current_stream", "synchronize", "reset_peak_memory_stats")
            },
        ),
        patch.multiple(
            timing,
            settle_driver=Mock(),
            process_canary=Mock(),
        ),
        patch.object(stopwatch, "FULL", timing.Effort(0, 2, 0)),
        patch.object(trial, "time_into", trial_on_device),
        patch.multiple(
            steps,
            waits_for_device=lambda *_: False,
            matmul_tflop_per_s=lambda device: 800.0,
            is_card_shared=lambda device: False,
            read_clocks=lambda device: None,
            rest_while_capped=lambda device: None,
            copy_floor=lambda *_: made_up_timing(1.0),
        ),
        patch.object(launches, "nodes_of", lambda graph: [launches.Node("") for _ in graph.nodes]),
    ):
        yield


def trial_on_device(*arguments):
    steps.TimeTrial(*arguments).run_steps()
