"""The one declaration that `build`, `test` and `bench` all read."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernelgate.measure.cases.tensors import TensorFactory
from kernelgate.records.schema import COMPILED, COPY, EAGER, Parameter

MAX_ID_CHARACTERS = 200
PASSES = "forward", "backward", "both"
_BUILT_IN_PEERS = {COPY, EAGER, COMPILED}
_LEFT_OUT = float("nan")

BackEnds = Mapping[str, Callable[..., Any]]


class Misdeclared(ValueError):
    """A mistake in a case that shows only when it runs. The message says what to write."""


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """An element passes if `|kernel − reference| ≤ atol + rtol·|reference|`.

    With `p99`, 99% of the elements must also be within that absolute error of the reference.
    With `error_ratio`, the relative L2 error against float64 must also be at most so many times the
    reference's own. Given alone, it takes `atol` from the reference's own largest error.

    Example:
        close = Tolerance(rtol=1e-2, atol=1e-3)
        as_precise_as_eager = Tolerance(error_ratio=2)
    """

    rtol: float = _LEFT_OUT
    atol: float = _LEFT_OUT
    p99: float | None = None
    error_ratio: float | None = None
    _finds_its_atol: bool = field(default=False, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.rtol is self.atol is _LEFT_OUT and self.error_ratio is not None:
            vars(self).update(rtol=0.0, atol=0.0, _finds_its_atol=True)
        elif self.rtol is _LEFT_OUT or self.atol is _LEFT_OUT:
            raise TypeError("expected both rtol and atol, or error_ratio without either")
        for name in ("rtol", "atol", "p99", "error_ratio"):
            limit = vars(self)[name]
            if limit is not None and not hasattr(limit, "__float__"):
                raise TypeError(f"expected a number for {name}, got {limit!r}")
            vars(self)[name] = None if limit is None else float(limit)  # numpy's cannot be stored
        if not (0 <= self.rtol < float("inf") and 0 <= self.atol < float("inf")):
            raise ValueError(f"expected a finite rtol and atol of at least 0, got {self}")
        if self.p99 is not None and not 0 <= self.p99 < float("inf"):
            raise ValueError(f"expected a finite p99 of at least 0, got {self}")
        if self.error_ratio is not None and not 0 <= self.error_ratio < float("inf"):
            raise ValueError(f"expected a finite error_ratio of at least 0, got {self}")


@dataclass(frozen=True, kw_only=True)
class Case:
    """One operation at one shape. docs/cases.md has an example of each kind.

    Attributes:
        id: The case's name in history. Renaming it starts a new case.
        arguments: Makes one set of arguments, with tensors from the factory it is given: a dict of
            keyword arguments, or a tuple of positional ones.
        kernel: What is checked and timed: a function or a module.
        reference: The same operation in PyTorch, with the same signature. Without one, the case is
            timed and shown as unchecked.
        outputs: One tolerance for all that is returned, or one for each output by name. Returned
            tensors take the first names, in order; the other names are arguments that are written.
        bytes_moved: Each input read once and each output written once. Sizes the copy floor. By
            default, the size of all the tensors. With `passes` it may be a dict, by pass.
        flops: The floating-point operations of one call, for TFLOP/s and the roofline. With
            `passes` it may be a dict, by pass.
        overwrites: The names or positions of inputs that the kernel may destroy. Each timed call
            gets fresh copies of them, made outside the timed span.
        passes: Any of "forward", "backward" and "both", each of which becomes a case. Gradients are
            taken for the tensors that require them.
        groups: Shape groups that select this case, besides `all`.
        eager: What the eager and `torch.compile` peers run, if not the reference. Give a form
            that returns its results: writing into given tensors costs PyTorch one more copy.
        peers: Further implementations to time, by name, with the same signature. A peer may be
            several back ends, by name, of which the fastest counts. One that raises
            `NotImplementedError` is passed over.
        interpretable: Whether it also runs without a GPU, in Triton's interpreter.
        quantised_from: For an output that is a quantised input, that input's name, or a function
            of the arguments that gives the unquantised values. Their difference is recorded apart
            from the kernel's own error, and is not gated.
        sweep, parameters: The name and the values that `sweep()` gave it.

    Example:
        case = Case(
            id="double-1024",
            arguments=lambda make: {"x": make.normal((1024,), torch.bfloat16)},
            kernel=lambda x: x + x,
            reference=lambda x: 2 * x,
            outputs=Tolerance(rtol=1e-2, atol=1e-3),
        )
    """

    id: str
    arguments: Callable[[TensorFactory], Mapping[str, Any] | Sequence[Any]]
    kernel: Callable[..., Any]
    reference: Callable[..., Any] | None = None
    outputs: Mapping[str, Tolerance] | Tolerance | None = None
    bytes_moved: int | Mapping[str, int] | None = None
    flops: int | Mapping[str, int] | None = None
    overwrites: Sequence[str | int] = ()
    passes: Sequence[str] = ()
    groups: tuple[str, ...] = ()
    eager: Callable[..., Any] | None = None
    peers: Mapping[str, Callable[..., Any] | BackEnds] = field(default_factory=dict)
    interpretable: bool = False
    quantised_from: Mapping[str, str | Callable[..., Any]] = field(default_factory=dict)
    sweep: str = ""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    # The check's own: by the name of an output, the buffer of a module that holds it.
    _buffers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not (0 < len(self.id) <= MAX_ID_CHARACTERS and self.id.isprintable()) or "::" in self.id:
            raise ValueError(
                f"id: expected 1 to {MAX_ID_CHARACTERS} printable characters without '::', "
                f"got {self.id[: MAX_ID_CHARACTERS + 20]!r}"
            )
        vars(self)["id"] = str(self.id)  # from numpy's type
        self._check_functions()
        self._check_names()
        self._check_outputs()
        self._check_count("bytes_moved")
        self._check_count("flops")

    def _check_functions(self) -> None:
        if not callable(self.arguments):
            raise TypeError(
                f"{self.id}: expected a function for arguments, such as "
                '`lambda make: {"x": make.normal((1024,), torch.float16)}`'
            )
        for name in ("kernel", "reference", "eager"):
            function = getattr(self, name)
            if isinstance(function, type) and hasattr(function, "apply"):
                meant = "()" if hasattr(function, "named_parameters") else ".apply"
                raise TypeError(f"{self.id}: for {name}, write {function.__name__}{meant}")
            if not callable(function) and (function is not None or name == "kernel"):
                raise TypeError(f"{self.id}: expected a function or a module for {name}")
        if taken := _BUILT_IN_PEERS & self.peers.keys():
            raise ValueError(f"{self.id}: {sorted(taken)} are the names of built-in peers")

    def _check_names(self) -> None:
        for name in ("groups", "overwrites", "passes"):
            if isinstance(value := getattr(self, name), str | int):
                raise TypeError(f"{self.id}: expected a tuple of names for {name}: ({value!r},)")
        if not set(self.passes) <= set(PASSES):
            raise ValueError(f"{self.id}: expected passes among {PASSES}, got {self.passes!r}")

    def _check_outputs(self) -> None:
        named = self.outputs if isinstance(self.outputs, Mapping) else {}
        is_valid = isinstance(self.outputs, Tolerance) or (
            named and all(isinstance(one, Tolerance) for one in named.values())
        )
        if not is_valid and (self.reference is not None or self.outputs is not None):
            raise ValueError(
                f"{self.id}: outputs must be a Tolerance, such as Tolerance(rtol=1e-2, atol=1e-3), "
                "or map at least one name to a Tolerance"
            )
        if not isinstance(self.quantised_from, Mapping) or set(self.quantised_from) - set(named):
            raise ValueError(
                f"{self.id}: quantised_from must map names in outputs, {list(named)}, to "
                f"names of arguments, got {self.quantised_from!r}"
            )

    def _check_count(self, name: str) -> None:
        given = getattr(self, name)
        if isinstance(given, Mapping) and not set(given) <= set(self.passes):
            raise ValueError(f"{self.id}: expected keys among its passes in {name}")
        for count in given.values() if isinstance(given, Mapping) else [given]:
            if count is not None and not (isinstance(count, numbers.Integral) and int(count) > 0):
                raise ValueError(f"{self.id}: expected a positive int for {name}")
        if isinstance(given, numbers.Integral):
            vars(self)[name] = int(given)  # from numpy's types


def with_functions(case: Case, change: Callable[[str, Any], Any], **fields: Any) -> Case:
    """`change(role, function)` replaces the kernel, the reference and each peer."""

    def changed(role: str, function: Any) -> Any:
        if isinstance(function, Mapping):
            return {name: change(f"{role}: {name}", one) for name, one in function.items()}
        return None if function is None else change(role, function)

    own = {role: changed(role, getattr(case, role)) for role in ("kernel", "reference", "eager")}
    peers = {name: changed(f"peer {name}", peer) for name, peer in case.peers.items()}
    return replace(case, **own, peers=peers, **fields)
