"""The black and white levels of pictures that may be in any units, and their hot pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

SAMPLES = 8192
TAIL = 0.02
WIDENING = 1.3
_GOLDEN = (5**0.5 - 1) / 2


def robust_range(y: Tensor) -> tuple[Tensor, Tensor]:
    """The float64 (low, high) of each of y (N, C, H, W), whatever its brightest and darkest few pixels are."""
    height, width = y.shape[2:]
    count = min(SAMPLES // y.shape[1], height * width)
    # A Fibonacci lattice: even cover that no periodic pattern lines up with.
    index = torch.arange(count, dtype=torch.float64, device=y.device)
    sample = y[:, :, (index * height / count).long(), (index * _GOLDEN % 1 * width).long()].flatten(1).double()
    tail = 1 + int(TAIL * sample.shape[1])
    low, high = sample.topk(tail, largest=False).values[:, -1], sample.topk(tail).values[:, -1]
    # A few points on an exactly flat ground.
    sparse = high == low
    low, high = torch.where(sparse, y.amin((1, 2, 3)), low), torch.where(sparse, y.amax((1, 2, 3)), high)
    extra = (high - low) * ((WIDENING - 1) / 2)
    return low - extra, high + extra


def least_spill(psf: Tensor) -> Tensor:
    """For PSFs (N, C, h, w): the least share of a bright pixel that its brightest neighbour gets, (N, C, 1, 1)."""
    neighbour = _neighbours(F.pad(psf, (1, 1, 1, 1)), torch.maximum)
    bright = psf >= 0.1 * psf.amax((2, 3), keepdim=True)
    return torch.where(bright, neighbour / psf, 1).amin((2, 3), keepdim=True).clamp(0, 1)


def _neighbours(padded: Tensor, pick) -> Tensor:
    sides = pick(padded[..., :-2], padded[..., 2:])
    three = pick(sides, padded[..., 1:-1])
    result = pick(three[..., :-2, :], three[..., 2:, :])
    return pick(result, sides[..., 1:-1, :], out=result)


def without_hot_pixels(y: Tensor, spill: Tensor, noise: Tensor) -> Tensor:
    """y with each pixel that stands out far more sharply than the PSF allows replaced from its neighbours."""
    if min(y.shape[2:]) < 2:
        return y
    padded = F.pad(y, (1, 1, 1, 1), mode="reflect")
    low, high = _neighbours(padded, torch.minimum), _neighbours(padded, torch.maximum)
    del padded
    middle = torch.lerp(low, high, 0.5)
    allowed = high.sub_(low).mul_(2).add_((4 * noise).clamp_min(0.02).view(-1, 1, 1, 1))
    hot = torch.sub(y, middle, out=low).abs_().mul_(spill) > allowed
    return torch.where(hot, middle, y, out=middle)
