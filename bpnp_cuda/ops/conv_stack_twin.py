"""What the conv stack computes, in plain torch. The native kernels are tested against this."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Layer(NamedTuple):
    """`leaky_relu(scale * conv3x3(h, weight) + bias + shortcut, slope)`, zero-padded."""

    weight: Tensor  # (out, in, 3, 3)
    bias: Tensor | None = None  # (out,)
    slope: float = 1.0  # 0 is ReLU, 1 is no activation
    scale: Tensor | None = None  # (out,): what is left of a batch norm
    shortcut: int = 0  # n > 0 adds the input of the n-th layer back, counting this one as 1


class Wiring(NamedTuple):
    """What happens on the way into and out of the layers."""

    skip: int = 0  # 0: net(x); 1: x + net(x); -1: x - net(x)
    shuffle: int = 1  # the layers see pixel_unshuffle(x, shuffle); ragged edges are replicated
    replicate: bool = False  # the first layer pads with its edge, not with zeros
    clamp: bool = False  # the input and the output are clamped to [0, 1]
    turn: int = 0  # which of the eight flips and transposes the layers see


def turn(x: Tensor, which: int, *, back: bool = False) -> Tensor:
    """Flip the columns (bit 0), flip the rows (bit 1), then transpose (bit 2); or undo that."""
    axes = [axis for bit, axis in ((1, -1), (2, -2)) if which & bit]
    if which & 4 and back:
        x = x.mT
    if axes:
        x = x.flip(axes)
    return x.mT if which & 4 and not back else x


def conv_stack(x: Tensor, layers: Sequence[Layer], wiring: Wiring, level: Tensor | None) -> Tensor:
    """Run `layers` on x (N, C, H, W). With `level` (N,), `net(x)` is `level * net(x / level)`.

    Each layer computes in the type of its weight.
    """
    x = turn(x.clamp(0, 1) if wiring.clamp else x, wiring.turn)
    height, width = x.shape[-2:]
    h = x if level is None else x / level.view(-1, 1, 1, 1)
    if wiring.shuffle > 1:
        h = F.pad(h, (0, -width % wiring.shuffle, 0, -height % wiring.shuffle), mode="replicate")
        h = F.pixel_unshuffle(h, wiring.shuffle)

    inputs: list[Tensor] = []
    reach = max(1, *(layer.shortcut for layer in layers))
    for index, layer in enumerate(layers):
        inputs = [*inputs, h][-reach:]
        replicate = wiring.replicate and index == 0
        if replicate:
            h = F.pad(h, (1, 1, 1, 1), mode="replicate")
        h = h.to(layer.weight.dtype).contiguous(memory_format=torch.channels_last)
        weight = layer.weight if layer.scale is None else layer.weight * layer.scale.view(-1, 1, 1, 1)
        h = F.conv2d(h, weight, layer.bias, padding=0 if replicate else 1)
        if layer.shortcut:
            h = h + inputs[-layer.shortcut]
        if layer.slope != 1:
            h = F.leaky_relu(h, layer.slope)

    h = F.pixel_shuffle(h.to(x.dtype), wiring.shuffle)[..., :height, :width]
    if level is not None:
        h = h * level.view(-1, 1, 1, 1)
    if wiring.skip:
        h = torch.add(x, h, alpha=wiring.skip)
    return turn(h.clamp(0, 1) if wiring.clamp else h, wiring.turn, back=True).contiguous()
