"""One case outside the gate, for a debugger or a profiler. `kernelgate repro` writes its script."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from kernelgate.errors import CannotJudge
from kernelgate.measure import environment
from kernelgate.measure.cases.arguments import Arguments, make_arguments
from kernelgate.measure.cases.calls import call_seeded
from kernelgate.measure.cases.case import Case
from kernelgate.measure.cases.outputs import name_outputs
from kernelgate.measure.cases.tensors import TensorFactory
from kernelgate.measure.correctness.buffers import with_buffers_as_outputs
from kernelgate.measure.correctness.comparison import Comparison
from kernelgate.measure.correctness.errors import describe_figure
from kernelgate.measure.correctness.float64 import exact_outputs
from kernelgate.project import path_named
from kernelgate.records.schema import is_test


class Reproduction:
    """A case with the inputs that the gate checks it on. Each call gives its outputs by name.

    Make it before Triton is imported, since without a GPU it chooses the interpreter.

    Example:
        case = Reproduction("kernelgate/suite/rope_3d.py", "rope_3d-2x9-q6k2d80-fp32")
        got = case.kernel(case.inputs())
    """

    def __init__(self, file: str, case_id: str) -> None:
        self.device = environment.choose_device()
        self._patches = ExitStack()  # they end with this object
        if self.device.type == "cpu":
            from kernelgate.measure.offline.absent_card import standing_in_while_interpreting

            self._patches.enter_context(standing_in_while_interpreting(is_available=False))
        case = _find(file, case_id, self.device)
        arguments = make_arguments(case, TensorFactory(self.device))
        self._case = with_buffers_as_outputs(case, arguments, self.device)

    def inputs(self) -> Arguments:
        """Make them anew, since a call may overwrite them. Positional ones are "0", "1" and on."""
        return make_arguments(self._case, TensorFactory(self.device))

    def kernel(self, inputs: Arguments) -> dict[str, Tensor]:
        return self._call("kernel", self._case.kernel, inputs)

    def reference(self, inputs: Arguments) -> dict[str, Tensor]:
        """Give no outputs if the case has no reference."""
        return self._call("reference", self._case.reference, inputs)

    def check(self, got: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
        """Print each output's error against float64. Raise `AssertionError` if one is wrong."""
        exact = exact_outputs(self._case, self.inputs(), self.device) if expected else {}
        problems = []
        for name, theirs in expected.items():
            found = Comparison(self._case, name, got[name], theirs)
            if precision := None if found.mismatch else found.precision(exact[name]):
                error = f"{name}: relative L2 error {describe_figure(precision.rel_l2)}"
                print(*filter(None, [error, precision.worst]), sep="; ")
            problems += found.problems(precision)
        if problems:
            raise AssertionError("\n".join(problems))

    def _call(
        self, role: str, function: Callable[..., Any] | None, inputs: Arguments
    ) -> dict[str, Tensor]:
        if function is None:
            return {}
        result = call_seeded(role, function, inputs, self.device).result
        return name_outputs(self._case, result, inputs) if self._case.reference else {}


def _find(file: str, case_id: str, device: torch.device) -> Case:
    # Only now, since they import pytest and Triton, which a project's cases do not need.
    from kernelgate.measure.adapters.pytest_trial import case_of_test
    from kernelgate.measure.cases.discovery import load_suite

    if not (source := path_named(file)).is_file():
        raise CannotJudge(f"there is no {source}. Run this in the project that has {file}.")
    if is_test(case_id):
        return case_of_test(source, case_id, device)
    for case in load_suite(source).cases:
        if case.id == case_id:
            return case
    raise CannotJudge(f"{file} has no case with the id {case_id!r}")
