"""The operations that one layer of the kernel can hold. Each can `fold` itself into a layer, or `run` in torch."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from bpnp_cuda.ops.conv_stack_twin import Layer


@dataclass(eq=False)
class Conv:
    weight: Tensor
    bias: Tensor | None

    def run(self, h: Tensor) -> Tensor:
        return F.conv2d(h, self.weight, self.bias, padding=1)


@dataclass(eq=False)
class BatchNorm:
    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    epsilon: float

    def run(self, h: Tensor) -> Tensor:
        return F.batch_norm(h, self.mean, self.variance, self.weight, self.bias, eps=self.epsilon)

    def fold(self, layer: Layer) -> Layer:
        scale = (self.variance + self.epsilon).rsqrt_()
        if self.weight is not None:
            scale *= self.weight
        bias = (-self.mean if layer.bias is None else layer.bias - self.mean).mul_(scale)
        if self.bias is not None:
            bias += self.bias
        return layer._replace(scale=scale if layer.scale is None else scale * layer.scale, bias=bias)


@dataclass(eq=False)
class Scale:
    factor: float

    def run(self, h: Tensor) -> Tensor:
        return h * self.factor

    def fold(self, layer: Layer) -> Layer:
        scale = layer.weight.new_ones(len(layer.weight)) if layer.scale is None else layer.scale
        return layer._replace(scale=scale * self.factor, bias=None if layer.bias is None else layer.bias * self.factor)


@dataclass(eq=False)
class Shortcut:
    """`earlier + h`, or `earlier - h`, where `earlier` is the input of a convolution."""

    origin: int  # that convolution's position among the steps
    reach: int  # how many layers back it is, counting this one as 1
    subtracts: bool

    def run(self, h: Tensor, earlier: Tensor) -> Tensor:
        return torch.add(earlier, h, alpha=-1 if self.subtracts else 1)

    def fold(self, layer: Layer) -> Layer:
        return (Scale(-1).fold(layer) if self.subtracts else layer)._replace(shortcut=self.reach)


@dataclass(eq=False)
class Activation:
    slope: float

    def run(self, h: Tensor) -> Tensor:
        return F.leaky_relu(h, self.slope) if self.slope else F.relu(h)

    def fold(self, layer: Layer) -> Layer:
        return layer._replace(slope=self.slope)


Step = Conv | BatchNorm | Scale | Shortcut | Activation


def may_follow(step: Step, before: Step) -> bool:
    """A layer is a convolution, then any scalings, then one shortcut, then one activation."""
    if isinstance(step, Conv) or isinstance(before, Conv | BatchNorm | Scale):
        return True
    return isinstance(before, Shortcut) and isinstance(step, Activation)
