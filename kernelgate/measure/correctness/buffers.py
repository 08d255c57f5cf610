"""The buffers that a module updates, such as running statistics, are results like any other."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from kernelgate.measure.cases.arguments import (
    buffers_in,
    copy_arguments,
    is_named_by,
    tensors_in,
)
from kernelgate.measure.cases.calls import call_seeded
from kernelgate.measure.cases.case import Case
from kernelgate.measure.cases.modules import shown_name
from kernelgate.measure.correctness.elements import same_bits


def with_buffers_as_outputs(case: Case, arguments: Mapping[str, object], on: torch.device) -> Case:
    """Add the buffers that the reference changes. The kernel must leave the others alone."""
    declared = [*case.overwrites, *(case.outputs if isinstance(case.outputs, Mapping) else ())]
    leaves = [leaf for leaf in buffers_in(arguments) if not is_named_by(declared, leaf)]
    if case.reference is None or not leaves:
        return case
    copies = copy_arguments(arguments)
    call_seeded("reference", case.reference, copies, on)
    before, after = tensors_in(arguments), tensors_in(copies)
    updated = [leaf for leaf in leaves if not same_bits(before[leaf], after[leaf])]
    return replace(case, _buffers={shown_name(leaf): leaf for leaf in updated})
