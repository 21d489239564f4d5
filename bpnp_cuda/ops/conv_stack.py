"""The conv stack kernel: its torch op, and the choice between that and the twin."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from bpnp_cuda.ops import conv_stack_twin as twin
from bpnp_cuda.ops.conv_stack_twin import Layer, Wiring
from bpnp_cuda.ops.cores import Core
from bpnp_cuda.ops.native import LIBRARY, address, check_images, core_of, runs_natively, working_type

PRECISIONS = ("float32", "reduced")
ARITHMETICS = ("float32", "tf32", "reduced")  # Precision in csrc/common/conv_stack.h

LIBRARY.define(
    "conv_stack(Tensor x, Tensor? level, Tensor[] weights, Tensor?[] biases, float[] slopes, Tensor?[] scales,"
    " int[] shortcuts, int skip, int shuffle, bool replicate, bool clamp, int turn, bool reduced) -> Tensor"
)

_packed = WeakIdKeyDictionary()


def _packed_buffer(weight: Tensor, core: Core) -> Tensor:
    """Where the core keeps its own form of a weight, for as long as that lives. The core notices changes itself."""
    key = (core, weight.shape, weight.device)
    held = _packed.get(weight)
    if held is None or held[0] != key:
        size = core.kernels.packed_size(weight.shape[1], weight.shape[0])
        held = _packed[weight] = key, torch.zeros(size, dtype=torch.float32, device=weight.device)
    return held[1]


def _output_channels(x: Tensor, weights: Sequence[Tensor], shortcuts: Sequence[int], wiring: Wiring) -> int:
    """Checks that the layers fit each other and x."""
    check_images(x)
    if not weights or wiring.shuffle < 1 or wiring.skip not in (-1, 0, 1) or wiring.turn not in range(8):
        raise ValueError(f"{len(weights)} layers with {wiring} are no conv stack")
    area = wiring.shuffle**2
    widths = [x.shape[1] * area]
    for index, (weight, shortcut) in enumerate(zip(weights, shortcuts, strict=True)):
        shape = weight.shape
        if shape[1:] != (widths[-1], 3, 3) or shape[0] == 0:
            raise ValueError(
                f"layer {index} has weights of shape {tuple(shape)} and gets {widths[-1]} channels from x of shape "
                f"{tuple(x.shape)}; pass (N, C, H, W) images with the channels that the network was made for"
            )
        if shortcut and not (0 < shortcut <= len(widths) and widths[-shortcut] == shape[0]):
            raise ValueError(
                f"layer {index} has shortcut={shortcut}, but nothing that far back has {shape[0]} channels"
            )
        widths.append(shape[0])
    if widths[-1] % area or (wiring.skip and widths[-1] != widths[0]):
        raise ValueError(f"the last layer's {widths[-1]} channels do not fit x of shape {tuple(x.shape)} with {wiring}")
    return widths[-1] // area


@torch.library.register_fake("bpnp::conv_stack", lib=LIBRARY)
def _new_output(
    x: Tensor,
    level: Tensor | None,
    weights: list[Tensor],
    biases: list[Tensor | None],
    slopes: list[float],
    scales: list[Tensor | None],
    shortcuts: list[int],
    *options: int,
) -> Tensor:
    wiring = Wiring._make(options[:-1])
    return x.new_empty((x.shape[0], _output_channels(x, weights, shortcuts, wiring), *x.shape[2:]))


def tf32_is_allowed() -> bool:
    """Torch's switch for convolutions. From 2.9 on, reading the old one is an error once the new one has been set."""
    cudnn = torch.backends.cudnn
    return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32


def launch(x: Tensor, layers: Sequence[Layer], wiring: Wiring, level: Tensor | None, arithmetic: str) -> Tensor:
    """The native kernel itself, with nothing coarser than `arithmetic`, which is one of ARITHMETICS."""
    core, weights = core_of(x), [layer.weight for layer in layers]
    channels = _output_channels(x, weights, [layer.shortcut for layer in layers], wiring)
    out = x.new_empty((x.shape[0], channels, *x.shape[2:]))
    # These lists keep the buffers alive until the kernel returns.
    packed = [_packed_buffer(weight, core) if core.keeps_packed_weights else None for weight in weights]
    weights = [weight.contiguous() for weight in weights]
    described = []
    for weight, buffer, (_, bias, slope, scale, shortcut) in zip(weights, packed, layers, strict=True):
        outputs, inputs, _, _ = shape = weight.shape
        pointers = address(weight, "weight", shape, x), 0 if buffer is None else buffer.data_ptr()
        vectors = address(bias, "bias", (outputs,), x), address(scale, "scale", (outputs,), x)
        described.append((inputs, outputs, *pointers, *vectors, slope, shortcut))
    arrays = x.data_ptr(), x.stride(), address(out, "x", out.shape, x), address(level, "level", (len(x),), x)
    job = core.module.ConvStackJob(x.shape, *arrays, described, *wiring, ARITHMETICS.index(arithmetic))
    core.run("conv_stack", job, x)
    return out


def _conv_stack(
    x: Tensor,
    level: Tensor | None,
    weights: list[Tensor],
    biases: list[Tensor | None],
    slopes: list[float],
    scales: list[Tensor | None],
    shortcuts: list[int],
    *options: int,
) -> Tensor:
    layers = [Layer(*fields) for fields in zip(weights, biases, slopes, scales, shortcuts, strict=True)]
    arithmetic = "reduced" if options[-1] else "tf32" if core_of(x).has_tf32 and tf32_is_allowed() else "float32"
    return launch(x, layers, Wiring._make(options[:-1]), level, arithmetic)


LIBRARY.impl("conv_stack", _conv_stack, "CompositeExplicitAutograd")


def _cast(layer: Layer, dtype: torch.dtype) -> Layer:
    if layer.weight.dtype == dtype:
        return layer
    return Layer._make(field.to(dtype) if isinstance(field, Tensor) else field for field in layer)


def conv_stack(
    x: Tensor, layers: Sequence[Layer], wiring: Wiring, level: Tensor | None = None, *, reduced: bool = False
) -> Tensor:
    """`conv_stack_twin.conv_stack`, on a native kernel where one applies. `reduced` allows 16-bit arithmetic."""
    dtype = working_type(x)
    layers = [_cast(layer, dtype) for layer in layers]
    weights, biases, slopes, scales, shortcuts = zip(*layers, strict=True)
    if runs_natively(x, level, *weights, *biases, *scales, kernel="conv_stack"):
        op = torch.ops.bpnp.conv_stack.default
        out = op(x.to(dtype), level, weights, biases, slopes, scales, shortcuts, *wiring, reduced)
    else:
        _output_channels(x, weights, shortcuts, wiring)
        out = twin.conv_stack(x.to(dtype), layers, wiring, level)
    return out.to(x.dtype)
