"""Point-spread functions: float64 arrays that sum to one, centred at index `size // 2`."""

import numpy as np


def gaussian(sigma: float, size: int | None = None) -> np.ndarray:
    size = size or 2 * int(np.ceil(4 * sigma)) + 1
    profile = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
    return np.outer(profile, profile) / profile.sum() ** 2


def box(size: int) -> np.ndarray:
    return np.full((size, size), 1 / size**2)
