"""The one declaration that `build`, `test` and `bench` all read."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kernelgate.measure.tensors import TensorFactory

MAX_ID_CHARACTERS = 200
_BUILT_IN_PEERS = {"copy", "eager", "compile"}

BackEnds = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """An element passes if `|kernel − reference| ≤ atol + rtol·|reference|`.

    With `p99`, 99% of the elements must also be within that absolute error of the reference.
    With `error_ratio`, the relative L2 error against float64 must also be at most so many times the
    reference's own.
    """

    rtol: float
    atol: float
    p99: float | None = None
    error_ratio: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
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
    """One operation at one shape.

    Attributes:
        id: The case's name in history. Renaming it starts a new case.
        arguments: Makes one set of keyword arguments, with tensors from the factory it is given.
        kernel: What is checked and timed.
        reference: The same operation in PyTorch, with the same signature. Given float64 tensors,
            it must compute in float64.
        outputs: What to compare. Returned tensors take the first names, in order; the other names
            are arguments that the call writes to.
        bytes_moved: Each input read once and each output written once. Sizes the copy floor.
        groups: Shape groups that select this case, besides `all`.
        eager: What the eager and `torch.compile` peers run, if not the reference. Give a form
            that returns its results: writing into given tensors costs PyTorch one more copy.
        peers: Further implementations to time, by name, with the same signature. A peer may be
            several back ends, by name, of which the fastest counts. One that raises
            `NotImplementedError` is passed over.
        interpretable: Whether it also runs without a GPU, in Triton's interpreter.
        quantised_from: For an output that is a quantised input, that input's name. Their
            difference is recorded apart from the kernel's own error, and is not gated.
    """

    id: str
    arguments: Callable[[TensorFactory], Mapping[str, Any]]
    kernel: Callable[..., Any]
    reference: Callable[..., Any]
    outputs: Mapping[str, Tolerance]
    bytes_moved: int
    groups: tuple[str, ...] = ()
    eager: Callable[..., Any] | None = None
    peers: Mapping[str, Callable[..., Any] | BackEnds] = field(default_factory=dict)
    interpretable: bool = False
    quantised_from: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (0 < len(self.id) <= MAX_ID_CHARACTERS and self.id.isprintable()) or "::" in self.id:
            raise ValueError(
                f"id: expected 1 to {MAX_ID_CHARACTERS} printable characters without '::', "
                f"got {self.id[: MAX_ID_CHARACTERS + 20]!r}"
            )
        if not isinstance(self.outputs, Mapping) or not self.outputs:
            raise ValueError(f"{self.id}: outputs must map at least one name to a Tolerance")
        if not isinstance(self.bytes_moved, numbers.Integral) or self.bytes_moved <= 0:
            raise ValueError(f"{self.id}: expected a positive int for bytes_moved")
        vars(self).update(id=str(self.id), bytes_moved=int(self.bytes_moved))  # from numpy's types
        if isinstance(self.groups, str):
            raise TypeError(f"{self.id}: expected a tuple of names for groups, got one string")
        if not isinstance(self.quantised_from, Mapping) or set(self.quantised_from) - set(
            self.outputs
        ):
            raise ValueError(
                f"{self.id}: quantised_from must map names in outputs, {list(self.outputs)}, to "
                f"names of arguments, got {self.quantised_from!r}"
            )
        if taken := _BUILT_IN_PEERS & self.peers.keys():
            raise ValueError(f"{self.id}: {sorted(taken)} are the names of built-in peers")
