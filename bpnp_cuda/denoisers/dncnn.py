"""DnCNN on the fused conv stack kernel."""

import itertools
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bpnp_cuda.denoisers.checkpoints import LAYOUTS, read_checkpoint
from bpnp_cuda.ops.conv_stack import PRECISIONS, conv_stack
from bpnp_cuda.ops.conv_stack_twin import Layer, Wiring
from bpnp_cuda.ops.native import check_images, is_free_to_read, per_image, working_type


class DnCNN(nn.Module):
    """`depth` 3×3 convolutions with a LeakyReLU between each pair, in one native call.

    Args:
        channels, depth, width: of the images, of the stack and of its inner layers.
        slope: the LeakyReLU's; 0 is ReLU.
        skip: 1 gives `x + net(x)`, -1 gives `x - net(x)`, and 0 gives `net(x)`.
        clamp: clamp the input and the output to [0, 1].
        shuffle: work on `pixel_unshuffle(x, shuffle)`.
        blind: if false, the layers see `x / sigma`, padded with its edge, and their output is multiplied by `sigma`.
        precision: `"float32"`, or `"reduced"` to allow 16-bit arithmetic.
    """

    def __init__(
        self,
        channels: int = 3,
        depth: int = 20,
        width: int = 64,
        *,
        slope: float = 0.01,
        skip: int = 1,
        clamp: bool = False,
        shuffle: int = 1,
        blind: bool = True,
        precision: str = "float32",
    ) -> None:
        super().__init__()
        for name, value in {"channels": channels, "depth": depth, "width": width, "shuffle": shuffle}.items():
            if value < 1:
                raise ValueError(f"{name} is {value}; pass 1 or more")
        if skip not in (-1, 0, 1):
            raise ValueError(f"skip is {skip}; pass 1, -1 or 0")
        if precision not in PRECISIONS:
            raise ValueError(f"precision {precision!r} is unknown; use one of {', '.join(PRECISIONS)}")
        self.slope, self.blind, self.precision = slope, blind, precision
        self.wiring = Wiring(skip=skip, shuffle=shuffle, replicate=not blind, clamp=clamp)
        outer = channels * shuffle**2
        widths = [outer, *[width] * (depth - 1), outer]
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in itertools.pairwise(widths))

    @classmethod
    def from_layers(cls, layers: Sequence[tuple[Tensor, Tensor | None]], **options: Any) -> "DnCNN":
        """A frozen network with these weights and biases."""
        with torch.device("meta"), torch.inference_mode(False):  # no time or random numbers go on initial values
            net = cls(len(layers[-1][0]) // options.get("shuffle", 1) ** 2, len(layers), len(layers[0][0]), **options)
            for conv, (weight, bias) in zip(net.convs, layers, strict=True):
                conv.weight = nn.Parameter(weight.clone())
                conv.bias = None if bias is None else nn.Parameter(bias.clone())  # type: ignore[assignment]
        return net.requires_grad_(False).eval()

    @classmethod
    def from_checkpoint(
        cls, path: str | os.PathLike[str], layout: str = "kair-dncnn", precision: str = "float32"
    ) -> "DnCNN":
        """Someone else's DnCNN, frozen, with its batch norms folded in.

        Keys do not tell what a network does with its output, so name its `layout`:
        `"kair-dncnn"`, `"deepinv"`, `"pesquet"` or `"ryu"`.
        """
        layers = read_checkpoint(path, layout)
        known = LAYOUTS[layout]
        return cls.from_layers(layers, slope=known.slope, skip=known.skip, clamp=known.clamp, precision=precision)

    def forward(self, x: Tensor, sigma: float | Tensor | None = None, *, turn: int = 0) -> Tensor:
        """Denoise x (N, C, H, W). `sigma` is a number or one for each image; a blind network ignores it.

        `turn`, from 0 to 7, shows the layers a flip or transpose of x, at no cost.
        """
        check_images(x)
        level = None
        if not self.blind:
            if sigma is None:
                raise ValueError("sigma is None, but this network is not blind; pass the noise level")
            level = per_image(sigma, "sigma", x, working_type(x))
            if is_free_to_read(level) and not min(level.tolist()) > 0:
                raise ValueError(f"sigma is {min(level.tolist())}; pass a noise level above 0")
        *inner, last = self.convs
        layers: list[Any] = [Layer(conv.weight, conv.bias, self.slope) for conv in inner]  # type: ignore[arg-type]
        layers.append(Layer(last.weight, last.bias))  # type: ignore[arg-type]
        return conv_stack(x, layers, self.wiring._replace(turn=turn), level, reduced=self.precision == "reduced")
