"""Decides for each call between the native kernels and their twins."""

import contextlib
import functools
import os
import threading
import warnings
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.autograd import forward_ad

from bpnp_cuda.ops.cores import Core, find_cpu_cores, find_cuda_core

BACKENDS = ("native", "torch")
LIBRARY = torch.library.Library("bpnp", "DEF")


def _from_environment(variable: str, choices: tuple[str, ...], default: str) -> str:
    value = os.environ.get(variable) or default
    if choices and value not in choices:
        raise ValueError(f"{variable}={value!r} is not available here; unset it, or use one of {', '.join(choices)}")
    return value


CPU_CORES = find_cpu_cores()  # the fastest comes last
CUDA_CORE = find_cuda_core()

cores: dict[str, Core] = {}
"""The core that serves each type of device."""
if CPU_CORES:
    cores["cpu"] = CPU_CORES[_from_environment("BPNP_ISA", tuple(CPU_CORES), list(CPU_CORES)[-1])]
if CUDA_CORE and torch.version.cuda:  # ROCm's tensors are called "cuda" too
    cores["cuda"] = CUDA_CORE


class _Choice(threading.local):
    backend = _from_environment("BPNP_BACKEND", BACKENDS, "native")


_choice = _Choice()


@contextlib.contextmanager
def backend(name: str) -> Iterator[None]:
    """Within this block and this thread, run on the `"native"` kernels or on their pure-`"torch"` twins."""
    if name not in BACKENDS:
        raise ValueError(f"backend {name!r} is unknown; use one of {', '.join(BACKENDS)}")
    before, _choice.backend = _choice.backend, name
    try:
        yield
    finally:
        _choice.backend = before


@contextlib.contextmanager
def serving(core: Core, device: torch.device) -> Iterator[None]:
    """For checks: within this block, and in every thread, `core` serves this type of device."""
    before = cores.copy()
    cores[device.type] = core
    try:
        yield
    finally:
        del cores[device.type]
        cores.update(before)


def current_backend() -> str:
    return _choice.backend


@functools.cache
def warn_of_twins(reason: str) -> None:
    """Warns once for each reason."""
    warnings.warn(f"bpnp_cuda is using its slower pure-torch twins, because {reason}", RuntimeWarning, stacklevel=4)


def _objection(kind: str, kernel: str, device: torch.device) -> str:
    return cores[kind].objection(kernel, device)


# What `torch.compiler.assume_constant_result` does, without the second that importing the compiler takes.
_objection._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _transforming() -> bool:
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def _is_transformed(tensor: Tensor) -> bool:
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor) or forward_ad.unpack_dual(tensor).tangent is not None


def runs_natively(x: Tensor, *others: Tensor | None, kernel: str = "") -> bool:
    """Whether an op on these tensors goes to a native kernel. If it cannot, the user hears why, once.

    `kernel` is its name in `self_check.CHECKS`. With none, all of them must have passed on a GPU.
    """
    if _choice.backend == "torch":
        return False
    kind = "cpu" if x.is_cpu else x.device.type
    if kind not in cores:
        reason = f"this build has no kernels for {kind} tensors (see `bpnp info`)"
    elif x.dtype == torch.float64:
        reason = "the kernels are float32 and the input is float64"
    elif torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (x, *others)):
        reason = "gradients are being recorded; use torch.no_grad() if they are not needed"
    elif _transforming() and any(t is not None and _is_transformed(t) for t in (x, *others)):
        reason = "torch.func or forward-mode differentiation is at work"
    else:
        reason = _objection(kind, kernel, x.device)
    if reason and not torch.compiler.is_compiling():
        warn_of_twins(reason)
    return not reason


def needs_no_dispatch(*tensors: Tensor) -> bool:
    """Whether these are plain tensors and nothing is watching torch, so that an op's function can stand for it."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
        or torch._C._autograd._profiler_enabled()
        or _transforming()
    ):
        return False
    for tensor in tensors:  # noqa: SIM110  # all() takes twice as long
        if type(tensor) is not Tensor or tensor.is_neg():
            return False
    return True


def is_capturing(x: Tensor) -> bool:
    kind = x.device.type
    return kind in cores and not torch.compiler.is_compiling() and cores[kind].is_capturing(x.device)


@functools.cache
def private_stream(index: int) -> torch.cuda.Stream:
    """A stream on this GPU that nothing else uses. Torch's own come from a small pool, and are handed out again."""
    with torch.cuda.device(index):
        return torch.cuda.ExternalStream(cores["cuda"].module.new_stream(index), index)


def is_free_to_read(tensor: Tensor) -> bool:
    """Whether looking at its values neither stalls a GPU nor spoils a trace."""
    return tensor.is_cpu and not torch.compiler.is_compiling() and not torch._C._len_torch_dispatch_stack()


def core_of(x: Tensor) -> Core:
    return cores["cpu" if x.is_cpu else x.device.type]  # making that name takes half a microsecond


def address(tensor: Tensor | None, name: str, shape: tuple[int, ...], like: Tensor) -> int:
    """The pointer that a kernel may follow: every tensor but the input passes through here. None is null."""
    if tensor is None:
        return 0
    if (
        tensor.shape != shape
        or tensor.dtype != torch.float32
        or tensor.device != like.device
        or not tensor.is_contiguous()
    ):
        raise ValueError(
            f"{name} is {tensor.dtype} {tuple(tensor.shape)} on {tensor.device}; "
            f"it must be contiguous torch.float32 {tuple(shape)} on {like.device}"
        )
    return tensor.data_ptr()


def check_images(x: object, name: str = "x") -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} is a {type(x).__name__}; pass a torch tensor of shape (N, C, H, W)")
    if x.ndim != 4 or x.numel() == 0 or not x.is_floating_point():
        raise ValueError(
            f"{name} is {x.dtype} {tuple(x.shape)}; pass a floating-point (N, C, H, W) tensor that is not empty"
        )


def per_image(value: float | Tensor, name: str, like: Tensor, dtype: torch.dtype) -> Tensor:
    """A number, or one for each image, as a contiguous (N,) tensor beside `like`."""
    if isinstance(value, int | float):
        return torch.full((like.shape[0],), value, dtype=dtype, device=like.device)
    values = torch.as_tensor(value, dtype=dtype, device=like.device)
    if values.numel() not in (1, len(like)):
        raise ValueError(
            f"{name} has shape {tuple(values.shape)}; pass one number, or one for each of the {len(like)} images"
        )
    return values.reshape(-1).expand(len(like)).contiguous()


def working_type(x: Tensor) -> torch.dtype:
    """16-bit tensors are widened on the way in."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32
