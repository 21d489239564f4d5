"""The black and white levels of pictures that may be in any units."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

SAMPLES = 8192
TAIL = 0.02  # this share of the pixels may be as bright or as dark as it likes
WIDENING = 1.3  # blur and the tails both narrow the range
GROUND_SPAN, SPARSE_SPAN = 8, 600  # in deviations of the noise, which alone spans five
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
    count = sample.shape[1]
    darkest, brightest = (sample.topk(1 + count // 4, largest=largest).values for largest in (False, True))
    low, high = darkest[:, int(TAIL * count)], brightest[:, int(TAIL * count)]
    # Sources on a noiseless ground: there the tails are the picture, and the middle half is rounding error.
    sparse = (brightest[:, -1] - darkest[:, -1] <= 1e-6 * bounds.broad_range) & (high - low <= 0.1 * bounds.broad_range)
    low, high = torch.where(sparse, bounds.least, low), torch.where(sparse, bounds.greatest, high)
    return low - (high - low) * ((WIDENING - 1) / 2), (high - low) * WIDENING


def widened_if_sparse(span: Tensor, noise: Tensor, bounds: Extremes) -> Tensor:
    """A range that is little more than the noise is the ground's alone. This takes in the sources that stand on it."""
    sparseness = (2 - span / (GROUND_SPAN * noise)).nan_to_num(0).clamp(0, 1)
    return torch.maximum(span, sparseness * torch.minimum(bounds.broad_range, SPARSE_SPAN * noise))
