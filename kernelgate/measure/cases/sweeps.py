"""One declaration for many shapes and dtypes."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from kernelgate.measure.cases.case import Case
from kernelgate.records.schema import Parameter

MAX_SWEEP_CASES = 10_000


def sweep(declare: Callable[..., Case | Iterable[Case] | None], /, **axes: Any) -> list[Case]:
    """The cases that `declare` gives for each combination of values. `None` leaves one out.

    Their ids get the values appended, and their records hold them.

    Example:
        def negation(size):
            arguments = lambda make: [make.normal((size,), torch.half)]
            return Case(id="neg", arguments=arguments, kernel=torch.neg)

        cases = sweep(negation, size=[1024, 4096])  # neg-size1024, neg-size4096
    """
    for name, values in axes.items():
        if isinstance(values, str | set | frozenset) or not hasattr(values, "__len__"):
            raise TypeError(f"sweep: expected a list of values for {name}, got {values!r}")
    count = math.prod(map(len, axes.values()))
    if not (axes and 0 < count <= MAX_SWEEP_CASES):
        raise ValueError(
            f"sweep: expected 1 to {MAX_SWEEP_CASES:,} combinations of values, as in "
            f"sweep(declare, rows=[8, 4096]), got {count if axes else 0:,}"
        )
    cases = []
    for values in itertools.product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        parameters = {name: as_parameter(name, value) for name, value in chosen.items()}
        suffix = "".join(f"-{label_of(name, value)}" for name, value in parameters.items())
        declared = declare(**chosen)
        cases += [
            replace(
                case,
                id=case.id + suffix,
                sweep=case.sweep or case.id,
                parameters={**case.parameters, **parameters},
            )
            for case in ([declared] if isinstance(declared, Case) else declared or [])
        ]
    return cases


def as_parameter(name: str, value: object) -> Parameter:
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    if isinstance(value, tuple | list):
        return "x".join(str(as_parameter(name, one)) for one in value)
    text = getattr(value, "__name__", None) or str(value).removeprefix("torch.")
    if " at 0x" in text:
        raise TypeError(f"sweep: {name} has a value with no steady name, {text}. Sweep over names.")
    return str(text)


def label_of(name: str, value: Parameter) -> str:
    """A dtype or a word speaks for itself, and a number needs its name."""
    return value if isinstance(value, str) and value != "None" else f"{name}{value}"
