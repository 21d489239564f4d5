"""The black and white levels of pictures that may be in any units."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

SAMPLES = 8192
TAIL = 0.02  # this share of the pixels may be as bright or as dark as it likes
WIDENING = 1.3  # blur and the tails both narrow the range
BLOCK = 1 << 22  # pixels widened at a time


def exact_type(y: Tensor) -> torch.dtype:
    """A float type that holds y's values, so that an offset can be taken out before float32 loses what is on it."""
    return torch.float32 if y.dtype == torch.float32 or y.element_size() <= 2 else torch.float64


def lattice(count: int, height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The rows and columns of up to `count` points that cover a grid evenly and line up with no periodic pattern."""
    if count >= height * width:
        index = torch.arange(height * width, device=device)
        return index // width, index % width
    index = torch.arange(count, dtype=torch.float64, device=device) + 0.5
    return (index * (height / count)).long(), (index * ((5**0.5 - 1) / 2) % 1 * width).long()


class Extremes(NamedTuple):
    """Of each picture, in float64. They are NaN if a pixel is."""

    least: Tensor
    greatest: Tensor
    broad_range: Tensor  # without features of a single pixel


def _bounds(y: Tensor, reduce: Callable[..., Tensor], retreat: Callable[..., Tensor]) -> tuple[Tensor, Tensor]:
    """The extreme of each picture, and the extreme that two adjacent rows or columns both reach."""
    blocks = (block.to(exact_type(y)) for block in y.split(max(1, BLOCK // y[:, :, 0].numel()), 2))
    rows, columns = zip(*((reduce(block, 3), reduce(block, 2)) for block in blocks), strict=True)
    profiles = torch.cat(rows, 2), reduce(torch.stack(columns), 0)
    pairs = torch.cat([retreat(profile, profile.roll(1, 2)) for profile in profiles], 2)
    return reduce(profiles[0], (1, 2)).double(), reduce(pairs, (1, 2)).double()


def extremes(y: Tensor) -> Extremes:
    least, broad_least = _bounds(y, torch.amin, torch.maximum)
    greatest, broad_greatest = _bounds(y, torch.amax, torch.minimum)
    return Extremes(least, greatest, broad_greatest - broad_least)


def robust_range(y: Tensor, bounds: Extremes) -> tuple[Tensor, Tensor]:
    """The float64 black level and range of each of y (N, C, H, W). The range is zero only for a flat picture."""
    rows, columns = lattice(SAMPLES // y.shape[1], y.shape[2], y.shape[3], y.device)
    sample = y[:, :, rows, columns].flatten(1).double()
    tail = 1 + int(TAIL * sample.shape[1])
    low, high = sample.topk(tail, largest=False).values[:, -1], sample.topk(tail).values[:, -1]
    # A few sources on a noiseless ground: there the tails are the picture, and the rest is rounding error.
    sparse = high - low <= 1e-6 * bounds.broad_range
    low, high = torch.where(sparse, bounds.least, low), torch.where(sparse, bounds.greatest, high)
    return low - (high - low) * ((WIDENING - 1) / 2), (high - low) * WIDENING
