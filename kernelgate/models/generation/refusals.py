"""What `decode` refuses before it tries, since no check of one step would show the difference."""

import functools
from collections.abc import Mapping
from typing import Any

from torch import nn

from kernelgate._name_clash import is_hugging_faces
from kernelgate.models import internals

_TRUSTED = "transformers.", "kernelgate."


class Refusal(NotImplementedError):
    def __init__(self, what: str) -> None:
        super().__init__(f"kernelgate.models.decode does not support {what}")
        self.what = what

    def of(self, model: Any) -> "Refusal":
        return Refusal(f"{type(model).__name__}, because of {self.what}")


def check_model(model: Any) -> None:
    from transformers import AttentionInterface

    if model.config.is_encoder_decoder:
        raise Refusal("its encoder").of(model)
    if len({parameter.device for parameter in model.parameters()}) > 1:
        raise Refusal("a model on several devices")
    name = internals.attention_name(model.config.get_text_config(decoder=True))
    if (attention := AttentionInterface().get(name)) and not is_trusted(attention):
        raise Refusal(f"the attention {name!r}, in whose place it would run its own")
    # A graph calls no Python, so it would leave out whatever a hook records or changes later.
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        raise Refusal("hooks on all modules")
    for place, module in model.named_modules():
        hooks = *module._forward_hooks.values(), *module._forward_pre_hooks.values()
        if not all(map(is_trusted, hooks)):
            raise Refusal(f"hooks, such as the one on {place or 'the model'}")


def check_request(config: Any, arguments: Mapping[str, Any], caller: Mapping[str, Any]) -> None:
    """`arguments` are the model's, and `caller` is the variables of `generate`."""
    mode = config.get_generation_mode(caller["assistant_model"]).value
    unsupported = {
        mode.replace("_", " "): mode not in ("greedy_search", "sample"),
        "synced_gpus": caller["synced_gpus"],
        "output_attentions": config.output_attentions,
        "output_hidden_states": config.output_hidden_states,
        "use_cache=False": not arguments.get("use_cache"),
        "cache_implementation": config.cache_implementation not in (None, "dynamic"),
    }
    if refused := [what for what, is_asked in unsupported.items() if is_asked]:
        raise Refusal(refused[0])


def is_trusted(function: Any) -> bool:
    if isinstance(function, functools.partial):
        return is_trusted(function.func)
    home = getattr(function, "__globals__", {}).get("__name__", type(function).__module__)
    # transformers wraps its functions with Hugging Face's `kernels`.
    return str(home).startswith(_TRUSTED + (("kernels.",) if is_hugging_faces() else ()))
