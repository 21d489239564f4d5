"""Watches the torch functions that a `forward` calls, and collects those that the kernel can do in a chain.

One rule keeps this right: any other function, whatever it reads or writes, first has the chain computed.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bpnp_cuda.acceleration.chain import METADATA, Chain, Deferred
from bpnp_cuda.acceleration.eligibility import against_context, against_convolution, against_tensors
from bpnp_cuda.acceleration.report import listener
from bpnp_cuda.acceleration.steps import Activation, BatchNorm, Conv, Scale, Shortcut, Step, may_follow

_against_tensors = functools.partial(against_tensors, kernel="conv_stack")


class Fusion(TorchFunctionMode):
    """For one call. Each handler takes its torch function's arguments, and gives None to leave the work to torch."""

    def __init__(self, reduced: bool, scripted: bool) -> None:
        super().__init__()
        self.reduced, self.scripted, self.listener = reduced, scripted, listener.get()
        self.chain: Chain | None = None

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        self.flush()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():  # the forward has called a compiled function
            if self.chain:
                torch.compiler.disable(self.flush)()
        elif func not in METADATA:
            handler = _HANDLERS.get(func)
            if handler and kwargs.keys() <= _KEYWORDS and (result := handler(self, *args, **kwargs)) is not None:
                return result
            self.flush()
        return func(*args, **kwargs)

    def flush(self) -> None:
        chain, self.chain = self.chain, None
        if chain:
            chain.flush()

    def _ending_in(self, tensor: object) -> Chain | None:
        """The chain, if `tensor` is its latest result and it can still grow."""
        chain = self.chain
        if chain and chain.steps and chain.position(tensor) == len(chain.steps):
            return chain if chain.is_current() else None
        return None

    def _extend(self, h: object, step: Step, overwrites: Any = None) -> Tensor | None:
        chain = self._ending_in(h)
        if chain and may_follow(step, chain.steps[-1]) and not against_context():
            return chain.extend(step, overwrites)
        return None

    def conv2d(
        self,
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: Any = 1,
    ) -> Tensor | None:
        reason = against_convolution(weight.shape, stride, padding, dilation, groups)
        chain = self._ending_in(input)
        if not reason and not chain:
            self.flush()
        reason = reason or _against_tensors(chain.source if chain else input, weight, bias)
        if not reason:
            shape = chain.shapes[-1] if chain else input.shape
            if len(shape) == 3 and not chain:
                batch = self.conv2d(input[None], weight, bias, padding=1)
                self.flush()
                return None if batch is None else batch[0]
            fits = len(shape) == 4 and 0 not in shape and shape[1] == weight.shape[1]
            if not (fits and (bias is None or (bias.shape == weight.shape[:1] and bias.is_contiguous()))):
                reason = f"its input of shape {tuple(shape)}, or its bias, is empty or does not fit"
        if reason:
            self.listener.left(weight, reason)
            return None
        if not chain:
            # TorchScript and NumPy write unseen. Memory that NumPy shares cannot be resized.
            exposed = self.scripted or not input.untyped_storage().resizable()
            chain = self.chain = Chain(input.clone() if exposed else input, self.reduced, self.listener)
        return chain.extend(Conv(weight, bias))

    def batch_norm(
        self,
        input: Any,
        running_mean: Any,
        running_var: Any,
        weight: Any = None,
        bias: Any = None,
        training: bool = False,
        momentum: Any = 0.1,
        eps: float = 1e-5,
    ) -> Tensor | None:
        chain, vectors = self._ending_in(input), (running_mean, running_var, weight, bias)
        if not chain or training or running_mean is None or running_var is None or not eps > 0:
            return None
        fits = all(vector is None or vector.shape == chain.shapes[-1][1:2] for vector in vectors)
        if not fits or _against_tensors(chain.source, *vectors):
            return None
        return self._extend(input, BatchNorm(*vectors, eps))

    def relu(self, input: Any, inplace: bool = False) -> Tensor | None:
        return self.leaky_relu(input, 0.0, inplace)

    def leaky_relu(self, input: Any, negative_slope: Any = 0.01, inplace: bool = False) -> Tensor | None:
        if not isinstance(negative_slope, int | float):
            return None
        return self._extend(input, Activation(float(negative_slope)), input if inplace else None)

    def dropout(self, input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor | None:
        return input if not training and 0 <= p <= 1 and self._ending_in(input) else None

    def mul(self, input: Any, other: Any, *, inplace: bool = False) -> Tensor | None:
        if not isinstance(other, int | float):
            return None
        return self._extend(input, Scale(other), input if inplace else None)

    def add(self, input: Any, other: Any, *more: Any, inplace: bool = False, subtracts: bool = False) -> Tensor | None:
        earlier, latest = (input, other) if subtracts or self._ending_in(other) else (other, input)
        chain = self._ending_in(latest)
        if more or not chain or (inplace and not isinstance(input, Deferred)):
            return None
        origin = chain.position(earlier)
        if origin is None or earlier is latest or not isinstance(chain.steps[origin], Conv):
            return None
        if not chain.ends_like(origin) or (earlier is chain.source and _against_tensors(earlier)):
            return None
        reach = sum(isinstance(step, Conv) for step in chain.steps[origin:])
        return self._extend(latest, Shortcut(origin, reach, subtracts), input if inplace else None)


# Any other, such as `alpha` or `out`, leaves the call to torch.
_KEYWORDS = {
    *("input", "other", "weight", "bias", "stride", "padding", "dilation", "groups"),
    *("training", "momentum", "eps", "negative_slope", "inplace", "p"),
}
_HANDLERS: dict[Any, Callable[..., Tensor | None]] = {
    F.conv2d: Fusion.conv2d,
    F.batch_norm: Fusion.batch_norm,
    **dict.fromkeys([F.relu, torch.relu, Tensor.relu], Fusion.relu),
    **dict.fromkeys([torch.relu_, Tensor.relu_], functools.partial(Fusion.relu, inplace=True)),
    F.leaky_relu: Fusion.leaky_relu,
    F.leaky_relu_: functools.partial(Fusion.leaky_relu, inplace=True),
    **dict.fromkeys([F.dropout, F.dropout2d], Fusion.dropout),
    **dict.fromkeys([torch.mul, Tensor.mul], Fusion.mul),
    Tensor.mul_: functools.partial(Fusion.mul, inplace=True),
    **dict.fromkeys([torch.add, Tensor.add], Fusion.add),
    Tensor.add_: functools.partial(Fusion.add, inplace=True),
    **dict.fromkeys([torch.sub, Tensor.sub], functools.partial(Fusion.add, subtracts=True)),
}
