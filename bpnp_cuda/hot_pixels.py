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


def _over_square(y: Tensor, pick: Callable[..., Tensor]) -> Tensor:
    """The minimum or the maximum of the 3×3 square around each pixel."""
    padded = F.pad(y, (1, 1, 1, 1), mode="replicate")
    three = pick(pick(padded[..., :-2], padded[..., 2:]), padded[..., 1:-1])
    return pick(pick(three[..., :-2, :], three[..., 2:, :]), three[..., 1:-1, :])


def least_spill(psf: Tensor) -> Tensor:
    """The least share of a PSF's bright pixel that a neighbour gets, and that a 3×3 square does: (2, N, C, 1, 1)."""
    padded = F.pad(psf, (1, 1, 1, 1))
    opened = _over_square(_over_square(padded, torch.minimum), torch.maximum)[..., 1:-1, 1:-1]
    shares = torch.stack([_over_neighbours(padded, torch.maximum), opened]) / psf
    return torch.where(psf >= 0.1 * psf.amax((2, 3), keepdim=True), shares, 1).amin((3, 4), keepdim=True).clamp(0, 1)


def without_hot_pixels(y: Tensor, spill: Tensor, noise: Tensor) -> Tensor:
    """y (N, C, H, W), whose white is about one, with hot and dead pixels filled from their neighbours."""
    if min(y.shape[2:]) < 2:
        return y
    chance = (4 * noise).clamp_min(0.02).view(-1, 1, 1, 1)
    return _without_clusters(_without_singles(y, spill[0], chance), spill[1], chance)


def _without_singles(y: Tensor, spill: Tensor, chance: Tensor) -> Tensor:
    """A real source spreads its neighbours over at least `spill` times its own height."""
    padded = F.pad(y, (1, 1, 1, 1), mode="reflect")
    low, high = _over_neighbours(padded, torch.minimum), _over_neighbours(padded, torch.maximum)
    middle = torch.lerp(low, high, 0.5)
    allowed = high.sub_(low).mul_(2).add_(chance)
    hot = torch.sub(y, middle, out=low).abs_().mul_(spill) > allowed
    return torch.where(hot, middle, y, out=middle)


def _without_clusters(y: Tensor, spill: Tensor, chance: Tensor) -> Tensor:
    """Specks and tracks under three pixels wide. Only above white: a box blur makes thin ridges of its own."""
    eroded = _over_square(y, torch.minimum)
    opened = _over_square(eroded, torch.maximum)
    allowed = (opened - _over_square(eroded, torch.minimum)).mul_(2).add_(chance)
    hot = (torch.sub(y, opened, out=eroded).mul_(spill) > allowed) & (y > 1)
    return torch.where(hot, opened, y, out=opened)
