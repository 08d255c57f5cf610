"""Is a case's first call right? Tests and benchmarks ask in the same way."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field

import torch
from torch import Tensor

from kernelgate.measure.cases.arguments import (
    Arguments,
    copy_arguments,
    is_named_by,
    make_arguments,
    plain_values_in,
    tensors_in,
)
from kernelgate.measure.cases.calls import bind, call_seeded
from kernelgate.measure.cases.case import Case, Misdeclared
from kernelgate.measure.cases.outputs import name_outputs
from kernelgate.measure.cases.tensors import TensorFactory
from kernelgate.measure.correctness.buffers import with_buffers_as_outputs
from kernelgate.measure.correctness.comparison import Comparison
from kernelgate.measure.correctness.digests import digest_of, start_digest
from kernelgate.measure.correctness.elements import same_bits
from kernelgate.measure.correctness.empty_references import Blanks
from kernelgate.measure.correctness.float64 import exact_outputs
from kernelgate.records.schema import Precision, QuantisationError

_Tensors = Mapping[str, Tensor]
_MOST_EAGER_ERROR = 0.25  # relative; beyond it, the two references drew other random numbers


@dataclass
class Check:
    case: Case  # with the buffers that proved to be outputs
    input_digest: Callable[[], str]  # which waits for the hashes
    is_random: bool = False
    outputs: dict[str, Precision] = field(default_factory=dict)
    quantisation_errors: dict[str, QuantisationError] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # empty if the result is right


def check_case(case: Case, device: torch.device) -> Check:
    """The first call. `later_calls.py` checks the others."""
    factory = TensorFactory(device)
    arguments = make_arguments(case, factory)
    given = tensors_in(arguments)
    _refuse_unknown_names(case, given)
    # Outputs and workspaces are left out: a tuned kernel may need another size of workspace.
    inputs = _hashing({name: one for name, one in given.items() if factory._is_input(one)})
    input_digest = _input_digest(arguments, inputs)
    case = with_buffers_as_outputs(case, arguments, device)
    check = Check(case, input_digest)
    # The references get copies made beforehand, so all three see the same values in any case.
    spare = copy_arguments(arguments)
    copies = tensors_in(spare)

    result, check.is_random = call_seeded("kernel", case.kernel, arguments, device)
    changed = [name for name in inputs if not same_bits(given[name], copies[name])]
    if case.reference is None:
        written = list(case.outputs) if isinstance(case.outputs, Mapping) else []
        check.problems += _clobbered(case, [name for name in changed if name not in written])
    else:
        actual = name_outputs(case, result, arguments)
        reference = _compare(case, actual, spare, inputs, device, check)
        outputs = [name for name in changed if any(given[name] is one for one in actual.values())]
        check.problems += _clobbered(case, [name for name in changed if name not in outputs])
        check.problems += [
            f"{name}: this input was changed, and the reference leaves it alone. If that is "
            f"meant, {_declaring([name])}"
            for name, now in _hashing({name: copies[name] for name in outputs}).items()
            if not is_named_by(case.overwrites, name) and now.result() == inputs[name].result()
        ]
        blanks = [name for name in given if name not in inputs]
        check.problems += _unwritten(blanks, given, copies, actual, reference)
    if not factory._guards_intact():
        check.problems.append("memory beside a tensor was overwritten")
    return check


def _compare(
    case: Case,
    actual: _Tensors,
    spare: Arguments,
    inputs: Collection[str],
    device: torch.device,
    check: Check,
) -> _Tensors:
    """Add the figures and the problems to `check`, and return the reference's outputs."""
    assert case.reference is not None
    copies = tensors_in(spare)
    given_outputs = {name: one for name, one in copies.items() if name not in inputs}
    blanks = Blanks({name: copies[name] for name in inputs}, given_outputs)
    unquantised = {
        name: bind(source, copy_arguments(spare))() if callable(source) else copies[source].clone()
        for name, source in case.quantised_from.items()
    }
    watched = _hashing(given_outputs) if not isinstance(case.outputs, Mapping) else {}
    try:
        truth = exact_outputs(case, spare, device)
    except (RuntimeError, AssertionError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        call_seeded("reference", case.reference, spare, device)  # it may fail in any dtype
        raise Misdeclared(
            f"given float64, the reference raised {error!r}. Write it with plain PyTorch "
            "operations, which take any dtype. If it is a module, "
            "give passes=('forward',), which converts its weights"
        ) from None
    result, is_random = call_seeded("reference", case.reference, spare, device)
    reference = name_outputs(case, result, spare)
    if reference.keys() != actual.keys():
        raise Misdeclared(
            f"the kernel returns {list(actual)}, and the reference {list(reference)}. Make them "
            "return the same results"
        )
    for name, before in watched.items():
        is_returned = any(copies[name] is one for one in reference.values())
        if not is_returned and digest_of(copies[name]) != before.result():
            raise Misdeclared(f"the reference writes {name}. Name it in a dict of `outputs`")

    for name in reference:
        found = Comparison(case, name, actual[name], reference[name])
        if not found.mismatch:
            blanks.refuse_empty_check(name, reference[name], truth[name])
            check.outputs[name] = found.precision(truth.pop(name))
            if name in unquantised:
                check.quantisation_errors[name] = found.quantisation_error(unquantised[name])
        check.problems += found.problems(check.outputs.get(name))
    if is_random:
        _refuse_other_draws(check)
    for name in () if check.problems else reference:
        Comparison(case, name, actual[name], reference[name]).refuse_empty_tolerance(
            check.outputs[name]
        )
    return reference


def _refuse_other_draws(check: Check) -> None:
    errors = [output.eager_rel_l2 or 0 for output in check.outputs.values()]
    if (check.problems and not check.is_random) or max(errors, default=0) > _MOST_EAGER_ERROR:
        raise Misdeclared(
            "the reference draws other random numbers than the kernel, or others in float64. Make "
            "the random values in `arguments` and pass them to both, or leave out the reference"
        )


def _clobbered(case: Case, changed: list[str]) -> list[str]:
    names = [name for name in changed if not is_named_by(case.overwrites, name)]
    problem = f"{', '.join(names)}: this input was changed. If that is meant, {_declaring(names)}"
    return [problem] if names else []


def _declaring(names: list[str]) -> str:
    return f"add overwrites={tuple(int(name) if name.isdigit() else name for name in names)}"


def _unwritten(
    blanks: list[str], given: _Tensors, copies: _Tensors, actual: _Tensors, reference: _Tensors
) -> Iterator[str]:
    for name, output in reference.items():
        for blank in blanks:
            if copies[blank] is output and not same_bits(given[blank], actual[name]):
                yield f"{blank}: the reference writes {name} here, and the kernel does not"


def _refuse_unknown_names(case: Case, given: _Tensors) -> None:
    for name in case.overwrites:
        if not any(is_named_by([name], leaf) for leaf in given):
            raise Misdeclared(f"overwrites: expected one of {list(given)}, got {name!r}")
    for source in case.quantised_from.values():
        if not callable(source) and source not in given:
            raise Misdeclared(f"quantised_from: expected a tensor argument's name, got {source!r}")


def _hashing(tensors: _Tensors) -> dict[str, Future[str]]:
    return {name: start_digest(tensor) for name, tensor in tensors.items()}


def _input_digest(arguments: Arguments, hashes: Mapping[str, Future[str]]) -> Callable[[], str]:
    plain = plain_values_in(arguments)
    layouts = {name: f"{x.dtype} {tuple(x.shape)}" for name, x in tensors_in(arguments).items()}

    def digest() -> str:
        tensors = {name: f"{layouts[name]} {one.result()}" for name, one in hashes.items()}
        return hashlib.sha256(repr(sorted((plain | tensors).items())).encode()).hexdigest()[:16]

    return digest
