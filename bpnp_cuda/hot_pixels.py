"""Finds and fills pixels that stand out far more sharply than the PSF allows. No star does."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def _over_neighbours(padded: Tensor, pick: Callable[..., Tensor]) -> Tensor:
    """The minimum or the maximum of each inner pixel's eight neighbours."""
    sides = pick(padded[..., :-2], padded[..., 2:])
    three = pick(sides, padded[..., 1:-1])
    result = pick(three[..., :-2, :], three[..., 2:, :])
    return pick(result, sides[..., 1:-1, :], out=result)


def least_spill(psf: Tensor) -> Tensor:
    """The least share of a bright pixel that its brightest neighbour gets: (N, C, 1, 1), for PSFs (N, C, h, w)."""
    neighbour = _over_neighbours(F.pad(psf, (1, 1, 1, 1)), torch.maximum)
    bright = psf >= 0.1 * psf.amax((2, 3), keepdim=True)
    return torch.where(bright, neighbour / psf, 1).amin((2, 3), keepdim=True).clamp(0, 1)


def without_hot_pixels(y: Tensor, spill: Tensor, noise: Tensor) -> Tensor:
    """y (N, C, H, W), whose range is about one, with hot and dead pixels set midway between their neighbours.

    A real source spreads its neighbours over at least `spill` times its own height.
    """
    if min(y.shape[2:]) < 2:
        return y
    padded = F.pad(y, (1, 1, 1, 1), mode="reflect")
    low, high = _over_neighbours(padded, torch.minimum), _over_neighbours(padded, torch.maximum)
    middle = torch.lerp(low, high, 0.5)
    allowed = high.sub_(low).mul_(2).add_((4 * noise).clamp_min(0.02).view(-1, 1, 1, 1))
    hot = torch.sub(y, middle, out=low).abs_().mul_(spill) > allowed
    return torch.where(hot, middle, y, out=middle)
