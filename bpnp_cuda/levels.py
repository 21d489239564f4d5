"""The black and white levels of pictures that may be in any units."""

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


def extremes(y: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest value of each of y (N, C, H, W), in float64. NaN if there is one."""
    blocks = (block.to(exact_type(y)) for block in y.split(max(1, BLOCK // y[:, :, 0].numel()), 2))
    bounds = torch.stack([bound for block in blocks for bound in (block.amin((1, 2, 3)), block.amax((1, 2, 3)))])
    return bounds.amin(0).double(), bounds.amax(0).double()


def robust_range(y: Tensor, least: Tensor, greatest: Tensor) -> tuple[Tensor, Tensor]:
    """The float64 black level and range of each of y (N, C, H, W). The range is zero only for a flat picture."""
    rows, columns = lattice(SAMPLES // y.shape[1], y.shape[2], y.shape[3], y.device)
    sample = y[:, :, rows, columns].flatten(1).double()
    tail = 1 + int(TAIL * sample.shape[1])
    low, high = sample.topk(tail, largest=False).values[:, -1], sample.topk(tail).values[:, -1]
    # A few sources on a noiseless ground: there the tails are the picture, and the rest is rounding error.
    sparse = high - low <= 1e-6 * (greatest - least)
    low, high = torch.where(sparse, least, low), torch.where(sparse, greatest, high)
    return low - (high - low) * ((WIDENING - 1) / 2), (high - low) * WIDENING
