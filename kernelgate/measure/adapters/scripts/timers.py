"""The timers that a script may use: what each is asked to time, and the form of its answer."""

import ast
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.utils import benchmark

from kernelgate.measure import internals
from kernelgate.measure.adapters.scripts.names import name_of_call, name_of_statement


class Question(NamedTuple):
    function: Callable[[], Any]
    name: str
    answer: Callable[[list[float]], Any]  # from the seconds of each round
    before_each: Callable[[], None] | None = None


def asked_of_triton(timer: Callable[..., Any], /, *values: Any, **named: Any) -> Question:
    (bound := inspect.signature(timer).bind(*values, **named)).apply_defaults()
    given = bound.arguments

    def drop_gradients() -> None:
        for tensor in () if given["grad_to_none"] is None else given["grad_to_none"]:
            tensor.grad = None

    def answer(seconds: list[float]) -> Any:
        milliseconds = [1e3 * one for one in seconds]
        return internals.as_triton_answers(milliseconds, given["quantiles"], given["return_mode"])

    return Question(given["fn"], name_of_call(given["fn"]), answer, drop_gradients)


def asked_of_torch(_: object, timer: benchmark.Timer, /, *__: Any, **___: Any) -> Question | None:
    """Give `None` for a statement in C++."""
    if not (found := internals.python_task_of(timer)):
        return None
    task, variables = found
    exec(task.setup, variables)
    tree = ast.parse(task.stmt)
    names = dict.fromkeys(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    used = [variables[name] for name in names if name in variables]
    code = compile(tree, "<the timed statement>", "exec")
    labels = [one for one in (task.label, task.sub_label, task.description) if one]
    return Question(
        functools.partial(lambda *_: exec(code, variables), *used),  # which shows what it reaches
        name_of_statement(" ".join(labels) or ast.unparse(tree), names, variables),
        lambda seconds: benchmark.Measurement(1, seconds, task),
    )
