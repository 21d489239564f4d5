"""deepinv's `Blur` on the back-projection kernel.

Every padding but "circular" is a valid convolution of the padded image, and that is the inside of a circular one
on any grid that is large enough.
"""

import math
from typing import Any

import deepinv
import scipy.fft
import torch
import torch.nn.functional as F
from torch import Tensor

from bpnp_cuda.interop.deepinv.filters import applies, transfer_of
from bpnp_cuda.ops.backproject import apply_filter

_PADDINGS = ("valid", "circular", "constant", "zeros", "replicate", "reflect")


class Blur(deepinv.physics.Blur):
    """`deepinv.physics.Blur`, with each product in one pass of the native kernel, whatever the filter's size.

    Gradients, volumes, other types than float32, and input that is not finite run on deepinv's own code.
    """

    def A(self, x: Tensor, filter: Tensor | None = None, **kwargs: Any) -> Tensor:
        self.update_parameters(filter=filter, **kwargs)
        floor = self._floor(x)
        if floor is None:
            return super().A(x)
        if self.padding == "circular":
            return self._circular(x, blur=1).clamp_(min=floor)
        left, right, top, bottom = margins = self._margins()
        if self.padding != "valid":
            x = F.pad(x, margins, mode="constant" if self.padding == "zeros" else self.padding)
        height, width = x.shape[2:]
        blurred = self._circular(_on_grid(x, 0, 0, height, width), blur=1)
        return blurred[..., top : height - bottom, left : width - right].clamp(min=floor)

    def A_adjoint(self, y: Tensor, filter: Tensor | None = None, **kwargs: Any) -> Tensor:
        self.update_parameters(filter=filter, **kwargs)
        floor = self._floor(y)
        if floor is None:
            return super().A_adjoint(y)
        if self.padding == "circular":
            return self._circular(y, blur=-1).clamp_(min=floor)
        left, right, top, bottom = self._margins()
        height, width = top + y.shape[2] + bottom, left + y.shape[3] + right
        x = self._circular(_on_grid(y, top, left, height, width), blur=-1)[..., :height, :width]
        if self.padding != "valid":
            x = _fold_margins(_fold_margins(x, 2, top, bottom, self.padding), 3, left, right, self.padding)
        return x.clamp(min=floor)

    def _floor(self, x: Tensor) -> float | None:
        """The least that a result can be, or None to leave this input to deepinv.

        Fourier transforms leave rounding errors of either sign in black areas, and Poisson noise refuses any below 0.
        """
        if self.padding not in _PADDINGS or not applies(self.filter, x):
            return None
        if self.filter.shape[2] > x.shape[2] or self.filter.shape[3] > x.shape[3]:
            return None
        ends = torch.stack([*x.aminmax(), *self.filter.aminmax()]).tolist()
        if not math.isfinite(sum(ends)):
            return None
        return 0 if min(ends) >= 0 else -math.inf

    def _margins(self) -> tuple[int, int, int, int]:
        """What a valid convolution takes from the left, right, top and bottom."""
        height, width = self.filter.shape[2:]
        return (width - 1) // 2, width // 2, (height - 1) // 2, height // 2

    def _circular(self, x: Tensor, blur: int) -> Tensor:
        return apply_filter(x, transfer_of(self.filter, (x.shape[2], x.shape[3])), x.new_zeros(len(x)), blur=blur)


def _on_grid(x: Tensor, top: int, left: int, height: int, width: int) -> Tensor:
    """x at (top, left) among zeros, on a quick grid of at least (height, width)."""
    height, width = (scipy.fft.next_fast_len(length, real=True) for length in (height, width))
    padding = left, width - left - x.shape[3], top, height - top - x.shape[2]
    return F.pad(x, padding) if any(padding) else x


def _fold_margins(x: Tensor, axis: int, before: int, after: int, padding: str) -> Tensor:
    """The adjoint of padding one axis. It overwrites x."""
    length = x.shape[axis] - before - after
    first, inside, last = x.split([before, length, after], axis)
    if padding == "reflect":
        inside.narrow(axis, 1, before).add_(first.flip(axis))
        inside.narrow(axis, length - 1 - after, after).add_(last.flip(axis))
    elif padding == "replicate":
        inside.select(axis, 0).add_(first.sum(axis))
        inside.select(axis, -1).add_(last.sum(axis))
    return inside
