"""scikit-image's `denoise_nl_means` on our kernel."""

import math
from typing import Any

import numpy as np
import torch
from numpy.lib.array_utils import normalize_axis_index
from torch import Tensor

from bpnp_cuda.arrays import Images, as_tensor, on_stream_of
from bpnp_cuda.ops.nlm import PIXEL_TYPES, checked_size, nlm_of_pixels

SAFE_LEVELS = (1e-12, 1e12)  # float32 holds the squares of these with room to spare


def denoise_nl_means(
    image: Any,
    patch_size: int = 7,
    patch_distance: int = 11,
    h: float = 0.1,
    fast_mode: bool = True,
    sigma: float = 0.0,
    *,
    preserve_range: bool = False,
    channel_axis: int | None = None,
) -> Any:
    """Non-local means, with the arguments and the result of `skimage.restoration.denoise_nl_means`.

    Args:
        image: a NumPy, CuPy or torch array. Volumes are handed to scikit-image.
        patch_size: the side of the patches that are compared. An even one grows by one.
        patch_distance: how many pixels away to look for them.
        h: how far apart patches may be, in grey levels. A larger h smooths more.
        fast_mode: count a patch's pixels equally, not by a Gaussian.
        sigma: the noise's standard deviation, which is discounted from the patches' distances.
        preserve_range: leave integers in their own units, where by default their type's top becomes 1.
        channel_axis: the axis of the channels, or None for a grey image.

    Returns:
        The same kind of array, without any axes of length one: float32 for float16 and float32, otherwise float64.
    """
    with on_stream_of(image):
        tensor = _read(image, preserve_range)
        axis = _channel_axis(channel_axis, tensor.ndim)
        patch, distance = checked_size(patch_size, "patch_size") | 1, checked_size(patch_distance, "patch_distance")
        h, sigma = _level(h, "h"), _level(sigma, "sigma")
        if h == 0 and not fast_mode:
            raise ValueError("h is 0, and slow mode divides by it; pass an h above 0, or fast_mode=True")

        if tensor.ndim - (axis is not None) == 2:
            planes = tensor[None] if axis is None else tensor.movedim(axis, 0)
            out = _denoise(planes[None], patch, distance, h, sigma, bool(fast_mode), preserve_range)[0]
            out = out.movedim(0, axis or 0).squeeze()
        else:
            from skimage import restoration

            options = {"preserve_range": preserve_range, "channel_axis": axis}
            volume = restoration.denoise_nl_means(tensor.cpu().numpy(), patch, distance, h, fast_mode, sigma, **options)
            out = as_tensor(volume, "image")
        return (
            np.asarray(out) if isinstance(image, np.ndarray) else Images(image, tensor, axis, False, False).export(out)
        )


def _read(image: Any, preserve_range: bool) -> Tensor:
    if not hasattr(image, "ndim"):
        raise TypeError(f"image is a {type(image).__name__}; pass a NumPy, CuPy or torch array")
    if isinstance(image, np.ndarray) and image.dtype.char == "g" and not preserve_range:
        raise TypeError(f"image is {image.dtype}; convert it to float64")
    tensor = as_tensor(image, "image").detach()
    if tensor.is_floating_point():
        tensor = tensor if tensor.itemsize >= 4 else tensor.float()
        # The sum needs no temporary, and is finite only if every pixel is.
        if not math.isfinite(tensor.sum()) and (count := int((~tensor.isfinite()).sum())):
            raise ValueError(f"image has {count} NaN or infinite values; fill them in first, as np.nan_to_num does")
    return tensor


def _channel_axis(given: Any, rank: int) -> int | None:
    if given is None:
        return None
    if isinstance(given, tuple | list):
        if len(given) != 1:
            raise ValueError(f"channel_axis is {given!r}; pass a single axis")
        (given,) = given
    return normalize_axis_index(given, rank, "channel_axis")


def _level(value: float, name: str) -> float:
    """h or sigma, which count only by their squares."""
    try:
        level = math.fabs(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; pass a number") from None
    if math.isnan(level):
        raise ValueError(f"{name} is nan; pass a number, in the image's grey levels")
    return level


def _denoise(x: Tensor, patch: int, distance: int, h: float, sigma: float, fast: bool, preserve_range: bool) -> Tensor:
    """x is (1, C, H, W). Integers stay as they are, and h and sigma move to their units."""
    if x.numel() == 0:
        raise ValueError(f"image has {tuple(x.shape[1:])} channels, rows and columns; pass at least one pixel")
    white = 1.0
    if not (x.is_floating_point() or x.dtype == torch.bool or preserve_range):
        top = torch.iinfo(x.dtype).max
        x, white = x.clamp_min(-top) if x.is_signed() else x, float(top)
    if x.dtype not in PIXEL_TYPES:
        x = x.to(torch.int16 if x.itemsize == 1 else torch.float64)
    if x.is_floating_point() and not SAFE_LEVELS[0] < max(h, sigma) * white < SAFE_LEVELS[1]:
        peak = float(x.abs().max()) or 1.0
        x, white = x / peak, white / peak
    if not fast:
        distance = min(distance, max(x.shape[2:]) - 1)
    if patch == 1 or sigma == math.inf:  # scikit-image then finds all patches alike
        # The kernel judges an offset against h, so with no h it is taken out here.
        x = x if x.is_floating_point() else x.double()
        offset = x.mean()
        return nlm_of_pixels(x - offset, math.inf, 0.0, 3, distance, fast, 1 / white) + offset / white
    return nlm_of_pixels(x, h * white, sigma * white, patch, distance, fast, 1 / white)
