"""Checks the options of `deblur`. Each error names the argument, the value and the fix."""

import math
from typing import Any

import torch
from torch import Tensor

from bpnp_cuda.arrays import Images, as_tensor
from bpnp_cuda.operators.psf_checks import psf_planes
from bpnp_cuda.psf import refuse_raw_bead

PROCESSORS = ("cpu", "cuda")


def one_of(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"{name} {value!r} is unknown; use one of {', '.join(choices)}")
    return value


def normalised_psf(psf: Any) -> Tensor:
    """(N or 1, C or 1, h, w) on the CPU, in float64, each plane summing to one."""
    planes = psf_planes(psf).detach().cpu()
    planes = planes / planes.abs().amax((2, 3), keepdim=True)
    total = planes.sum((2, 3), keepdim=True)
    if (total <= 1e-3 * planes.abs().sum((2, 3), keepdim=True)).any():
        raise ValueError(
            f"psf sums to {total.min():.3g} times its peak, so it is no blur; pass the picture of a point of light"
        )
    refuse_raw_bead(planes.numpy())
    return planes / total


def noise_levels(noise: Any) -> Tensor | None:
    if noise is None:
        return None
    levels = as_tensor(noise, "noise").detach().to("cpu", torch.float64, copy=True)
    if (wrong := ~(levels.isfinite() & (levels >= 0))).any():
        raise ValueError(
            f"noise is {levels[wrong][0].item()}; pass a standard deviation of 0 or more, in the image's units, "
            "or None to estimate it"
        )
    return levels


def noise_per_picture(noise: Tensor, images: Images) -> Tensor:
    """One level for each picture, from one for all, one for each image, or one for each independent plane."""
    shape = images.batch_shape
    if noise.numel() == 1:
        return noise.reshape(1).expand(math.prod(shape))
    if noise.shape != shape[: noise.ndim]:
        raise ValueError(f"noise has shape {tuple(noise.shape)}; pass one number, or one for each image: shape {shape}")
    return noise.flatten().repeat_interleave(math.prod(shape[noise.ndim :]))


def data_range(bounds: Any) -> tuple[float, float] | None:
    if bounds is None:
        return None
    values = as_tensor(bounds, "data_range").double()
    if values.shape != (2,) or not 0 < values[1] - values[0] < math.inf:
        raise ValueError(f"data_range is {bounds!r}; pass (low, high) with low below high, such as (0, 255)")
    return values[0].item(), values[1].item()


def available_device(device: str | torch.device | None) -> torch.device | None:
    if device is None:
        return None
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError):
        parsed = None
    if parsed is None or parsed.type not in PROCESSORS:
        raise ValueError(f"device {device!r} is unknown; use 'cpu', 'cuda' or 'cuda:N'")
    if parsed.type == "cuda" and (parsed.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device is {str(device)!r}, but torch sees {torch.cuda.device_count()} CUDA GPUs; use device='cpu'"
        )
    return parsed
