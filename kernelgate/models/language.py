"""Making an attention layer of transformers use `qk_norm_rope`.

The layer calls its two norms, if it has them, and then `apply_rotary_pos_emb`. Patched norms only
pass their input on, and the rotation does all the work. The attention's own code, which changes
from release to release, runs as it is.

That is right only while nothing else stands between those three calls. So each call looks, and if
another library has wrapped or replaced one of them, the layer computes as it would unpatched.
"""

import functools
import weakref
from typing import Any

from torch import Tensor, nn

from kernelgate.models.families import FAMILIES, Family
from kernelgate.models.fusing import is_watched, warn_unfused
from kernelgate.models.rotation import ROTATIONS, Marked, Rotations, Unnormed

_NORMS = "q_norm", "k_norm"
_DEFERRED = "Deferred"


def check_layer(path: str, layer: nn.Module, family: Family) -> None:
    for name in _NORMS if family.has_qk_norm else ():
        norm, where = getattr(layer, name), f"{path}.{name}".lstrip(".")
        if type(norm) not in (family.norm, deferred_norm(family)):
            raise TypeError(
                f"{where}: expected a {family.norm.__name__}, got a {type(norm).__name__}"
            )
        if is_watched(norm):
            raise ValueError(
                f"{where}: expected a norm without hooks or a replaced forward, since a patched "
                "one has no output of its own. Offloading and other patches add those."
            )


def patch_layer(layer: nn.Module, family: Family) -> None:
    if family.has_qk_norm:
        for norm in (getattr(layer, name) for name in _NORMS):
            norm.__class__ = deferred_norm(family)
            norm.join(layer)
    elif not _markers_of(layer):
        layer.register_forward_pre_hook(_TableMarker(family.name), with_kwargs=True)


def unpatch_layer(layer: nn.Module, family: Family) -> None:
    for norm in layer.modules():  # also one that has been wrapped since
        if isinstance(norm, _DeferredNorm):
            norm.leave()
            norm.__class__ = family.norm
    for number, marker in _markers_of(layer).items():
        del layer._forward_pre_hooks[number], layer._forward_pre_hooks_with_kwargs[number]
        marker.rotations.leave(marker)


@functools.cache
def deferred_norm(family: Family) -> Any:
    """Named after the original: transformers initialises a class with "RMSNorm" in its name."""
    members = {"rotations": ROTATIONS[family.name], "__module__": __name__}
    return type(_DEFERRED + family.norm.__name__, (_DeferredNorm, family.norm), members)


def __getattr__(name: str) -> Any:
    """Where `pickle` finds those classes."""
    for family in FAMILIES:
        if name == f"{_DEFERRED}{family.prefix}RMSNorm":
            return deferred_norm(family)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class _DeferredNorm(nn.Module):
    rotations: Rotations
    weight: Tensor

    def forward(self, hidden_states: Tensor) -> Any:
        family = self.rotations.family
        if obstacle := self._obstacle():
            warn_unfused(family.name, obstacle)
            return self.rotations.norm.forward(self, hidden_states)
        return Unnormed(hidden_states, self.weight, getattr(self, family.eps_name))

    def _obstacle(self) -> str:
        layer: Any = self._layer()
        rotations: Rotations = self.rotations
        if layer is None or not (layer.q_norm is self or layer.k_norm is self):
            return "its norm has been wrapped or moved"
        for norm in (layer.q_norm, layer.k_norm):
            if type(norm) is not type(self) or norm._layer() is not layer:
                return "one of its norms has been wrapped or replaced"
            if is_watched(norm) or nn.modules.module._global_forward_hooks:
                return "one of its norms has a hook or another forward"
        return rotations.obstacle(layer)

    def join(self, layer: nn.Module | None) -> None:
        # Weakly, or a deleted model would keep its memory until Python looks for cycles.
        self._layer = _no_layer if layer is None else weakref.ref(layer)
        self.rotations.join(self)

    def leave(self) -> None:
        del self._layer
        self.rotations.leave(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_layer": self._layer()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of a patched model is patched too."""
        state = dict(state)
        layer = state.pop("_layer", None)
        super().__setstate__(state)
        self.join(layer)


def _no_layer() -> None:
    return None


class _TableMarker:
    """A hook that runs before a layer without norms."""

    def __init__(self, family_name: str) -> None:
        self.rotations = ROTATIONS[family_name]
        self.rotations.join(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.rotations.family.name,)

    def __call__(self, layer: nn.Module, given: Any, named: dict[str, Any]) -> Any:
        obstacle = self.rotations.obstacle(layer)
        has_hooks = layer._forward_hooks_with_kwargs or nn.modules.module._global_forward_hooks
        if has_hooks or list(layer._forward_pre_hooks.values())[-1] is not self:
            obstacle = "a hook would see its tables"
        if named.get("position_embeddings") is None:
            obstacle = "it was not given position_embeddings by name"
        if obstacle:
            warn_unfused(self.rotations.family.name, obstacle)
            return None
        cos, sin = named["position_embeddings"]
        return given, {**named, "position_embeddings": (Marked(cos), sin)}


def _markers_of(layer: nn.Module) -> dict[int, _TableMarker]:
    hooks = layer._forward_pre_hooks.items()
    return {number: hook for number, hook in hooks if isinstance(hook, _TableMarker)}
