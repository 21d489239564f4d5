"""Circular blur, the papers' model: the picture wraps around at its edges."""

import math
from typing import Any

import torch
from torch import Tensor

from bpnp_cuda.operators.psf_checks import check_fit, psf_planes
from bpnp_cuda.ops.backproject import Spectrum, Transfer, apply_filter, back_project
from bpnp_cuda.ops.native import check_images, is_free_to_read, per_image, working_type


class CircularBlur:
    """H for PSFs (N or 1, C or 1, h, w) on images of `size`. It keeps the transfer function."""

    def __init__(self, psf: Tensor, size: tuple[int, int]) -> None:
        self.transfer = Transfer(psf, size)

    def forward(self, x: Tensor) -> Tensor:
        return apply_filter(x, self.transfer, x.new_zeros(len(x)), blur=1)

    def adjoint(self, y: Tensor) -> Tensor:
        return apply_filter(y, self.transfer, y.new_zeros(len(y)), blur=-1)

    def observe(self, y: Tensor) -> "CircularData":
        return CircularData(self.transfer, y)

    def crop(self, x: Tensor) -> Tensor:
        """The part of a solver's estimate that was observed: all of it."""
        return x


class CircularData:
    """The data term of `y = Hx + noise`, for callers that have checked their arguments."""

    def __init__(self, transfer: Transfer, y: Tensor) -> None:
        self.transfer, self.observed = transfer, Spectrum(y)

    def first_guess(self) -> Tensor:
        return self.observed.planes

    def step(self, x: Tensor, epsilon: Tensor, eta: Tensor) -> tuple[Tensor, Tensor]:
        return back_project(x, self.transfer, self.observed, epsilon.contiguous(), eta.contiguous())


class BackProjection:
    """The data step of plug-and-play deblurring, with circular boundaries.

    Args:
        psf: (h, w), (C, h, w) or (N, 1 or C, h, w), centred at `size // 2`. It is used as given, not normalised.
        y: the blurred images, (N, C, H, W).
    """

    def __init__(self, psf: Any, y: Tensor) -> None:
        check_images(y, "y")
        planes = psf_planes(psf).to(y.device, torch.float32 if y.is_mps else None)
        check_fit(planes, y.shape)
        if not y.isfinite().all():
            raise ValueError(f"y has {int((~y.isfinite()).sum())} NaN or infinite pixels; fill them in first")
        self._data = CircularData(Transfer(planes, (y.shape[2], y.shape[3])), y.clone())

    def step(self, x: Tensor, epsilon: float | Tensor = 0.05, eta: float | Tensor = 1.0) -> tuple[Tensor, Tensor]:
        """`x - eta·Hᵀ(HHᵀ + epsilon·I)⁻¹(Hx - y)`, and `‖Hx - y‖₂` of the `x` passed in, one for each image.

        `epsilon` and `eta` are numbers, or one for each image. `epsilon=0` is the pseudoinverse.
        """
        check_images(x)
        y = self._data.observed.planes
        if x.shape != y.shape or x.device != y.device:
            raise ValueError(f"x is {tuple(x.shape)} on {x.device}; pass it as y is, {tuple(y.shape)} on {y.device}")
        dtype = working_type(x)
        epsilon, eta = _checked(epsilon, "epsilon", 0, x, dtype), _checked(eta, "eta", -math.inf, x, dtype)
        if x.dtype == dtype:
            return self._data.step(x, epsilon, eta)
        x_next, residual = self._data.step(x.to(dtype), epsilon, eta)
        return x_next.to(x.dtype), residual


def _checked(value: float | Tensor, name: str, least: float, x: Tensor, dtype: torch.dtype) -> Tensor:
    values = per_image(value, name, x, dtype)
    numbers = [value] if isinstance(value, int | float) else values.tolist() if is_free_to_read(values) else []
    for number in numbers:
        if not (least <= number and abs(number) < math.inf):
            raise ValueError(f"{name} is {number}; pass a finite number" + (" that is 0 or more" if least == 0 else ""))
    return values
