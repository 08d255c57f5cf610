"""Which configuration each autotuned kernel of a call has chosen."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch


@contextmanager
def noting_configurations(chosen: dict[str, str]) -> Iterator[None]:
    """By kernel. One that is launched at several sizes has each of its choices."""
    from triton.runtime.autotuner import Autotuner

    run = Autotuner.run
    found: dict[str, dict[str, None]] = {}

    def noting(tuner: Any, *arguments: Any, **options: Any) -> Any:
        result = run(tuner, *arguments, **options)
        name = tuner.base_fn.__name__
        found.setdefault(name, {})[describe_configuration(tuner.best_config)] = None
        chosen[name] = "; ".join(found[name])
        return result

    with patch.object(Autotuner, "run", noting):
        yield


def describe_configuration(configuration: Any) -> str:
    options = {name: getattr(configuration, name) for name in ("num_warps", "num_stages")}
    rare = {"num_ctas": 1, "maxnreg": None}
    options |= {
        name: value
        for name, usual in rare.items()
        if (value := getattr(configuration, name)) != usual
    }
    return " ".join(f"{name}={value}" for name, value in (configuration.kwargs | options).items())
