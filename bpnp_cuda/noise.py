"""Estimates the noise of blurred pictures, from a fixed sample of patches, so that its cost does not grow with size.

Blur leaves almost nothing at the highest frequencies, so what is there is noise. JPEG empties those too, but its error
shows as steps between its 8×8 blocks.
"""

import math

import torch
from torch import Tensor

from bpnp_cuda.levels import lattice

PATCHES = 320
BLOCK = 8
ORDER = 3  # of the differences
JPEG_GAIN = 1.0  # from the error at block edges to the noise level that deblurs best
CHANCE_BLOCKINESS = 0.15


def sample_patches(y: Tensor) -> Tensor:
    """(N, C, patches, rows, columns) from y (N, C, H, W). All start on one 8×8 grid."""
    rows, columns = (min(length, BLOCK + ORDER) for length in y.shape[2:])
    grid = y.unfold(2, rows, BLOCK).unfold(3, columns, BLOCK)
    down, across = lattice(PATCHES, grid.shape[2], grid.shape[3], y.device)
    return grid[:, :, down, across]


def _middle(values: Tensor, counts: Tensor) -> Tensor:
    """The median of the values that count, along the last axis, or 0 if none does."""
    ordered = torch.where(counts, values, torch.inf).sort(-1).values
    return ordered.gather(-1, counts.sum(-1, keepdim=True) // 2 % values.shape[-1])[..., 0].nan_to_num(posinf=0)


def _white_variance(patches: Tensor) -> Tensor:
    fine, gain = patches, 1
    for axis in (3, 4):
        order = min(ORDER, patches.shape[axis] - 1)
        fine, gain = fine.diff(order, axis), gain * math.comb(2 * order, order)
    # Flat patches are padding, or clipped: they say nothing of the noise elsewhere.
    variance = _middle(fine.square().mean((3, 4)), patches.amax((3, 4)) > patches.amin((3, 4)))
    return 1.07 * variance / gain  # the median of a patch's energy is that far below its mean


def _block_variance(patches: Tensor) -> Tensor:
    if min(patches.shape[3:]) < BLOCK + ORDER or patches.shape[2] < 16:
        return patches.new_zeros(patches.shape[:2])
    excess = []
    for lines in (patches, patches.mT):
        energy = lines.diff(ORDER).square().mean(3)  # (N, C, patches, position in the block)
        total = energy.mean(3, keepdim=True)
        # No patch weighs more than a typical one, so that edges and stars do not decide.
        typical = _middle(total[..., 0], total[..., 0] > 0)[..., None, None]
        profile = (energy * (typical / total).nan_to_num(0).clamp_max(1)).mean(2).sort().values
        excess.append(profile[..., -1] - (1 + CHANCE_BLOCKINESS) * profile[..., 2])
    # A step between two errors has twice their variance, and a third difference doubles its height.
    return torch.minimum(*excess).clamp_min(0) * (JPEG_GAIN**2 / 8)


def estimate_noise(patches: Tensor) -> Tensor:
    """A deviation for each image, (N,), from `sample_patches` scaled to a range of about one."""
    if patches.shape[1] > 1:
        # Noise that the channels share, as in a JPEG, is strongest along their sum.
        patches = torch.cat([patches, patches.sum(1, keepdim=True) / math.sqrt(patches.shape[1])], 1)
    return (_white_variance(patches) + _block_variance(patches)).amax(1).sqrt()
