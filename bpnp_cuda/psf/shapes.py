"""PSFs from formulas."""

import math
import numbers
from typing import Any

import numpy as np

MOST_PIXELS_WIDE = 4097
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


def _check_extent(name: str, value: Any, most: float = MOST_PIXELS_WIDE) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) <= most:
        raise ValueError(f"{name} is {value!r}; pass a number of pixels above 0 and at most {most:g}")
    return float(value)


def check_size(size: Any) -> int:
    if not _check_extent("size", size).is_integer():
        raise ValueError(f"size is {size!r}; pass a whole number of pixels")
    return int(size)


def normalised(planes: np.ndarray, name: str = "psf") -> np.ndarray:
    """Each (h, w) plane scaled to sum to one."""
    planes = np.ascontiguousarray(planes, np.float64)
    if not np.isfinite(planes).all():
        raise ValueError(f"{name} has NaN or infinite values; replace them with 0")
    sums = planes.sum((-2, -1), keepdims=True)
    if not (sums > 0).all():
        raise ValueError(f"{name} sums to {'zero' if sums.min() == 0 else sums.min()}; pass a point of light on black")
    return planes / sums


def gaussian(sigma: float | None = None, size: int | None = None, *, fwhm: float | None = None) -> np.ndarray:
    """A Gaussian of deviation `sigma`, or `fwhm` wide at half height, in pixels. By default it reaches to 4 sigma."""
    if (sigma is None) == (fwhm is None):
        raise ValueError(f"sigma is {sigma!r} and fwhm is {fwhm!r}; pass exactly one of them")
    most = MOST_PIXELS_WIDE // 8
    sigma = _check_extent("sigma", sigma, most) if fwhm is None else _check_extent("fwhm", fwhm, most) / FWHM_PER_SIGMA
    size = 2 * math.ceil(4 * sigma) + 1 if size is None else check_size(size)
    profile = np.exp(-0.5 * ((np.arange(size) - size // 2) / max(sigma, 1e-3)) ** 2)
    return normalised(np.outer(profile, profile))


def box(size: int) -> np.ndarray:
    """The mean over a square `size` pixels wide."""
    return normalised(np.ones((check_size(size),) * 2))


def disk(radius: float) -> np.ndarray:
    """Defocus: each pixel weighs what a disk of `radius` pixels covers of it."""
    radius = max(_check_extent("radius", radius, MOST_PIXELS_WIDE // 2), 0.5)
    reach = math.ceil(radius - 0.5)
    edges = np.clip((np.arange(-reach, reach + 2) - 0.5) / radius, -1, 1)
    x, y = abs(edges), abs(edges)[:, None]

    def under_arc(end: np.ndarray) -> np.ndarray:
        return (end * np.sqrt(1 - end**2) + np.arcsin(end)) / 2

    # The unit disk's area in the rectangle from the origin to each pixel corner.
    crossing = np.minimum(x, np.sqrt(1 - y**2))
    area = (crossing * y + under_arc(x) - under_arc(crossing)) * np.outer(np.sign(edges), np.sign(edges))
    covered = np.diff(np.diff(area, axis=0), axis=1)
    return normalised(np.where(covered > 1e-14, covered, 0))


def motion(length: float, degrees: float = 0) -> np.ndarray:
    """A straight streak `length` pixels long, turned anticlockwise from the x axis as displayed."""
    length = max(_check_extent("length", length), 1)
    if not isinstance(degrees, numbers.Real) or not math.isfinite(degrees):
        raise ValueError(f"degrees is {degrees!r}; pass a finite angle")
    right, down = (round(part(math.radians(degrees)), 14) for part in (math.cos, math.sin))
    down = -down  # rows count downwards
    major, minor = (right, down) if abs(right) >= abs(down) else (down, right)
    half = length * abs(major) / 2
    reach = math.ceil(half - 0.5)
    steps = np.arange(-reach, reach + 1)
    # Each step along the major axis gets the length that falls in it, shared between the two nearest pixels across.
    streak = np.clip(half + 0.5 - abs(steps), 0, 1) * np.clip(1 - abs(steps[:, None] - steps * (minor / major)), 0, 1)
    return normalised(streak if abs(right) >= abs(down) else streak.T)
