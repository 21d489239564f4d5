"""The module that `accelerate` returns."""

import copy
import functools
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin

from bpnp_cuda.acceleration.eligibility import against_context, may_fuse
from bpnp_cuda.acceleration.fusion import Fusion
from bpnp_cuda.ops.conv_stack import PRECISIONS

Module = TypeVar("Module", bound=nn.Module)


def accelerate(module: Module, precision: str = "float32") -> Module:
    """A new module that runs `module`'s 3×3 convolutions on the fused kernel, and all else as before.

    Batch norms, (Leaky)ReLUs and residual sums that follow a convolution join it. The result is an instance of the
    module's class and shares all of its state, so a change to either one is a change to both.
    `bpnp_cuda.acceleration.explain` says what is fused.

    Args:
        precision: `"float32"`, or `"reduced"` to allow 16-bit arithmetic.
    """
    if not isinstance(module, nn.Module):
        raise ValueError(f"module is a {type(module).__name__}; pass an instance of torch.nn.Module")
    if precision not in PRECISIONS:
        raise ValueError(f"precision {precision!r} is unknown; use one of {', '.join(PRECISIONS)}")
    if isinstance(module, torch.jit.ScriptModule | LazyModuleMixin):  # one is not Python; the other changes its class
        return module
    original: Any = module._bpnp_original if isinstance(module, Accelerated) else module
    twin = object.__new__(_accelerated_class(type(original), precision))  # type: ignore[arg-type]
    twin._bpnp_share(original)
    return twin


class Accelerated:
    """Goes before the original's class. Its own state is in slots, because its `__dict__` is the original's."""

    _bpnp_class: type[nn.Module]
    _bpnp_precision: str
    _bpnp_original: nn.Module
    _bpnp_fuses: bool

    def __init__(self, *args: Any, **kwargs: Any) -> None:  # a slice of a Sequential is made by calling its class
        self._bpnp_share(self._bpnp_class(*args, **kwargs))

    def _bpnp_share(self, original: nn.Module) -> None:
        object.__setattr__(self, "__dict__", vars(original))
        object.__setattr__(self, "_bpnp_original", original)
        object.__setattr__(self, "_bpnp_fuses", may_fuse(original))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return accelerate, (self._bpnp_original, self._bpnp_precision)

    def __copy__(self) -> nn.Module:
        return accelerate(copy.copy(self._bpnp_original), self._bpnp_precision)

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Module:
        return accelerate(copy.deepcopy(self._bpnp_original, memo), self._bpnp_precision)

    def __prepare_scriptable__(self) -> nn.Module:
        return self._bpnp_original

    def _replicate_for_data_parallel(self) -> nn.Module:
        replica = accelerate(self._bpnp_original._replicate_for_data_parallel(), self._bpnp_precision)
        object.__setattr__(replica, "_bpnp_fuses", self._bpnp_fuses)  # it gets its parameters later
        return replica


@functools.lru_cache(maxsize=128)
def _accelerated_class(base: type[nn.Module], precision: str) -> Any:
    @functools.wraps(base.forward)
    def forward(self: Accelerated, /, *args: Any, **kwargs: Any) -> Any:
        if not self._bpnp_fuses or against_context():
            return self._bpnp_original.forward(*args, **kwargs)
        with Fusion(reduced=precision == "reduced"):
            return self._bpnp_original.forward(*args, **kwargs)

    members = {"forward": forward, "_bpnp_class": base, "_bpnp_precision": precision, "__module__": __name__}
    return type(base.__name__, (Accelerated, base), {**members, "__slots__": ("_bpnp_original", "_bpnp_fuses")})
