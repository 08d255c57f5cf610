"""What `decode` can take. It refuses the rest by name, where it might give other tokens."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate._name_clash import is_hugging_faces
from kernelgate.models.families import FAMILIES, Family, family_of

_PLAIN = bool, int, float, str, dict, list, tuple, set, type(None)
_TRUSTED = "transformers.", "kernelgate."


def refuse(what: str) -> NotImplementedError:
    return NotImplementedError(f"kernelgate.models.decode does not support {what}")


def family_to_decode(model: Any) -> Family:
    layers = getattr(model.get_decoder(), "layers", [])
    family = family_of(layers[0].self_attn) if layers and hasattr(layers[0], "self_attn") else None
    if family is None or not family.decodes:
        known = ", ".join(one.name for one in FAMILIES if one.decodes)
        raise refuse(f"{type(model).__name__}. It takes {known}")
    if len({parameter.device for parameter in model.parameters()}) > 1:
        raise refuse("a model on several devices")
    if torch.is_autocast_enabled(model.device.type):
        raise refuse("autocast. Convert the model to that dtype")
    if not layers[0].self_attn.is_causal or (
        model.training and layers[0].self_attn.attention_dropout
    ):
        raise refuse("bidirectional attention, or dropout in attention")
    # A step runs these modules' arithmetic without calling them, and a graph calls no hook.
    bypassed = [model, model.get_decoder(), *layers, *(layer.self_attn for layer in layers)]
    bypassed += [
        module for name, module in model.get_decoder().named_modules() if name.endswith("norm")
    ]
    for module in bypassed:
        if "forward" in vars(module) or not _is_trusted(type(module).forward):
            raise refuse(f"a {type(module).__name__} whose forward other code has replaced")
    if not _is_trusted(family.modeling.apply_rotary_pos_emb):
        raise refuse("a replaced apply_rotary_pos_emb")
    for name, module in model.named_modules():
        hooks = *module._forward_hooks.values(), *module._forward_pre_hooks.values()
        if not all(map(_is_trusted, hooks)):
            raise refuse(f"hooks, such as the one on {name or 'the model'}")
    return family


def check_request(config: Any, inputs: Mapping[str, Any], caller: Mapping[str, Any]) -> None:
    """`inputs` are the model's, and `caller` is the variables of `generate`."""
    cache = cache_in(inputs)
    mode = config.get_generation_mode(caller.get("assistant_model")).value
    unsupported = {
        mode.replace("_", " "): mode not in ("greedy_search", "sample"),
        "synced_gpus": caller.get("synced_gpus"),
        "output_attentions": config.output_attentions,
        "output_hidden_states": config.output_hidden_states,
        "use_cache=False": cache is None,
        "cache_implementation": config.cache_implementation not in (None, "dynamic"),
        "a cache of your own, which it would not fill": getattr(cache, "_is_user_defined", False),
    }
    if refused := [what for what, is_asked in unsupported.items() if is_asked]:
        raise refuse(refused[0])


def cache_in(holder: Mapping[str, Any]) -> Any:
    """transformers has renamed it."""
    return holder["cache"] if "cache" in holder else holder.get("past_key_values")


def left_padding(mask: Tensor | None, like: Tensor) -> Tensor:
    if mask is None:
        return like.new_zeros(len(like))
    if (mask.long().diff() < 0).any():
        raise refuse("padding on the right or in the middle. Use padding_side='left'")
    return (mask == 0).sum(1)


def fingerprint(model: nn.Module) -> object:
    """All that a graph has frozen: where the weights lie, and settings such as an adapter's."""
    tensors = [(x.data_ptr(), x.dtype, x.shape) for x in (*model.parameters(), *model.buffers())]
    settings = [
        (id(module), name, repr(value))
        for module in model.modules()
        for name, value in vars(module).items()
        if type(value) in _PLAIN and name not in ("_parameters", "_buffers", "_modules")
    ]
    return (
        tensors,
        settings,
        torch.backends.cuda.matmul.fp32_precision,
        torch.is_inference_mode_enabled(),
    )


def _is_trusted(function: Any) -> bool:
    home = getattr(function, "__globals__", {}).get("__name__", type(function).__module__)
    # transformers wraps its functions with Hugging Face's `kernels`.
    return str(home).startswith(_TRUSTED + ("kernels.",) * is_hugging_faces())
