"""What the kernels compute exactly as torch does. Each check gives the reason against, or None."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from bpnp_cuda.ops.native import runs_natively

LEAST_WORK = 2**18
"""Pixels times a mean layer's pairs of channels. With less, watching a layer costs more than the kernel saves."""


def against_context() -> str | None:
    """Whether something is recording or rewriting torch's operations, and so needs the usual ones."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return "it is being compiled or traced"
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "torch.func or forward-mode differentiation is at work"
    if not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
        return "it is inside an autograd.Function"
    return None


def against_tensors(x: Any, *others: Any, kernel: str = "") -> str | None:
    """Whether a native kernel can take these tensors now. Those after `x` may be None."""
    if reason := against_context():
        return reason
    tensors = [x, *(tensor for tensor in others if tensor is not None)]
    for tensor in tensors:
        if type(tensor) not in (Tensor, nn.Parameter) or tensor.layout != torch.strided or tensor.is_nested:
            return f"it is given a {type(tensor).__name__} that is not a plain dense tensor"
    if not runs_natively(*tensors, kernel=kernel):
        return "it records gradients, or is float64, or has no native backend"
    for tensor in tensors:
        if tensor.dtype != torch.float32 or tensor.device != x.device or tensor.is_neg():
            return f"it is given {tensor.dtype} on {tensor.device}, not float32 on one device"
    return "autocast is on" if torch.is_autocast_enabled(x.device.type) else None


def _is_one(option: Any) -> bool:
    values = option if isinstance(option, tuple | list) else [option]
    return len(values) in (1, 2) and all(type(value) is int and value == 1 for value in values)


def against_convolution(shape: tuple[int, ...], stride: Any, padding: Any, dilation: Any, groups: Any) -> str | None:
    """Whether this is a convolution that the kernel does. `shape` is its weight's."""
    if shape[2:] != (3, 3) or 0 in shape:
        return f"its weight has shape {tuple(shape)}, not (out, in, 3, 3)"
    for name, option in ("stride", stride), ("dilation", dilation), ("groups", groups):
        if not _is_one(option):
            return f"{name} is {option}, not 1"
    return None if _is_one(padding) or padding == "same" else "its padding is not one pixel of zeros"


def against_layer(conv: nn.Module) -> str | None:
    """The same, for one of torch's convolution modules."""
    if not isinstance(conv, nn.Conv2d):
        return f"it is a {type(conv).__name__}, not a Conv2d"
    padding = conv.padding if conv.padding_mode == "zeros" else 0
    shape = (conv.out_channels, conv.in_channels // conv.groups or 1, *conv.kernel_size)  # a lazy one has 0 inputs
    return against_convolution(shape, conv.stride, padding, conv.dilation, conv.groups)


def is_hand_made(weight: Tensor) -> bool:
    """Whether these filters have only a few values, as those that count a mask's pixels do."""
    taps = weight[0].flatten()[:64].tolist()
    return 2 * len(set(taps)) < len(taps)


def _channel_pairs(part: nn.Module) -> list[int]:
    """Outputs times inputs, for each of the part's own 3×3 filter banks."""
    if isinstance(part, nn.modules.conv._ConvNd):
        return [] if against_layer(part) else [part.out_channels * (part.in_channels or part.out_channels)]
    tensors = (*part.parameters(recurse=False), *part.buffers(recurse=False))
    return [t.numel() // 9 for t in tensors if not nn.parameter.is_lazy(t) and t.shape[2:] == (3, 3)]


class Survey(NamedTuple):
    """What a module held when it was accelerated."""

    pairs: float  # of channels, in a mean fusable layer; 0 with none
    scripted: bool  # whether any part is TorchScript

    def is_too_small(self, x: Any) -> bool:
        """Whether this input is better not watched. One that has earned a warning is watched, and so gets it."""
        if type(x) is not Tensor or x.ndim != 4 or x.is_nested or not x.is_cpu:
            return False
        pixels = x.numel() // (min(x.shape[1:]) or 1)  # wherever the channels are
        return pixels * self.pairs < LEAST_WORK and x.dtype == torch.float32 and not torch.is_grad_enabled()


def survey(module: nn.Module) -> Survey:
    parts = list(module.modules())
    pairs = [count for part in parts for count in _channel_pairs(part)]
    return Survey(sum(pairs) / (len(pairs) or 1), any(isinstance(part, torch.jit.ScriptModule) for part in parts))
