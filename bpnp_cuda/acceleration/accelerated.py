"""The module that `accelerate` returns."""

import copy
import functools
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin

from bpnp_cuda.acceleration.eligibility import Survey, against_context, survey
from bpnp_cuda.acceleration.fusion import Fusion
from bpnp_cuda.acceleration.report import listener
from bpnp_cuda.ops.conv_stack import PRECISIONS

Module = TypeVar("Module", bound=nn.Module)

_REGISTRIES = [name for name, value in vars(nn.Module()).items() if isinstance(value, dict | set)]
_RESTRUCTURING = [
    *("add_module", "insert", "__delattr__"),
    *(name for name in vars(nn.Module) if name.startswith("register_")),
]


def accelerate(module: Module, precision: str = "float32") -> Module:
    """A new module that runs `module`'s 3×3 convolutions on the fused kernel, and all else as before.

    Batch norms, (Leaky)ReLUs and residual sums that follow a convolution join it. The result is an instance of the
    module's class and shares its parameters, submodules, settings and training mode. Adding, replacing or removing
    one of the result's own children or hooks leaves the original as it is.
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
    _bpnp_survey: Survey
    _bpnp_parted: bool

    def __init_subclass__(cls) -> None:
        """Hides the class from any registry that the original's keeps."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:  # a slice of a Sequential is made by calling its class
        self._bpnp_share(self._bpnp_class(*args, **kwargs))

    def _bpnp_share(self, original: nn.Module, parted: bool = False) -> None:
        object.__setattr__(self, "__dict__", vars(original))
        object.__setattr__(self, "_bpnp_original", original)
        object.__setattr__(self, "_bpnp_survey", survey(original))
        object.__setattr__(self, "_bpnp_parted", parted)

    def _bpnp_part(self) -> None:
        """Before the first change of structure: go on with a stand-in that has the original's children and weights."""
        if not self._bpnp_parted:
            stand_in = object.__new__(type(self._bpnp_original))
            vars(stand_in).update(vars(self), **{name: vars(self)[name].copy() for name in _REGISTRIES})
            self._bpnp_share(stand_in, parted=True)

    def __setattr__(self, name: str, value: Any) -> None:
        original = self._bpnp_original
        is_child = isinstance(value, nn.Module) or name in original._modules
        is_new_weight = isinstance(value, nn.Parameter | nn.Buffer) and not hasattr(original, name)
        is_machinery = hasattr(nn.Module, name)  # `forward`, and what `compile()` sets
        if self._bpnp_parted or is_child or is_new_weight or is_machinery:
            self._bpnp_part()
            super().__setattr__(name, value)
        else:
            setattr(original, name, value)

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
        object.__setattr__(replica, "_bpnp_survey", self._bpnp_survey)  # it gets its parameters later
        return replica


def _parting_first(method: Any) -> Any:
    @functools.wraps(method)
    def restructure(self: Accelerated, /, *args: Any, **kwargs: Any) -> Any:
        self._bpnp_part()
        return method(self, *args, **kwargs)

    return restructure


@functools.lru_cache(maxsize=128)
def _accelerated_class(base: type[nn.Module], precision: str) -> Any:
    @functools.wraps(base.forward)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A wrapper may have replaced the shared `forward`, or a parametrization the class.
        altered = "forward" in self.__dict__ or type(self) is not cls
        owner: Any = super(cls, self) if altered else self._bpnp_original
        if not self._bpnp_survey.pairs or against_context():
            return owner.forward(*args, **kwargs)
        if args and self._bpnp_survey.is_too_small(args[0]):
            listener.get().unwatched("the input is too small to gain")
            return owner.forward(*args, **kwargs)
        with Fusion(reduced=precision == "reduced", scripted=self._bpnp_survey.scripted):
            return owner.forward(*args, **kwargs)

    members = {name: _parting_first(getattr(base, name)) for name in _RESTRUCTURING if hasattr(base, name)}
    members |= {"forward": forward, "_bpnp_class": base, "_bpnp_precision": precision, "__module__": __name__}
    members["__slots__"] = "_bpnp_original", "_bpnp_survey", "_bpnp_parted"
    cls: Any = type(base.__name__, (Accelerated, base), members)
    return cls
