"""What the kernels compute exactly as torch does. Each check gives the reason against, or None."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from bpnp_cuda.ops.native import runs_natively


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


def _has_filters(part: nn.Module) -> bool:
    if isinstance(part, nn.modules.conv._ConvNd):
        return not against_layer(part)
    tensors = (*part.parameters(recurse=False), *part.buffers(recurse=False))
    return any(not nn.parameter.is_lazy(tensor) and tensor.shape[2:] == (3, 3) for tensor in tensors)


def may_fuse(module: nn.Module) -> bool:
    """Whether to watch this module's calls at all. Only speed depends on the answer."""
    return any(map(_has_filters, module.modules()))
