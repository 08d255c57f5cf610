"""The comparisons of tensors that a plain test makes, each as an output with its error."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from kernelgate.measure import internals
from kernelgate.measure.cases.case import Misdeclared, Tolerance
from kernelgate.measure.correctness.digests import digest_of
from kernelgate.measure.correctness.elements import numbers_of, pieces_of
from kernelgate.measure.correctness.errors import measure_precision
from kernelgate.records.schema import Precision

__tracebackhide__ = True  # from pytest's report of a comparison that failed

MAX_COMPARISONS = 1000  # in one test
_KNOWN = (
    "torch.testing.assert_close",
    "torch.testing.assert_allclose",
    "torch.allclose",
    "numpy.testing.assert_allclose",
    "numpy.testing.assert_array_almost_equal",
    "numpy.allclose",
    "triton.testing.assert_close",
)
_WIDTHS = "bfloat16", "float16", "float32", "float64"
_EXPECTED = "ref", "expect", "desired", "gold", "truth"  # in the name of a first parameter

_Watcher = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class Comparisons:
    """Wraps the comparing functions for good. Make it once the tests have been imported."""

    def __init__(self, helpers: Sequence[str]) -> None:
        self._watcher: _Watcher | None = None
        known = filter(None, map(internals.function_at, _KNOWN))
        internals.wrap_everywhere([*known, *internals.functions_named(helpers)], self._call)

    @contextmanager
    def recorded(self) -> Iterator[dict[str, Precision]]:
        outputs: dict[str, Precision] = {}

        def record(function: Callable[..., Any], values: Any, named: Any) -> Any:
            # Before the call, since a comparison that fails does not return.
            if precision := _precision_of(function, values, named):
                if len(outputs) == MAX_COMPARISONS:
                    raise Misdeclared(f"it makes more than {MAX_COMPARISONS} comparisons")
                outputs[f"comparison {len(outputs) + 1}"] = precision
            return function(*values, **named)

        with self._watched_by(record):
            yield outputs

    def passing(self) -> AbstractContextManager[None]:
        """Let every comparison pass unseen, for a build, whose tensors have no values."""
        return self._watched_by(lambda function, values, named: True)

    @contextmanager
    def _watched_by(self, watcher: _Watcher | None) -> Iterator[None]:
        earlier, self._watcher = self._watcher, watcher
        try:
            yield
        finally:
            self._watcher = earlier

    def _call(self, function: Callable[..., Any], *values: Any, **named: Any) -> Any:
        if not (watcher := self._watcher):
            return function(*values, **named)
        with self._watched_by(None):  # a helper that calls another makes one comparison
            return watcher(function, values, named)


def _precision_of(function: Callable[..., Any], values: Any, named: Any) -> Precision | None:
    given = {str(place): value for place, value in enumerate(values)} | named
    with suppress(TypeError, ValueError):  # PyTorch's own functions have no signature
        given = inspect.signature(function).bind(*values, **named).arguments
    sides = [(name, x) for name, value in given.items() if (x := _numbers_in(value)) is not None]
    if len(sides) < 2:
        return None
    is_reversed = any(word in sides[0][0].lower() for word in _EXPECTED)
    actual, expected = (tensor for _, tensor in sides[:2][:: -1 if is_reversed else 1])
    try:
        actual, expected = torch.broadcast_tensors(actual, expected.to(actual.device))
    except RuntimeError:
        return None  # the comparison itself will say so
    if not actual.numel() or actual.is_complex() != expected.is_complex():
        return None
    limits = {name: _limit(given.get(name)) for name in ("rtol", "atol")}
    with torch.no_grad():
        precision = measure_precision(actual, expected, expected, Tolerance(**limits))
    return replace(
        precision,
        outside_tolerance=0,  # the test's own assertion says what is wrong
        eager_rel_l2=None,  # there is no float64 for its reference to miss
        rounded_to=_narrowest_dtype_of(actual, expected),
        # Tests often give their reference first, so no verdict may depend on which side is which.
        digest=precision.digest + digest_of(expected),
        flushed=int(((actual == 0) != (expected == 0)).sum()),
    )


def _narrowest_dtype_of(*sides: Tensor) -> str | None:
    """By the values, since tests widen both sides before they compare them."""
    if not any(x.is_floating_point() or x.is_complex() for x in sides):
        return None
    return next(x for x in _WIDTHS if all(_fits(side, getattr(torch, x)) for side in sides))


def _fits(tensor: Tensor, dtype: torch.dtype) -> bool:
    pieces = (numbers_of(piece).nan_to_num(0, 0, 0) for (piece,) in pieces_of(tensor))
    return all((piece.to(dtype) == piece).all() for piece in pieces)


def _numbers_in(value: object) -> Tensor | None:
    """Give a tensor or an array, or a list of them as one flat tensor."""
    if isinstance(value, Tensor):
        return value.detach() if value.layout is torch.strided and not value.is_meta else None
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy()) if value.dtype.kind in "biufc" else None
    if isinstance(value, tuple | list) and value and all(isinstance(x, Tensor) for x in value):
        return torch.cat([x.detach().flatten().to(value[0].device) for x in value])
    return None


def _limit(value: object) -> float:
    return float(value) if isinstance(value, int | float) and 0 <= value < math.inf else 0.0
