"""Naming what a call returned and wrote."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from kernelgate.measure.cases.arguments import Arguments, leaves_of, tensors_in
from kernelgate.measure.cases.calls import OnCopies
from kernelgate.measure.cases.case import Case, Misdeclared, Tolerance


def tolerance_of(case: Case, name: str) -> Tolerance:
    assert case.outputs
    if isinstance(case.outputs, Tolerance):
        return case.outputs
    return next(iter(case.outputs.values())) if name in case._buffers else case.outputs[name]


def name_outputs(case: Case, result: Any, arguments: Arguments) -> dict[str, Tensor]:
    """Name the outputs among what a call returned and what it was given."""
    if isinstance(result, OnCopies):
        result, arguments = result
    buffers = {name: tensors_in(arguments)[leaf] for name, leaf in case._buffers.items()}
    return _declared_outputs(case, result, arguments) | buffers


def _declared_outputs(case: Case, result: Any, arguments: Arguments) -> dict[str, Tensor]:
    names = list(case.outputs) if isinstance(case.outputs, Mapping) else None
    outputs = returned_by(result, names)
    if names is None:
        if not outputs and case.reference is not None:
            raise Misdeclared(
                "nothing was returned. Name the arguments that are written, as in "
                'outputs={"out": Tolerance(...)}'
            )
        return outputs
    found = tensors_in(arguments) | outputs
    if absent := [name for name in names if name not in found]:
        raise Misdeclared(
            f"{absent[0]}: this output is neither a returned tensor nor an argument. "
            f"The names to use in `outputs` are among {list(found)}"
        )
    return {name: found[name] for name in names}


def returned_by(result: Any, names: list[str] | None) -> dict[str, Tensor]:
    """A dict names its own tensors, and others take `names` in order. `None` is left out."""
    returned = {name: leaf for name, leaf in leaves_of(result) if leaf is not None}
    for leaf in returned.values():
        if not isinstance(leaf, Tensor):
            raise Misdeclared(
                f"a {type(leaf).__name__} was returned, and only tensors can be compared. Wrap "
                "the function so that it leaves that value out, or returns it as a tensor"
            )
    if isinstance(result, Mapping):
        if names is not None and (unnamed := [name for name in returned if name not in names]):
            raise Misdeclared(f"{unnamed} have no tolerance. Add them to `outputs`")
        return returned
    if names is None:
        names = ["out"] if len(returned) == 1 else [f"out{n}" for n in range(len(returned))]
    if len(returned) > len(names):
        raise Misdeclared(
            f"{len(returned)} values were returned, but outputs names only {names}. Name them all, "
            "or give one Tolerance for all"
        )
    return dict(zip(names, returned.values(), strict=False))
