"""The forward pass, the backward pass and both, as three cases from one declaration."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kernelgate.measure.cases.arguments import Arguments, copy_arguments, make_arguments, tensors_in
from kernelgate.measure.cases.calls import Call, Function, Staged, bind, call_seeded
from kernelgate.measure.cases.case import Case, Misdeclared, with_functions
from kernelgate.measure.cases.modules import shown_name
from kernelgate.measure.cases.outputs import returned_by
from kernelgate.measure.cases.tensors import TensorFactory

_UPSTREAM = "kernelgate_upstream"  # an argument that holds the gradient of each output
_GRADIENT = "grad_"


def each_pass(case: Case) -> list[Case]:
    return [_case_for(case, name) for name in dict.fromkeys(case.passes)] or [case]


def _case_for(case: Case, name: str) -> Case:
    outputs, forward_names = case.outputs, None
    if isinstance(outputs, Mapping):
        forward_names = [key for key in outputs if not key.startswith(_GRADIENT)]
        outputs = {
            key: tolerance
            for key, tolerance in outputs.items()
            if name == "both" or (key in forward_names) == (name == "forward")
        }
        if not outputs:
            raise ValueError(
                f"{case.id}: outputs has no tolerance for the {name} pass. Name the results, and "
                f'the gradient of each input, as in "{_GRADIENT}x". Or give one Tolerance for all'
            )
    fields: dict[str, Any] = {
        "id": f"{case.id}-{name}",
        "sweep": case.sweep and f"{case.sweep}-{name}",
        "passes": (),
        "outputs": outputs,
        "bytes_moved": _count_for(case.bytes_moved, name),
        "flops": _count_for(case.flops, name),
        "quantised_from": {} if name == "backward" else case.quantised_from,
    }
    if name == "forward":
        return replace(case, **fields)
    prepare = functools.partial(_prepare, times_forward=name == "both", names=forward_names)
    arguments = _WithUpstream(case, forward_names)
    return with_functions(case, lambda _, one: Staged(one, prepare), arguments=arguments, **fields)


def _count_for(count: int | Mapping[str, int] | None, name: str) -> int | None:
    """A single number is the forward pass's."""
    return (count if isinstance(count, Mapping) else {"forward": count}).get(name)


class _WithUpstream:
    """Makes the case's arguments, and a gradient for each output that has one."""

    def __init__(self, case: Case, names: list[str] | None) -> None:
        self._case, self._names = case, names
        self._outputs: dict[str, tuple[torch.Size, torch.dtype]] = {}

    def __call__(self, factory: TensorFactory) -> Arguments:
        arguments = make_arguments(self._case, factory)
        self._outputs = self._outputs or self._find_outputs(arguments, factory.device)
        upstream = {name: factory.normal(*layout) for name, layout in self._outputs.items()}
        return {**arguments, _UPSTREAM: upstream}

    def _find_outputs(self, arguments: Arguments, device: torch.device) -> dict[str, Any]:
        # The kernel's first call is the one to check, but a build has no values for a reference.
        role = "kernel" if self._case.reference is None or device.type == "meta" else "reference"
        function = getattr(self._case, role)
        result = call_seeded(role, function, copy_arguments(arguments), device).result
        outputs = returned_by(result, self._names).items()
        if found := {name: (one.shape, one.dtype) for name, one in outputs if one.requires_grad}:
            return found
        raise Misdeclared(
            f"no result of the {role} has a gradient. For a backward pass, call .requires_grad_() "
            "on the inputs in `arguments`"
        )


def _prepare(
    function: Function, arguments: Arguments, times_forward: bool, names: list[str] | None
) -> Call:
    given = {name: value for name, value in arguments.items() if name != _UPSTREAM}
    forward, inputs = bind(function, given), _differentiated(given)
    # Copies, since a backward pass may work in place on them.
    upstream = {name: gradient.clone() for name, gradient in arguments[_UPSTREAM].items()}

    def backward(outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if absent := upstream.keys() - outputs.keys():
            raise Misdeclared(
                f"the reference returns {sorted(absent)}, and the kernel only {list(outputs)}. "
                "Make them return the same results"
            )
        gradients = torch.autograd.grad(
            [outputs[name] for name in upstream],
            list(inputs.values()),
            list(upstream.values()),
            materialize_grads=True,
        )
        return dict(zip(inputs, gradients, strict=True))

    def both() -> dict[str, Tensor]:
        outputs = returned_by(forward(), names)
        return {name: output.detach() for name, output in outputs.items()} | backward(outputs)

    return both if times_forward else functools.partial(backward, returned_by(forward(), names))


def _differentiated(arguments: Arguments) -> dict[str, Tensor]:
    """Key the tensors by their gradients' names. One with several names keeps its first."""
    firsts: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in tensors_in(arguments).items():
        if tensor.requires_grad:
            firsts.setdefault(id(tensor), (_GRADIENT + shown_name(name), tensor))
    return dict(firsts.values())
