"""An autotuned kernel's configurations: the one that it has chosen, and all that it might."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from kernelgate.measure import internals


@contextmanager
def noting_configurations(chosen: dict[str, str]) -> Iterator[None]:
    """Note what each autotuner chooses. A kernel launched at several sizes has each choice."""
    found: dict[str, dict[str, None]] = {}

    def noting(run: Any, tuner: Any, /, *arguments: Any, **options: Any) -> Any:
        result = run(tuner, *arguments, **options)
        name = tuner.base_fn.__name__
        found.setdefault(name, {})[describe_configuration(tuner.best_config)] = None
        chosen[name] = "; ".join(found[name])
        return result

    with internals.wrapping_autotuners(noting):
        yield


@dataclass
class Forced:
    """What happened while every autotuner was held to its nth configuration."""

    used: dict[str, None] = field(default_factory=dict)  # described, with their kernels' names
    has_more: bool = False  # some kernel has a later configuration


@contextmanager
def forcing_configuration(number: int) -> Iterator[Forced]:
    """A kernel that lacks it, or cannot launch it on this card, runs the one that it chose."""
    forced = Forced()

    def run_forced(run: Any, tuner: Any, /, *arguments: Any, **options: Any) -> Any:
        candidates = _candidates(tuner, arguments, options)
        forced.has_more |= number + 1 < len(candidates)
        for configuration in candidates[number : number + 1]:
            with suppress(*unfit_errors()):
                result = _run_as(configuration, tuner, arguments, options)
                name = f"{tuner.base_fn.__name__} ({describe_configuration(configuration)})"
                forced.used[name] = None
                return result
        return run(tuner, *arguments, **options)

    with internals.wrapping_autotuners(run_forced):
        yield forced


def run_each_configuration(
    tuner: Any, arguments: Sequence[Any], options: dict[str, Any]
) -> Iterator[Any]:
    """Gives each that compiles and fits, once it has run. The autotuner's caches get nothing."""
    configurations, errors = _candidates(tuner, arguments, options), []
    for configuration in configurations:
        try:
            _run_as(configuration, tuner, arguments, options)
        except unfit_errors() as error:
            errors.append(error)
            continue
        yield configuration
    if len(errors) == len(configurations):
        raise errors[0]


def _candidates(tuner: Any, arguments: Sequence[Any], options: dict[str, Any]) -> list[Any]:
    from triton import knobs

    tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
    found = list(tuner.prune_configs(options) if tuner.configs[1:] else tuner.configs)
    if not knobs.runtime.interpret:
        return found
    # Warps and stages mean nothing to the interpreter, which is slow.
    return list({repr(one.kwargs): one for one in reversed(found)}.values())[::-1]


def _run_as(
    configuration: Any, tuner: Any, arguments: Sequence[Any], options: dict[str, Any]
) -> Any:
    given = options | configuration.all_kwargs()
    if configuration.pre_hook:
        configuration.pre_hook(tuner.nargs | given)
    result = tuner.fn.run(*arguments, **given)
    tuner.best_config = configuration
    return result


def unfit_errors() -> tuple[type[Exception], ...]:
    """Give the errors for which the autotuner passes a configuration over."""
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime.errors import OutOfResources, PTXASError

    return CompileTimeAssertionFailure, OutOfResources, PTXASError


def describe_configuration(configuration: Any) -> str:
    options = {name: getattr(configuration, name) for name in ("num_warps", "num_stages")}
    rare = {"num_ctas": 1, "maxnreg": None}
    options |= {
        name: value
        for name, usual in rare.items()
        if (value := getattr(configuration, name)) != usual
    }
    return " ".join(f"{name}={_steady(x)}" for name, x in (configuration.kwargs | options).items())


def describe_key(tuner: Any, options: dict[str, Any]) -> str:
    """Name what the launch in hand is tuned for: the values of `key`, and the tensors' dtypes."""
    given = {name: x for name, x in (tuner.nargs | options).items() if name in tuner.arg_names}
    values = [f"{name}={_steady(given[name])}" for name in tuner.keys if name in given]
    dtypes = [str(one.dtype) for one in given.values() if hasattr(one, "dtype")]
    return " ".join([*values, *(one.removeprefix("torch.") for one in dtypes)])


def _steady(value: Any) -> str:
    """Give text that is the same in every process, and that reads no tensor."""
    if getattr(value, "shape", None):
        return "x".join(map(str, value.shape))
    return re.sub(r" at 0x\w+", "", str(value))
