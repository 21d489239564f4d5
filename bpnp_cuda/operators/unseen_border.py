"""Blur as a camera does it: the scene goes on past the frame.

The scene is estimated on a larger canvas, blurred circularly, whose margin was not observed. The data step is then
the circular one with the right values filled into the margin of y: those that leave `(HHᵀ + εI)⁻¹(y - Hx)` zero there.
That is a linear system in the margin's pixels alone. CG solves it, from the last step's answer. The first
step has the furthest to go, and its errors are the ones that ring, so it gets most of the iterations.
"""

import itertools

import scipy.fft
import torch
from torch import Tensor

from bpnp_cuda.ops.backproject import Transfer, apply_filter
from bpnp_cuda.ops.native import is_free_to_read

MOST_CG_ITERATIONS = (32, 12, 8, 6, 4, 3, 2)  # in each step; the last holds for all later ones
CG_TOLERANCE = 0.02  # the error left in the margin, as a share of the variance that the denoiser then removes
LEAST_EPSILON = 1e-4  # below it CG stalls, and what it leaves undone rings across the frame
PRECONDITIONER_SHIFT = 0.02  # it is HHᵀ + (ε + shift)·I; with no shift it overshoots at the margin's edges
SPARE_MARGIN = 2
NEGLIGIBLE_MASS = 1e-4


def reach(psf: Tensor) -> tuple[int, int]:
    """How far from their centre PSFs (..., h, w) carry light, down and across, leaving out negligible tails."""
    radii = []
    for profile in (psf.abs().sum(-1), psf.abs().sum(-2)):
        length = profile.shape[-1]
        distance = (torch.arange(length, device=psf.device) - length // 2).abs()
        rings = profile.new_zeros(*profile.shape[:-1], length // 2 + 1).index_add_(-1, distance, profile)
        inside = rings.cumsum(-1)
        radii.append(int((inside < (1 - NEGLIGIBLE_MASS) * inside[..., -1:]).sum(-1).max()))
    return radii[0], radii[1]


def _bridged(y: Tensor, axis: int, before: int, after: int) -> Tensor:
    """y with a margin that goes smoothly from its last line, around the canvas, to its first."""
    t = torch.linspace(0, 1, before + after + 2, dtype=y.dtype, device=y.device)[1:-1].view(-1, *[1] * (3 - axis))
    bridge = torch.lerp(y.narrow(axis, -1, 1), y.narrow(axis, 0, 1), t * t * (3 - 2 * t))
    return torch.cat([bridge.narrow(axis, after, before), y, bridge.narrow(axis, 0, after)], axis)


class UnseenBorderBlur:
    """H for PSFs (N or 1, C or 1, h, w), from a canvas to the images of `size` in its middle."""

    def __init__(self, psf: Tensor, size: tuple[int, int]) -> None:
        # Even, for networks that work at half resolution, and with no prime factor over 5.
        height, width = (
            2 * scipy.fft.next_fast_len((length + 1) // 2 + radius + SPARE_MARGIN, real=True)
            for length, radius in zip(size, reach(psf), strict=True)
        )
        top, left = (height - size[0]) // 4 * 2, (width - size[1]) // 4 * 2
        self.padding = (top, height - size[0] - top), (left, width - size[1] - left)
        self._frame = (..., slice(top, top + size[0]), slice(left, left + size[1]))
        self.transfer = Transfer(psf, (height, width))
        unseen = torch.ones(height, width, dtype=torch.bool, device=psf.device)
        unseen[self._frame] = False
        self.margin = unseen.flatten().nonzero()[:, 0]

    def observe(self, y: Tensor, noise: Tensor, counted: tuple[slice, slice]) -> "UnseenBorderData":
        """The data term for y, solved as finely as `noise` (N,) asks. Its residual is over the `counted` part."""
        return UnseenBorderData(self, y, noise, counted)

    def crop(self, x: Tensor) -> Tensor:
        """The part of a solver's estimate that was observed."""
        return x[self._frame]


class UnseenBorderData:
    """The data term of `y = crop(Hx) + noise`. It remembers its last guess at the margin."""

    def __init__(self, blur: UnseenBorderBlur, y: Tensor, noise: Tensor, counted: tuple[slice, slice]) -> None:
        self._blur, self._noise, self._counted = blur, noise, (..., *counted)
        self._filled = _bridged(_bridged(y, 3, *blur.padding[1]), 2, *blur.padding[0]).contiguous()
        self._iterations = itertools.chain(MOST_CG_ITERATIONS, itertools.repeat(MOST_CG_ITERATIONS[-1]))

    def first_guess(self) -> Tensor:
        return self._filled.clone()

    def step(self, x: Tensor, epsilon: Tensor, eta: Tensor) -> tuple[Tensor, Tensor]:
        blur, epsilon = self._blur, epsilon.clamp_min(LEAST_EPSILON).contiguous()
        misfit = apply_filter(x, blur.transfer, epsilon, blur=1)
        torch.sub(self._filled, misfit, out=misfit)
        residual = torch.linalg.vector_norm(blur.crop(misfit)[self._counted], dim=3).norm(dim=(1, 2))
        change = self._solve_margin(misfit, epsilon)
        for canvas in (misfit, self._filled):
            self._scatter(canvas, self._gather(canvas) + change)
        correction = apply_filter(misfit, blur.transfer, epsilon, blur=-1, power=-1)
        return torch.addcmul(x, eta.view(-1, 1, 1, 1), correction, out=correction), residual

    def _gather(self, canvas: Tensor) -> Tensor:
        return canvas.flatten(2).gather(2, self._blur.margin.expand(*canvas.shape[:2], -1))

    def _scatter(self, canvas: Tensor, values: Tensor) -> Tensor:
        canvas.flatten(2).scatter_(2, self._blur.margin.expand_as(values), values)
        return canvas

    def _solve_margin(self, misfit: Tensor, epsilon: Tensor) -> Tensor:
        def gram(canvas: Tensor, power: int, epsilon: Tensor = epsilon) -> Tensor:
            return self._gather(apply_filter(canvas, self._blur.transfer, epsilon, power=power))

        def dot(a: Tensor, b: Tensor) -> Tensor:  # float64 hides the order of the sum, which varies with the batch
            return (a * b).sum(2, keepdim=True, dtype=torch.float64)

        def ratio(a: Tensor, b: Tensor) -> Tensor:  # a flat picture gives 0/0
            return torch.where(b > 0, a / b, 0).to(misfit.dtype)

        blank = torch.zeros_like(misfit)
        error = gram(misfit, -1).neg_()
        change, direction = torch.zeros_like(error), torch.zeros_like(error)
        size = error.new_zeros((), dtype=torch.float64)
        enough = (CG_TOLERANCE * error.shape[2] * self._noise.square() / epsilon).view(-1, 1, 1)
        for _ in range(next(self._iterations)):
            preconditioned = gram(self._scatter(blank, error), 1, epsilon + PRECONDITIONER_SHIFT)
            last_size, size = size, dot(error, preconditioned)
            # A plane that is done takes steps of length zero, so the others do not change it.
            size = torch.where(size > enough, size, 0)
            if is_free_to_read(size) and not size.any():
                break
            direction = preconditioned.addcmul_(ratio(size, last_size), direction)
            image = gram(self._scatter(blank, direction), -1)
            length = ratio(size, dot(direction, image))
            change.addcmul_(length, direction)
            error.addcmul_(length, image, value=-1)
        return change
