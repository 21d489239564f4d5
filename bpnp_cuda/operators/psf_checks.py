"""What a PSF must be, wherever one is passed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bpnp_cuda.arrays import as_tensor


def psf_planes(psf: Any) -> Tensor:
    """A float64 copy of a PSF, as (N or 1, C or 1, h, w)."""
    planes = as_tensor(psf, "psf").to(torch.float64, copy=True)
    if planes.ndim not in (2, 3, 4) or planes.numel() == 0:
        raise ValueError(
            f"psf has shape {tuple(planes.shape)}; pass (h, w), or (C, h, w) with one for each channel, "
            "or (N, 1 or C, h, w) with one for each image"
        )
    if not planes.isfinite().all():
        raise ValueError(f"psf has {int((~planes.isfinite()).sum())} NaN or infinite values; replace them with 0")
    if not planes.flatten(-2).any(-1).all():
        raise ValueError("psf is all zero; pass the picture of a point of light, such as bpnp_cuda.psf.gaussian(1.5)")
    return planes[(None,) * (4 - planes.ndim)]


def check_fit(psf: Tensor, shape: Sequence[int]) -> None:
    """Checks (N or 1, C or 1, h, w) PSFs against images of `shape` (N, C, H, W)."""
    images, channels, height, width = shape
    if psf.shape[2] > height or psf.shape[3] > width:
        raise ValueError(
            f"psf is {psf.shape[2]}×{psf.shape[3]}, larger than the image, which was read as {height}×{width} with "
            f"{channels} channel(s); crop the PSF, or check the order of the image's axes"
        )
    if psf.shape[0] not in (1, images) or psf.shape[1] not in (1, channels):
        raise ValueError(
            f"psf was read as {psf.shape[0]} image(s) × {psf.shape[1]} channel(s), not {images} × {channels}; "
            "pass (h, w), or (C, h, w) with one for each channel, or (N, 1 or C, h, w) with one for each image"
        )
